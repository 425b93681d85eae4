"""What triggers write."""

import json
import random

import pytest
from django.db import connection, transaction

from exchange.capture import triggers
from exchange.db.postgresql import function
from exchange.models import QueueRow, Registration
from tests.capture.queue import take_keys
from tests.sample.models import Article, Category, Legacy, Seat, Stock
from tests.support.buses import sql

postgres = pytest.mark.postgres


def texts(numbers):
    return sorted(map(str, numbers))


@pytest.mark.parametrize("count", [0, 1, 2, 1000, 1001, 2500])
def test_a_statement_registers_each_of_its_keys(make_bus, count):
    make_bus(Category)
    ids = range(1, count + 1)
    sql(
        "WITH RECURSIVE n (id) AS (SELECT 1 UNION SELECT id + 1 FROM n WHERE id < 2500) "
        f"INSERT INTO sample_category (id, name) SELECT id, '' FROM n WHERE id <= {count}"
    )
    assert take_keys() == texts(ids)
    sql("UPDATE sample_category SET name = 'new'")
    rows = list(QueueRow.objects.all())
    assert all(row.size == len(json.loads(row.keys)) <= 1000 and row.pk.hex.endswith("0000") for row in rows)
    assert len(rows) == (-(-count // 1000) if connection.vendor == "postgresql" else count)
    assert take_keys() == texts(ids)
    sql("UPDATE sample_category SET id = -id")
    assert take_keys() == texts([*ids, *(-pk for pk in ids)])
    sql("DELETE FROM sample_category")
    assert take_keys() == texts(-pk for pk in ids)


@postgres
def test_more_keys_than_an_array_may_hold_are_streamed(make_bus, monkeypatch):
    monkeypatch.setattr(function, "_KEYS_IN_MEMORY", 1500)
    make_bus(Category)
    Category.objects.bulk_create(Category(pk=pk) for pk in range(2500))
    for write in ("SELECT", "UPDATE sample_category SET name = 'new'", "TRUNCATE sample_category CASCADE"):
        sql(write)
        assert sorted(QueueRow.objects.values_list("size", flat=True)) == [500, 1000, 1000]
        assert take_keys() == texts(range(2500))


def test_long_and_awkward_keys_arrive_whole_in_rows_of_bounded_size(make_bus):
    make_bus((Article, {"key_fields": ["title"]}))
    chance = random.Random(1)
    keys = [
        f"{number}" + "".join(chance.choices("a\"\\'{},\n%ж😀 ", k=chance.choice([0, 150, 3000])))
        for number in range(600)
    ]
    keys += ["", "null", "NULL", "[1]"]
    Article.objects.bulk_create(Article(sku=number, title=key) for number, key in enumerate(keys))
    assert max(sum(len(key.encode()) for key in json.loads(row.keys)) for row in QueueRow.objects.all()) < 220_000
    assert take_keys() == sorted(keys)
    Article.objects.update(title="same")
    assert set(take_keys()) == {*keys, "same"}


@pytest.mark.parametrize("count", [1, 2])
def test_a_composite_key_is_one_string(make_bus, count):
    make_bus(Seat)
    Seat.objects.bulk_create(Seat(row='"a', number=number) for number in range(count))
    stored = [key for row in QueueRow.objects.all() for key in json.loads(row.keys)]
    assert sorted(map(json.loads, stored)) in ([['"a', kind(n)] for n in range(count)] for kind in (int, str))


@pytest.mark.parametrize("count", [1, 2])
def test_a_null_reference_registers_nothing(make_bus, count):
    make_bus((Category, {"children": ["products"]}))
    category = Category.objects.create()
    take_keys()
    for _ in range(count):
        sql("INSERT INTO sample_product (name, price) VALUES ('', 0)")
    assert not QueueRow.objects.exists()
    for value in (category.pk, None):
        sql("UPDATE sample_product SET category_id = %s", [value])
        assert set(take_keys()) == {str(category.pk)}


@postgres
@pytest.mark.parametrize("layout", ["", "PARTITION BY RANGE (name)"])
def test_a_renamed_and_retyped_key_is_followed_and_the_writer_keeps_its_settings(make_bus, tables, layout):
    sql(f'CREATE TABLE "Legacy Table" (id integer, name text) {layout}')
    if layout:
        sql('CREATE TABLE part PARTITION OF "Legacy Table" DEFAULT')
    make_bus(Legacy)
    sql("""INSERT INTO "Legacy Table" VALUES (1, ''); DELETE FROM "Legacy Table" """)
    assert take_keys() == ["1", "1"]
    sql("""ALTER TABLE "Legacy Table" ALTER id TYPE date USING NULL""")
    for change in ("SELECT", 'ALTER TABLE "Legacy Table" RENAME id TO day'):
        with transaction.atomic():
            sql(f"""{change}; SET LOCAL DateStyle = 'German'; INSERT INTO "Legacy Table" VALUES ('2024-02-03', '')""")
            assert sql("SHOW DateStyle") == [("German, DMY",)]
            sql("SET LOCAL DateStyle = 'ISO'")
        assert take_keys() == ["2024-02-03"]


@postgres
def test_a_write_through_a_parent_reaches_a_watched_child_and_its_heirs(make_bus, tables):
    sql("CREATE TABLE ancestor (id integer, name text)")
    sql('CREATE TABLE "Legacy Table" () INHERITS (ancestor)')
    sql('CREATE TABLE heir (first text); ALTER TABLE heir ADD id integer, ADD name text, INHERIT "Legacy Table"')
    make_bus(Legacy)
    sql("""INSERT INTO ancestor VALUES (1); INSERT INTO "Legacy Table" VALUES (2); INSERT INTO heir (id) VALUES (3)""")
    assert take_keys() == ["2", "3"]
    sql("UPDATE ancestor SET id = id * 10")
    assert take_keys() == ["2", "20", "3", "30"]
    sql("ALTER TABLE ancestor RENAME id TO code; DELETE FROM ancestor WHERE code = 30")
    assert take_keys() == ["30"]
    sql("TRUNCATE ancestor")
    assert take_keys() == ["20"]


@postgres
def test_a_table_that_gains_a_parent_is_mended(make_bus, tables):
    sql('CREATE TABLE ancestor (id integer, name text); CREATE TABLE "Legacy Table" (LIKE ancestor)')
    make_bus(Legacy)
    sql('ALTER TABLE "Legacy Table" INHERIT ancestor')
    assert "missing" in triggers.repair()[0].text
    sql("""INSERT INTO "Legacy Table" VALUES (1); DELETE FROM ancestor""")
    assert take_keys() == ["1", "1"]


@postgres
def test_capture_gives_serializable_writers_no_conflict(make_bus, other_connection):
    make_bus(Stock)
    writers = [other_connection() for _ in range(3)]
    for writer in writers:
        sql("BEGIN ISOLATION LEVEL SERIALIZABLE", on=writer)
    for rows in (1, 2, 1500):
        for writer in writers:
            sql(
                f"INSERT INTO sample_stock (warehouse, quantity) SELECT '', 0 FROM generate_series(1, {rows})",
                on=writer,
            )
    # The triggers read no table, so they cannot cause a serialization failure.
    ours = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    assert sql(f"SELECT relation::regclass FROM pg_locks WHERE mode = 'SIReadLock' AND {ours}") == []
    for writer in writers:
        sql("COMMIT", on=writer)
    assert Registration.objects.count() == 3 * 1503


@postgres
def test_capture_takes_no_transaction_id_of_its_own(make_bus):
    make_bus(Category)
    with transaction.atomic():
        for rows in (1, 2, 1500):
            sql(f"INSERT INTO sample_category (name) SELECT '' FROM generate_series(1, {rows})")
    assert sql("SELECT count(DISTINCT xmin::text) FROM exchange_queue") == [(1,)]
