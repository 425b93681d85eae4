"""Any value that PostgreSQL can store is sent exactly, wherever it is in a message, or fails only its own object."""

import json
from decimal import Decimal

import pytest
from django.contrib.postgres import fields as postgres
from django.db import models

from tests.formats.reads import by_python, by_sql, document_of
from tests.formats.samples import ODD_SESSION, each_kind
from tests.sample.models import Category, Everything, Gadget, Product, Restaurant, Tag, UuidKeyed
from tests.support.buses import sql

pytestmark = pytest.mark.postgres


def exactly(value):
    """A form of the value in which 1, 1.0 and true differ, as they do not under ==."""
    return repr(json.loads(value) if isinstance(value, bytes) else value)


def fill(table, literals):
    for number, literal in enumerate(literals):
        sql(f"INSERT INTO {table} (id, value) VALUES (%s, %s)", [number, literal])
    return list(map(str, range(len(literals))))


@pytest.fixture
def holder(make_model):
    return lambda column, field: make_model("Holder", f"id int PRIMARY KEY, value {column}", value=field)


@each_kind
@pytest.mark.parametrize("is_odd", [False, True], ids=["plain", "domain and odd settings"])
def test_sql_and_python_write_a_field_alike(holder, settings, kind, is_odd):
    literals, wires = zip(*kind.samples(), (None, None), strict=True)
    sql(f"CREATE DOMAIN pg_temp.own AS {kind.column}")
    document = document_of(holder("pg_temp.own" if is_odd else kind.column, kind.field(null=True)))
    keys = fill("holder", literals)
    if is_odd:
        settings.TIME_ZONE = "Asia/Kathmandu"
        sql(ODD_SESSION)
    expected = {key: exactly({"id": int(key), "value": wire}) for key, wire in zip(keys, wires, strict=True)}

    python, rendered = by_python(document, keys), by_sql(document, keys)
    assert {key: exactly(value) for key, value in python.found.items()} == expected
    assert (rendered is not None) == kind.in_sql
    if rendered:
        assert {key: exactly(value) for key, value in rendered.found.items()} == expected
        assert {key: by_sql(document, [key]).found[key] for key in keys} == rendered.found
        # PostgreSQL and Python spell an exponent differently. Both spellings stay, since stored hashes depend on them.
        spelled_apart = {key for key in keys if kind.column == "float8" and b"e" in rendered.found[key][-7:]}
        assert all(rendered.found[key] == python.found[key] for key in set(keys) - spelled_apart)


@each_kind
def test_a_value_in_an_array_or_an_embedded_row(make_model, kind):
    literals, wires = map(list, zip(*kind.samples(), (None, None), strict=True))
    owner = make_model("Owner", f"id int PRIMARY KEY, items {kind.column}[]", items=postgres.ArrayField(kind.field()))
    part = make_model(
        "Part",
        f"id int PRIMARY KEY, value {kind.column}, owner_id int DEFAULT 1",
        value=kind.field(null=True),
        owner=models.ForeignKey(owner, models.DO_NOTHING, related_name="parts"),
    )
    sql(f"INSERT INTO owner VALUES (1, %s::text[]::{kind.column}[])", [literals])
    fill("part", literals)

    whole = json.loads(by_python(document_of(owner, children=["parts"]), ["1"]).found["1"])
    assert exactly(whole["items"]) == exactly([one["value"] for one in whole["parts"]]) == exactly(wires)
    embedded = json.loads(by_python(document_of(part, related=["owner"]), ["0"]).found["0"])["owner"]
    assert exactly(embedded["items"]) == exactly(wires)


@pytest.mark.parametrize(
    ("column", "field", "literal", "wire"),
    [
        ("daterange", postgres.DateRangeField, "[0044-03-15 BC,infinity)", ("-0043-03-15", "infinity", "[)")),
        (
            "tstzrange",
            postgres.DateTimeRangeField,
            "(,2025-03-01 12:00+03]",
            (None, "2025-03-01T09:00:00.000000Z", "(]"),
        ),
        ("numrange", postgres.DecimalRangeField, "[1.50,NaN]", ("1.50", "NaN", "[]")),
        ("int4range", postgres.IntegerRangeField, "empty", {"empty": True}),
        ("int4multirange", models.TextField, "{[1,3)}", [{"lower": 1, "upper": 3, "bounds": "[)"}]),
        ("real", models.FloatField, "0.1", 0.1),
        ("char(3)", models.CharField, "a", "a  "),
        ("point", models.TextField, "(1,2)", "(1,2)"),
    ],
)
def test_ranges_and_other_columns(holder, column, field, literal, wire):
    document = document_of(holder(column, field()))
    wire = dict(zip(("lower", "upper", "bounds"), wire, strict=True)) if isinstance(wire, tuple) else wire
    assert json.loads(by_python(document, fill("holder", [literal])).found["0"])["value"] == wire


