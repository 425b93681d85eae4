"""An object that a read fails to find is never mistaken for a deleted one."""

import json

import pytest
from django.db import DatabaseError, models, transaction

from exchange.api import register_changes
from exchange.db.reading import reader_class
from exchange.mapping.keys import Key
from exchange.outgoing.reading import Read, load, render
from tests.formats.reads import by_python, by_sql, document_of
from tests.formats.samples import ODD_SESSION, each_kind
from tests.sample.models import Category, Restaurant, TextKeyed, UuidKeyed
from tests.support.buses import sql


def keyed(make_model, kind):
    return make_model("Owner", f"id {kind.column} PRIMARY KEY", id=kind.field(primary_key=True))


@pytest.mark.postgres
@each_kind
def test_any_value_as_a_key_and_as_a_link(make_bus, make_model, kind):
    samples = kind.samples()
    owner = keyed(make_model, kind)
    part = make_model(
        "Part",
        f"id int PRIMARY KEY, owner_id {kind.column}",
        owner=models.ForeignKey(owner, models.DO_NOTHING, related_name="parts"),
    )
    rig, pairs = make_bus((owner, {"children": ["parts"]})), make_bus((part, {"key_fields": ["owner", "id"]}))
    for literal, _ in samples:
        sql("INSERT INTO owner VALUES (%s)", [literal])
    rig.export()
    first = rig.state()
    assert sorted(repr(value["id"]) for value in first.values()) == sorted(repr(wire) for _, wire in samples)
    assert all((key or "") == value["id"] or json.loads(key) == value["id"] for key, value in first.items())

    for number, (literal, _) in enumerate(samples):
        sql("INSERT INTO part VALUES (%s, %s)", [number, literal])
    rig.export()
    assert {key: [one["owner_id"] for one in value["parts"]] for key, value in rig.state().items()} == {
        key: [value["id"]] for key, value in first.items()
    }
    pairs.export()
    assert {value["id"]: json.loads(key) for key, value in pairs.state().items()} == {
        number: [wire, number] for number, (_, wire) in enumerate(samples)
    }

    register_changes(rig.bus.name, owner.objects.all())
    rig.export()
    assert all(value for _, value in rig.messages())
    sql("DELETE FROM owner")
    rig.export()
    assert dict(rig.messages()) == dict.fromkeys(first)


@pytest.mark.postgres
@each_kind
def test_a_backfill_steps_over_every_key_whatever_the_sessions_styles(make_model, kind):
    owner, reader = keyed(make_model, kind), reader_class()
    for literal, _ in kind.samples():
        sql("INSERT INTO owner VALUES (%s)", [literal])
    key, rows = Key.primary(owner), owner.objects.order_by("pk")
    expected = list(reader.key_texts(rows, key))
    assert len(by_python(document_of(owner), [text for (text,) in expected]).found) == len(kind.samples())

    sql(f"{ODD_SESSION}; SET extra_float_digits = -3")
    with transaction.atomic():
        assert list(reader.key_texts(rows, key)) == expected
        for place, (text,) in enumerate(expected, 1):
            assert list(reader.key_texts(reader.after(rows, key, text)[:1], key)) == expected[place : place + 1]
        assert sql("SHOW bytea_output") == [("escape",)]


@pytest.mark.postgres
@pytest.mark.parametrize("column", ["timestamp", "timestamptz"])
def test_keys_in_the_hours_that_clocks_skip_or_repeat(make_model, settings, column):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/London"
    owner = make_model("Owner", f"id {column} PRIMARY KEY", id=models.DateTimeField(primary_key=True))
    for moment in ("2025-03-30 01:30", "2025-03-30 02:30", "2025-10-26 00:30", "2025-10-26 01:30", "0001-01-01 00:00"):
        sql("INSERT INTO owner VALUES (%s)", [f"{moment}+00"])
    keys = [text for (text,) in reader_class().key_texts(owner.objects.all(), Key.primary(owner))]
    assert len(set(by_python(document_of(owner), keys).found.values())) == 5


