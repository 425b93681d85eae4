"""Sources of every shape: embedded rows, unusual keys, inheritance and partitioned tables."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection
from psycopg.types.range import Range

from exchange.handlers import ExportHandler
from tests.sample import models as sample
from tests.sample.models import Category, Legacy, Line, Order, Place, Product, Restaurant, Stock, Tag
from tests.support.buses import sql


def quantities(rig):
    rig.export()
    return {key: [line["quantity"] for line in order["lines"]] for key, order in rig.state().items()}


@pytest.mark.parametrize(("key_fields", "a", "b"), [([], "1", "2"), (["number"], "A", "B")])
def test_children_re_export_their_owners_old_and_new(make_bus, key_fields, a, b):
    rig = make_bus((Order, {"children": ["lines"], "key_fields": key_fields, "batch_size": 1}))
    Order.objects.bulk_create([Order(pk=1, number="A"), Order(pk=2, number="B")])
    Line.objects.bulk_create([Line(order_id=1, position=2, quantity=20), Line(order_id=1, position=1, quantity=10)])
    assert quantities(rig) == {a: [10, 20], b: []}
    assert len(rig.messages()) == 2
    Line.objects.filter(quantity=10).update(quantity=11)
    assert quantities(rig) == {a: [11, 20], b: []}
    Line.objects.filter(quantity=20).update(order_id=2)
    assert quantities(rig) == {a: [11], b: [20]}
    Line.objects.filter(quantity=11).delete()
    assert quantities(rig) == {a: [], b: [20]}
    Order.objects.filter(pk=2).delete()
    assert quantities(rig) == {a: []}


@pytest.mark.postgres
def test_updating_children_in_opposite_order_does_not_deadlock(make_bus, other_connection):
    rig = make_bus((Order, {"children": ["lines"]}))
    Order.objects.bulk_create([Order(pk=1, number="A"), Order(pk=2, number="B")])
    Line.objects.bulk_create(Line(pk=pk, order_id=pk // 10) for pk in (11, 12, 21, 22))
    first, second = other_connection(), other_connection()
    for client in (first, second):
        client.set_autocommit(False)
        sql("SET lock_timeout = '5s'", on=client)
    for client, line in ((first, 11), (second, 21), (first, 22), (second, 12)):
        sql("UPDATE sample_line SET quantity = id WHERE id = %s", [line], on=client)
    first.commit()
    second.commit()
    assert quantities(rig) == {"1": [11, 12], "2": [21, 22]}


def test_links_re_export_their_owners(make_bus):
    def tags():
        rig.export()
        return rig.state()["1"]["tags"]

    rig = make_bus(Product)
    product = Product.objects.create(pk=1, name="p")
    Tag.objects.bulk_create(Tag(pk=pk, name="t") for pk in (2, 9, 10))
    assert tags() == []
    product.tags.add(10, 2, 9)
    assert tags() == [2, 9, 10]
    Tag.objects.filter(pk=9).delete()
    assert tags() == [2, 10]
    product.tags.clear()
    assert tags() == []


def test_renaming_a_related_row_re_exports_those_that_embed_it(make_bus):
    rig = make_bus((Product, {"related": ["category"], "fields": ["name"], "exclude": ["category.id"]}))
    category = Category.objects.create(name="old")
    Product.objects.bulk_create([Product(pk=1, name="in", category=category), Product(pk=2, name="out")])
    rig.export()
    Category.objects.update(name="new")
    assert rig.export().exported == 1
    assert rig.state() == {"1": {"name": "in", "category": {"name": "new"}}, "2": {"name": "out", "category": None}}


@pytest.mark.postgres
def test_a_row_that_joins_a_category_while_it_is_renamed_gets_the_new_name(make_bus, other_connection):
    rig = make_bus((Product, {"related": ["category"]}))
    Category.objects.create(pk=1, name="old")
    renaming = other_connection()
    renaming.set_autocommit(False)
    sql("UPDATE sample_category SET name = 'new'", on=renaming)
    Product.objects.create(pk=1, name="p", category_id=1)
    rig.export()
    renaming.commit()
    rig.export()
    assert [value["category"]["name"] for _, value in rig.messages()] == ["old", "new"]


def test_a_record_set_is_one_message_and_an_emptied_one_a_tombstone(make_bus):
    keys = []

    class Watching(ExportHandler):
        def before_object(self, change):
            keys.append((change.key, len(change.objects)))

    rig = make_bus((Stock, {"key_fields": ["warehouse", "shelf"], "fields": ["quantity"]}), handler=Watching)
    Stock.objects.bulk_create(
        Stock(warehouse="север", shelf=shelf, quantity=quantity) for shelf, quantity in ((1, 5), (1, 6), (None, 7))
    )
    rig.export()
    assert rig.state() == {'["север",1]': [{"quantity": 5}, {"quantity": 6}], '["север",null]': [{"quantity": 7}]}
    assert set(keys) == {(("север", 1), 2), (("север", None), 1)}
    Stock.objects.filter(shelf=None).update(shelf=1)
    rig.export()
    assert {key: len(rows) for key, rows in rig.state().items()} == {'["север",1]': 3}


def test_a_composite_primary_key(make_bus):
    rig = make_bus((sample.Seat, {"batch_size": 1000}))
    sample.Seat.objects.bulk_create(sample.Seat(row="a", number=number) for number in range(1000))
    rig.export()
    sample.Seat.objects.filter(number__gt=0).delete()
    rig.export()
    assert rig.state() == {'["a",0]': {"row": "a", "number": 0, "taken": False}}


def test_changing_a_sources_key_keeps_waiting_changes(make_bus):
    rig = make_bus(Order)
    Order.objects.create(number="A")
    source = rig.bus.sources.get()
    source.key_fields = ["number"]
    source.save()
    Order.objects.create(number="B")
    rig.export()
    assert sorted(key for key, _ in rig.messages()) == ["A", "B"]


def test_a_change_to_the_parents_part_of_an_inherited_model(make_bus):
    rig, reviews = make_bus(Restaurant), make_bus((sample.Review, {"related": ["restaurant"]}))
    sample.Review.objects.create(pk=1, restaurant=Restaurant.objects.create(pk=1, name="old"))
    Place.objects.create(pk=2, name="no restaurant")
    for name in ("old", "new"):
        Place.objects.update(name=name)
        rig.export()
        reviews.export()
    assert [(key, value["name"]) for key, value in rig.messages()] == [("1", "old"), ("1", "new")]
    assert reviews.state()["1"]["restaurant"]["name"] == "new"


def test_a_proxy_and_its_model_on_several_buses(make_bus):
    rigs = [make_bus(sample.Gadget), make_bus(Product), make_bus(Product)]
    Product.objects.create(pk=1, name="p")
    for rig in rigs:
        rig.export()
    assert [rig.records()[0].headers["ce_type"] for rig in rigs] == [b"sample.gadget", *[b"sample.product"] * 2]


def test_a_third_party_model(make_bus):
    rig = make_bus(User)
    User.objects.create_user("reader", password="secret", pk=1).groups.add(Group.objects.create(pk=5, name="g"))
    rig.export()
    user = rig.state()["1"]
    assert (user["groups"], "password" in user) == ([5], False)


@pytest.fixture
def legacy_table(transactional_db):
    yield lambda tail="": sql(f'CREATE TABLE "Legacy Table" (id integer PRIMARY KEY, name text, extra json) {tail}')
    sql('DROP TABLE "Legacy Table"')


def test_an_unmanaged_table_with_a_json_column(make_bus, legacy_table):
    legacy_table()
    rig = make_bus(Legacy)
    Legacy.objects.create(pk=1, name="old")
    sql("""UPDATE "Legacy Table" SET name = 'new', extra = '{"a": 1}'""")
    rig.export()
    assert rig.state() == {"1": {"id": 1, "name": "new"}}


@pytest.mark.postgres
def test_a_partitioned_table_is_captured_through_any_partition(make_bus, legacy_table):
    def exported():
        rig.export()
        return set(rig.state())

    legacy_table("PARTITION BY RANGE (id)")
    sql('CREATE TABLE low PARTITION OF "Legacy Table" FOR VALUES FROM (0) TO (10)')
    rig = make_bus(Legacy)
    sql('CREATE TABLE high PARTITION OF "Legacy Table" FOR VALUES FROM (10) TO (20)')
    sql("""INSERT INTO "Legacy Table" VALUES (1), (2); INSERT INTO low VALUES (3); INSERT INTO high VALUES (14)""")
    assert exported() == {"1", "2", "3", "14"}
    sql('UPDATE "Legacy Table" SET id = 12 WHERE id = 2; DELETE FROM low WHERE id = 3')
    assert exported() == {"1", "12", "14"}
    sql("TRUNCATE high")
    assert exported() == {"1"}
    sql('ALTER TABLE "Legacy Table" RENAME id TO number; INSERT INTO low VALUES (5)')
    sql('ALTER TABLE "Legacy Table" RENAME number TO id')
    assert exported() == {"1", "5"}


@pytest.mark.postgres
def test_truncate_gives_tombstones(make_bus):
    rig = make_bus((Order, {"children": ["lines"]}))
    Line.objects.create(order=Order.objects.create(pk=1, number="A"))
    assert quantities(rig) == {"1": [1]}
    sql("TRUNCATE sample_line")
    assert quantities(rig) == {"1": []}
    sql("TRUNCATE sample_order CASCADE")
    assert quantities(rig) == {}


def test_every_built_in_field_is_exported_exactly(make_bus):
    rig = make_bus(sample.Everything)
    sample.Everything.objects.create(pk=1)
    sample.Everything.objects.create(
        pk=2,
        big=-(2**63),
        small=21,
        flag=False,
        text='"\\\n\u2028😀',
        email="a@example.com",
        amount=Decimal("0.0000001"),
        ratio=float("-inf"),
        day=dt.date(999, 1, 2),
        moment=dt.datetime(2024, 1, 1, 3, tzinfo=dt.timezone(dt.timedelta(hours=5))),
        time=dt.time(1, 2, 3, 4),
        duration=dt.timedelta(days=1, microseconds=1),
        uuid=uuid.UUID(int=1),
        blob=b"\xff" * 60,
        file="files/a.txt",
        address="::1",
        colour=sample.Colour(1, 2),
    )
    document = '{"n": [0.1234567890123456789012345, 123456789012345678901234567890, 1.5, null]}'
    sql("UPDATE sample_everything SET document = %s WHERE id = 2", [document])
    rig.export()

    empty, full = (json.loads(record.value, parse_float=Decimal) for record in rig.records())
    assert {name: value for name, value in empty.items() if value is not None} == {"id": 1, "file": ""}
    assert full == {
        "id": 2,
        "big": -(2**63),
        "small": 21,
        "flag": False,
        "text": '"\\\n\u2028😀',
        "email": "a@example.com",
        "amount": "0.00000010",
        "ratio": "-Infinity",
        "day": "0999-01-02",
        "moment": "2023-12-31T22:00:00.000000Z",
        "time": "01:02:03.000004",
        "duration": "P1DT00H00M00.000001S",
        "uuid": "00000000-0000-0000-0000-000000000001",
        "blob": "/" * 80,
        "file": "files/a.txt",
        "address": "::1",
        "document": json.loads(document, parse_float=Decimal),
        "colour": "1/2",
        "doubled": 42,
    }


@pytest.mark.postgres
def test_postgresqls_own_fields_are_exported_exactly(make_bus, request):
    from django.contrib.postgres.signals import get_hstore_oids

    sql("CREATE EXTENSION IF NOT EXISTS hstore")
    get_hstore_oids.cache_clear()
    connection.close()
    with connection.schema_editor() as editor:
        editor.create_model(sample.PostgresTypes)
    request.addfinalizer(lambda: sql("DROP TABLE sample_postgrestypes"))
    rig = make_bus(sample.PostgresTypes)
    sample.PostgresTypes.objects.create(
        amounts=[[Decimal("1.5"), None]],
        labels={"a": "b", "c": None},
        numbers=Range(1, 5, "[]"),
        prices=Range(Decimal("0.10"), None, "()"),
        days=Range(empty=True),
        moments=Range(None, dt.datetime(2024, 1, 1, tzinfo=dt.UTC), "(]"),
        search="fat cat",
    )
    rig.export()
    assert rig.state()["1"] == {
        "id": 1,
        "amounts": [["1.50", None]],
        "labels": {"a": "b", "c": None},
        "numbers": {"lower": 1, "upper": 6, "bounds": "[)"},
        "prices": {"lower": "0.10", "upper": None, "bounds": "()"},
        "days": {"empty": True},
        "moments": {"lower": None, "upper": "2024-01-01T00:00:00.000000Z", "bounds": "(]"},
        "search": "'cat' 'fat'",
    }