@pytest.mark.parametrize("column", ["jsonb", "json"])
def test_json_keeps_every_digit(holder, column):
    texts = ['{"a": [0.1234567890123456789012345, 123456789012345678901234567890, 1e400]}', '"[1]"', "null", "1.10"]
    document, keys = document_of(holder(column, models.JSONField())), fill("holder", texts)
    for read in filter(None, [by_python(document, keys), by_sql(document, keys)]):
        values = [json.loads(read.found[key], parse_float=Decimal)["value"] for key in keys]
        assert values == [json.loads(text, parse_float=Decimal) for text in texts]


@pytest.mark.parametrize(
    ("use_tz", "column", "wire"),
    [
        (True, "timestamp", "2025-03-01T12:00:00.000000Z"),
        (False, "timestamp", "2025-03-01T12:00:00.000000"),
        (False, "timestamptz", "2025-03-01T12:00:00.000000Z"),
    ],
)
def test_noon_stays_noon_in_any_time_zone(holder, settings, use_tz, column, wire):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Kathmandu"
    document, keys = document_of(holder(column, models.DateTimeField())), fill("holder", ["2025-03-01 12:00+00"])
    for read in filter(None, [by_python(document, keys), by_sql(document, keys)]):
        assert json.loads(read.found["0"])["value"] == wire


@pytest.mark.parametrize("bad", ['"\\ud800"', "[" * 3000 + "]" * 3000], ids=["half a character", "deep"])
def test_json_that_cannot_be_written_fails_alone(holder, bad):
    document = document_of(holder("json", models.JSONField()))
    read = by_python(document, fill("holder", ["1", bad, "3"]))
    assert (set(read.found), set(read.failed)) == ({"0", "2"}, {"1"})


def test_a_value_that_its_field_refuses_fails_alone(db):
    keys = [str(Everything.objects.create().pk) for _ in range(3)]
    sql("UPDATE sample_everything SET colour = 'mauve' WHERE id = %s", [keys[1]])
    read = by_python(document_of(Everything), keys)
    assert (list(read.found), list(read.failed)) == (keys[::2], [keys[1]])


def test_the_bytes_that_stored_hashes_depend_on(db):
    Everything.objects.create(id=1, ratio=1e-5, document={"b": [1, 2.5], "a": "é"}, text='\x1f/"', amount=1)
    document = document_of(Everything, fields=["text", "amount", "ratio", "document"])
    start = '{"text":"\\u001f/\\"","amount":"1.00000000","ratio":'
    assert by_sql(document, ["1"]).found["1"].decode() == start + '1e-05,"document":{"a": "é", "b": [1, 2.5]}}'
    assert by_python(document, ["1"]).found["1"].decode() == start + '0.00001,"document":{"a":"é","b":[1,2.5]}}'


def test_postgresql_writes_links_proxies_and_uuid_keys_without_instances(db, monkeypatch):
    product = Product.objects.create(name="tea", price=Decimal("1.50"), category=Category.objects.create())
    product.tags.set([Tag.objects.create(id=pk) for pk in (10, 9)])
    for row in (product, Gadget.objects.create(), UuidKeyed.objects.create()):
        document, keys = document_of(type(row)), [str(row.pk)]
        expected = by_python(document, keys)
        with monkeypatch.context() as patch:
            patch.setattr(models.Model, "from_db", None)
            assert by_sql(document, keys) == expected


@pytest.mark.parametrize("model", [Everything, Restaurant], ids=["custom field", "inheritance"])
def test_what_only_python_can_write_is_left_to_it(db, model):
    assert by_sql(document_of(model), ["1"]) is None


@pytest.mark.parametrize("read", [by_sql, by_python])
def test_a_retyped_column_is_noticed(holder, read):
    document, keys = document_of(holder("timestamptz", models.DateTimeField())), fill("holder", ["2025-03-01 12:00Z"])
    before = read(document, keys)
    sql("ALTER TABLE holder ALTER id TYPE text")
    assert (read(document, keys) or by_python(document, keys)).found["0"] == before.found["0"].replace(b":0,", b':"0",')


@pytest.mark.postgres
@pytest.mark.parametrize("swapped", [False, True], ids=["consecutive", "only their ends are"])
def test_many_consecutive_keys_give_just_their_rows(db, swapped):
    Tag.objects.bulk_create(Tag(pk=pk, name=str(pk)) for pk in range(1, 500) if pk != 77)
    keys = [str(499 if swapped and pk == 100 else pk) for pk in range(5, 430)]
    read = by_sql(document_of(Tag), keys)
    assert read == by_python(document_of(Tag), keys)
    assert read.found.keys() == {*keys} - {"77"}