def test_keys_that_a_collation_takes_for_equal(make_bus, make_model, caseless):
    owner = make_model("Owner", f"id text COLLATE {caseless} PRIMARY KEY", id=models.TextField(primary_key=True))
    make_model(
        "Part",
        f"id int PRIMARY KEY, owner_id text COLLATE {caseless}",
        owner=models.ForeignKey(owner, models.DO_NOTHING, related_name="parts"),
    )
    alone, whole = make_bus(owner), make_bus((owner, {"children": ["parts"]}))

    def states(statement):
        sql(statement)
        alone.export()
        whole.export()
        return alone.state(), whole.state()

    parts = [{"id": 1, "owner_id": "TEA"}]
    states("INSERT INTO owner VALUES ('tea')")
    assert states("INSERT INTO part VALUES (1, 'TEA')")[1] == {"tea": {"id": "tea", "parts": parts}}
    assert states("UPDATE owner SET id = 'Tea'") == ({"Tea": {"id": "Tea"}}, {"Tea": {"id": "Tea", "parts": parts}})


@pytest.mark.postgres
def test_a_foreign_key_whose_collation_is_not_its_targets(make_model):
    owner = make_model("Owner", 'id text COLLATE "C" PRIMARY KEY', id=models.TextField(primary_key=True))
    part = make_model(
        "Part",
        'id int PRIMARY KEY, owner_id text COLLATE "POSIX"',
        owner=models.ForeignKey(owner, models.DO_NOTHING, related_name="parts"),
    )
    sql("INSERT INTO owner VALUES ('a'); INSERT INTO part VALUES (1, 'a')")
    assert b'"parts":[{"id":1' in by_python(document_of(owner, children=["parts"]), ["a"]).found["a"]
    assert b'"owner":{"id":"a"}' in by_python(document_of(part, related=["owner"]), ["1"]).found["1"]


@pytest.mark.parametrize("model", [Category, UuidKeyed, TextKeyed])
def test_a_key_that_no_row_can_have_does_not_hide_the_others(db, model):
    key = str(model.objects.create(**({"id": "a"} if model is TextKeyed else {})).pk)
    keys = ["x'\\", "9" * 30, key, "\0"]
    for read in filter(None, [by_python(document_of(model), keys), by_sql(document_of(model), keys)]):
        assert (list(read.found), read.failed, read.deferred) == ([key], {}, [])


def test_rows_that_share_a_primary_key_fail_alone(make_model):
    document = document_of(make_model("Owner", "id int"))
    sql("INSERT INTO owner VALUES (1), (1), (2)")
    for read in filter(None, [by_python(document, ["1", "2"]), by_sql(document, ["1", "2"])]):
        assert read.found == {"2": b'{"id":2}'}
        assert "Several rows" in str(read.failed["1"])


def test_a_row_without_its_parents_part_is_not_deleted(db):
    key = str(Restaurant.objects.create().pk)
    with transaction.atomic():
        sql("DELETE FROM sample_place")
        assert "lacks its part in sample_place" in str(by_python(document_of(Restaurant), [key]).failed[key])
        transaction.set_rollback(True)


@pytest.mark.postgres
def test_a_key_field_that_does_not_match_its_column_gives_no_tombstone(make_model):
    document = document_of(make_model("Owner", "id text", id=models.DateField(primary_key=True)))
    sql("INSERT INTO owner VALUES ('20250301')")
    key = document.key.canonical("20250301")
    assert "does not match its column" in str(by_python(document, [key]).failed[key])


@pytest.mark.postgres
@pytest.mark.parametrize("read", [render, load])
def test_row_level_security_fails_the_whole_read(db, read):
    keys = [str(Category.objects.create().pk) for _ in range(2)]
    sql("ALTER TABLE sample_category ENABLE ROW LEVEL SECURITY; SET LOCAL row_security = off")
    assert read(document_of(Category), ["0"]) == Read({})
    sql("SET LOCAL ROLE pg_read_all_data")
    with pytest.raises(DatabaseError, match="row-level security"):
        read(document_of(Category), keys)
    sql("RESET ROLE")
