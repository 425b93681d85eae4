"""Whatever export can send, the `models` handler writes, wherever it stands."""

import json
from functools import partial
from random import Random

import pytest
from django.contrib.postgres import fields as postgres
from django.db import connection, models
from django.db.models.signals import post_delete

from exchange.api import enqueue
from exchange.formats import jsontext
from exchange.formats.json_nulls import HEADER
from exchange.handlers import NULL, ExportHandler
from exchange.testing import deliver, run_import
from tests.formats.reads import by_python, document_of
from tests.formats.samples import KINDS
from tests.incoming.mirrors import fill, pointer
from tests.sample import models as sample
from tests.support.buses import sql


def tables_for(kind, table):
    """An owner with a key and an array of this kind, its embedded parts, and flat rows that point at it."""
    name, column = kind.column, kind.column
    owner = table(
        f"{name}_owner",
        f"id {column} PRIMARY KEY, items {column}[]",
        id=kind.field(primary_key=True),
        items=postgres.ArrayField(kind.field(), null=True),
    )
    refers = f"REFERENCES {{side}}_{name}_owner DEFERRABLE INITIALLY DEFERRED"
    columns = f"id int PRIMARY KEY, value {column}, owner_id {column} {refers}"
    table(f"{name}_part", columns, value=kind.field(null=True), owner=pointer(owner, "parts"))
    # An unmanaged table is written by the fast path only if its columns have their fields' types.
    managed = column not in ("timestamp", "timetz")
    flat = table(f"{name}_flat", columns, value=kind.field(null=True), owner=pointer(owner), managed=managed)
    return [flat, (owner, {"children": ["parts"]})]


def draw_rows(kind, literals, random):
    name, values = kind.column, [*literals, None]
    items = f"%s::text[]::{name}[]"
    sql(f"UPDATE source_{name}_owner SET items = {items} WHERE id = %s", [values, random.choice(literals)])
    sql(f"UPDATE source_{name}_owner SET items = ARRAY[id] WHERE items IS NULL AND id <> %s", [literals[0]])
    for table, owners in ((f"{name}_part", literals), (f"{name}_flat", values)):
        sql(f"DELETE FROM source_{table}")
        fill(table, [(pk, one, random.choice(owners)) for pk, one in enumerate(random.sample(values, len(values)))])


@pytest.mark.postgres
def test_any_value_in_a_field_a_key_an_array_and_a_child(mirror, settings):
    settings.TIME_ZONE, random = "Asia/Kathmandu", Random(12)
    sites = mirror(lambda table: [source for kind in KINDS for source in tables_for(kind, table)])
    drawn = [(kind, [literal for literal, _ in kind.samples()][:20]) for kind in KINDS]
    for kind, literals in drawn:
        fill(f"{kind.column}_owner", [(one, None) for one in literals])
    for _ in ("inserted", "updated"):
        for kind, literals in drawn:
            draw_rows(kind, literals, random)
        sites.sync()
    sql(";".join(f"DELETE FROM source_{k.column}_{name}" for k in KINDS for name in ("flat", "part", "owner")))
    sites.sync()


OTHERS = [
    ("daterange", postgres.DateRangeField, ["[0044-03-15 BC,infinity)", "[2020-01-01,2020-02-01)", "empty", "(,)"]),
    ("tstzrange", postgres.DateTimeRangeField, ["(-infinity,2025-03-01 12:00+03]", "(,2025-03-01 12:00+03]"]),
    ("tsrange", postgres.DateTimeRangeField, ["[2025-03-01 12:00,infinity]", "[2025-03-01 12:00,)"]),
    ("numrange", postgres.DecimalRangeField, ["[1.50,NaN]", "(-Infinity,0.10)", "[1,2.500]"]),
    ("int8range", postgres.BigIntegerRangeField, ["[1,9223372036854775807)", "empty"]),
    ("int4multirange", models.TextField, ["{[1,3),[5,)}", "{}"]),
    ("datemultirange", models.TextField, ["{[0044-03-15 BC,2020-01-01),[2021-01-01,infinity]}"]),
    ("numeric", partial(models.DecimalField, max_digits=5, decimal_places=2), ["1.5", "1234567.891", "1e40"]),
    ("numeric", models.FloatField, ["0.10000000000000000001", "1.50", "NaN"]),
    ("real", models.FloatField, ["0.1", "NaN", "-0", "3.4e38"]),
    ("bigint", models.SmallIntegerField, ["9223372036854775807", "1"]),
    ("text", partial(models.CharField, max_length=2), ["longer", "a"]),
    ("char(3)", partial(models.CharField, max_length=3), ["a", "abc"]),
    ("point", models.TextField, ["(1,2)", "(0.5,-3)"]),
    ("cidr", models.GenericIPAddressField, ["10.0.0.0/8", "2001:db8::/32"]),
    ("inet", models.GenericIPAddressField, ["::ffff:1.2.3.4", "2001:db8::1/64"]),
    ("pg_temp.mood", partial(models.CharField, max_length=5), ["sad", "glad"]),
    ("jsonb", models.JSONField, ["null", '"null"', "[null]", "[[1], 2]", '{"a": 0.10000000000000000001}', "1e400"]),
]


@pytest.mark.postgres
def test_ranges_and_columns_that_differ_from_their_fields(mirror, settings):
    """The values are in child rows, which are written together or not at all."""
    settings.TIME_ZONE = "Asia/Kathmandu"
    sql("CREATE TYPE pg_temp.mood AS ENUM ('sad', 'glad')")

    def define(table):
        owner = table("owner", "id int PRIMARY KEY")
        for n, (column, field, _) in enumerate(OTHERS):
            start, items = "id int PRIMARY KEY, owner_id int, value", postgres.ArrayField(field(), null=True)
            table(f"one{n}", f"{start} {column}", value=field(null=True), owner=pointer(owner, f"one{n}"))
            table(f"many{n}", f"{start} {column}[]", value=items, owner=pointer(owner, f"many{n}"))
        return [(owner, {"children": [f"{name}{n}" for name in ("one", "many") for n in range(len(OTHERS))]})]

    sites = mirror(define)
    fill("owner", [(1,)])
    for n, (_, _, literals) in enumerate(OTHERS):
        fill(f"one{n}", [(pk, 1, literal) for pk, literal in enumerate([*literals, None])])
        sql(f"INSERT INTO source_many{n} SELECT id, 1, CASE WHEN id > 0 THEN ARRAY[value, NULL] END FROM source_one{n}")
        sql(f"INSERT INTO source_many{n} SELECT -1, 1, array_agg(value) FROM source_one{n}")
    sites.sync()


@pytest.mark.postgres
def test_a_table_without_a_unique_index_takes_them_as_updates(mirror):
    def define(table):
        fields = {
            "notes": postgres.ArrayField(models.JSONField(), null=True),
            "days": postgres.ArrayField(postgres.ArrayField(models.DateField()), null=True),
            "period": postgres.DateTimeRangeField(null=True),
        }
        return [table("t", "id int, notes jsonb[], days date[], period tsrange", **fields)]

    sites = mirror(define)
    fill("t", [(1, '{"null",NULL,"[1]"}', "{{infinity,NULL},{2020-01-01,-infinity}}", "[2020-01-01,infinity)")])
    fill("t", [(2, None, "{{2020-01-01}}", None)])
    sites.sync()
    sql("UPDATE source_t SET id = 3 - id")
    sites.sync()


@pytest.mark.postgres
def test_a_key_that_only_the_messages_key_holds(mirror):
    def define(table):
        return [
            (
                table(
                    k.column, f"id {k.column} PRIMARY KEY, n int", id=k.field(primary_key=True), n=models.IntegerField()
                ),
                {"fields": ["n"]},
            )
            for k in kinds
        ]

    kinds = [kind for kind in KINDS if kind.column in ("numeric", "timestamp", "timetz", "inet")]
    sites = mirror(define)
    for kind in kinds:
        fill(kind.column, [(literal, n) for n, (literal, _) in enumerate(kind.samples()[:10])])
    assert all(one.value.keys() == {"n"} for one in sites.sync())


@pytest.mark.postgres
def test_the_hour_that_clocks_repeat_without_time_zone_support(mirror, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/London"
    columns = "id timestamptz PRIMARY KEY, local timestamp"
    sites = mirror(
        lambda table: [table("t", columns, id=models.DateTimeField(primary_key=True), local=models.DateTimeField())]
    )
    fill("t", [(f"{one}Z", one) for one in ("2025-10-26 00:30", "2025-10-26 01:30", "2025-03-30 01:30")])
    sites.sync()
    sql("DELETE FROM source_t WHERE id = '2025-10-26 01:30Z'")
    sites.sync()


@pytest.mark.postgres
@pytest.mark.parametrize("is_watched", [False, True], ids=["plain", "with a signal receiver"])
def test_a_row_that_django_cannot_load_is_deleted_with_its_local_rows(mirror, make_model, is_watched):
    made, deleted = [], []

    def define(table):
        fields = {"id": models.DurationField(primary_key=True), "day": models.DateField()}
        made.append(table("t", "id interval PRIMARY KEY, day date", **fields))
        return made[-1:]

    def receiver(instance, **_):
        deleted.append(instance.pk.days)

    sites = mirror(define)
    columns = "id int PRIMARY KEY, owner_id interval, other_id interval"
    make_model("Local", columns, owner=pointer(made[1]), other=pointer(made[1], on_delete=models.SET_NULL))
    if is_watched:
        post_delete.connect(receiver, made[1])
    days = {"1 year": "2020-01-01", "365 days": "2020-01-01", "1 day": "infinity", "2 days": "2020-01-01"}
    fill("t", list(days.items()))
    sites.sync()
    sql("INSERT INTO local VALUES (1, '1 year', NULL), (2, '365 days', '1 year'), (3, '1 day', NULL)")
    sql("DELETE FROM source_t WHERE id <> '365 days'")
    sites.sync()
    assert sql("SELECT id, other_id FROM local") == [(2, None)]
    assert deleted == ([2] if is_watched else [])


class Hooked(ExportHandler):
    def before_object(self, change):
        change.headers["own"] = "kept"


@pytest.mark.parametrize("way", ["flat", "children", "record set", "hooks"])
def test_json_null_stays_apart_from_sql_null(mirror, way):
    column = "jsonb" if connection.vendor == "postgresql" else "text"

    def define(table):
        owner = table("owner", "id int PRIMARY KEY")
        part = table(
            "part",
            f"id int PRIMARY KEY, owner_id int, a {column}, b {column}",
            owner=models.ForeignKey(owner, models.CASCADE, related_name="parts"),
            a=models.JSONField(null=True),
            b=models.JSONField(null=True),
        )
        if way == "children":
            return [(owner, {"children": ["parts"]})]
        return [owner, (part, {"key_fields": ["owner"] if way == "record set" else []})]

    sites = mirror(define, handler=Hooked if way == "hooks" else None, idempotent=True)
    fill("owner", [(1,)])
    fill("part", [(1, 1, "null", None), (2, 1, None, "null"), (3, 1, '"null"', "[null]")])
    before = sites.sync()
    sql("UPDATE source_part SET a = b, b = a WHERE id < 3")
    after = sites.sync()

    assert {one.raw_value for one in after} <= {one.raw_value for one in before}
    expected = {"children": [[["parts", 0, "b"], ["parts", 1, "a"]]], "record set": [[[0, "b"], [1, "a"]]]}
    by_key = sorted(after, key=lambda one: one.key)
    assert [json.loads(one.headers[HEADER]) for one in by_key] == expected.get(way, [[["b"]], [["a"]]])
    assert sum(HEADER in one.headers for one in before) == len(after)
    assert all(one.headers.get("own") == ("kept" if way == "hooks" else None) for one in after)


@pytest.fixture
def everything(make_queue, make_handler):
    """Gives a function that imports one message for each (field, value), and returns their outcomes."""
    name = make_queue(make_handler("models", topics={"*": {"model": "sample.Everything"}})).subscription.name

    def apply(changes):
        for pk, (field, value, *header) in enumerate(changes):
            enqueue(name, {"id": pk, field: value}, key=str(pk), headers=dict(zip([HEADER], header, strict=False)))
        return run_import(name)

    return apply


def test_a_header_that_leads_to_no_json_null_changes_nothing(everything):
    headers = ["", "{", "5", '[["document", 0]]', '[["text"]]', "[[], [[]], null]", '[["nothing"]]']
    fields = [("document", None), ("document", [None]), ("text", None)]
    outcomes = everything([(*field, header) for header in headers for field in fields])
    assert {one.status for one in outcomes} == {"processed"}
    stored = sql("SELECT CAST(document AS text), text FROM sample_everything ORDER BY id")
    assert stored == [(None, None), ("[null]", None), (None, None)] * len(headers)


UNFIT = [
    *(("amount", one) for one in ("123456789012.50", "1000000", "999999.999999995", "-1e6", "1e400", "Infinity", "x")),
    *(("big", one) for one in (2**63, -(2**63) - 1, 1.5, [1])),
    ("small", 32768),
    *(("text", one) for one in ("a\0b", {})),
    *(("ratio", one) for one in ("1e400", "x")),
    *(("day", one) for one in ("2025-02-30", "tomorrow", "+9999999-01-01", 5)),
    *(("moment", one) for one in ("now", "2025-03-01T25:00:00Z")),
    *(("time", one) for one in ("24:00:01", "25:00")),
    *(("address", one) for one in ("1.2.3", "10.0.0.0/33")),
    ("email", "a" * 255),
    ("file", "a" * 101),
    ("duration", "P99999999999DT00H00M00S"),
    ("uuid", "12"),
    ("flag", "maybe"),
    ("blob", "a"),
    ("document", {"a": "\0"}),
    ("colour", "mauve"),
]
ONLY_POSTGRESQL = [
    ("amount", "NaN"),
    ("ratio", "NaN"),
    *(("day", one) for one in ("infinity", "-0043-03-15")),
    *(("moment", one) for one in ("-infinity", "+10000-01-01T00:00:00.000000Z", "0001-01-01T00:00:00+05:00")),
    ("time", "24:00:00.000000"),
    *(("duration", one) for one in ("P1M0DT00H00M00S", "P200000000DT00H00M00S")),
]
AT_THE_LIMIT = [
    *(("amount", one) for one in ("999999.99999999", "-999999.99999999")),
    *(("big", one) for one in (2**63 - 1, -(2**63))),
    ("small", 32767),
    ("email", "é" * 254),
    ("ratio", "-Infinity"),
    *(("moment", one) for one in ("0001-01-01T00:00:00.000000Z", "9999-12-31T23:59:59.999999Z")),
    ("duration", "P106751991DT00H00M00S"),
    ("document", {"a": "\\u0000", "b": 2**70}),
]


def test_what_does_not_fit_its_field_is_a_dead_letter(everything):
    unfit = UNFIT + ONLY_POSTGRESQL * (connection.vendor == "sqlite")
    outcomes = everything([*AT_THE_LIMIT, *unfit])
    statuses = ["processed"] * len(AT_THE_LIMIT) + ["dead"] * len(unfit)
    assert [(*sent, one.status) for sent, one in zip([*AT_THE_LIMIT, *unfit], outcomes, strict=True)] == [
        (*sent, status) for sent, status in zip([*AT_THE_LIMIT, *unfit], statuses, strict=True)
    ]
    rows = sample.Everything.objects.order_by("pk")
    loaded = [jsontext.plain(getattr(row, name)) for row, (name, _) in zip(rows, AT_THE_LIMIT, strict=True)]
    assert loaded == [value for _, value in AT_THE_LIMIT]


def test_a_value_loads_as_it_was_sent_or_is_a_dead_letter(everything):
    names = {"bigint": "big", "text": "text", "float8": "ratio", "date": "day", "timestamptz": "moment"}
    names |= {"time": "time", "interval": "duration", "uuid": "uuid", "bytea": "blob", "inet": "address"}
    sent = [(names[kind.column], wire) for kind in KINDS if kind.column in names for _, wire in kind.samples()[:12]]
    statuses = [one.status for one in everything(sent)]
    assert set(statuses) == ({"processed", "dead"} if connection.vendor == "sqlite" else {"processed"})

    read = by_python(document_of(sample.Everything), [str(pk) for pk in range(len(sent))])
    assert not read.failed
    held = {int(pk): json.loads(value)[sent[int(pk)][0]] for pk, value in read.found.items()}
    assert held == {pk: wire for pk, (_, wire) in enumerate(sent) if statuses[pk] == "processed"}
    assert {sent[pk][0] for pk in held} == set(names.values())


def test_a_key_or_a_child_that_does_not_fit_is_a_dead_letter(make_queue, make_handler):
    def status(model, value, key, **settings):
        feed = make_queue(make_handler("models", topics={"*": {"model": f"sample.{model}", **settings}}))
        return deliver(feed.subscription.name, value, key=key).status

    assert status("DecimalKeyed", {"note": "only the key has it"}, "1234567.00") == "dead"
    assert status("TextKeyed", {"note": "only the key has it"}, "a" * 101) == "dead"
    assert status("Order", {"id": 1, "lines": [{"id": 1, "quantity": 2**31}]}, "1", children=["lines"]) == "dead"
    # No such row can be there, so there is nothing to delete.
    for model, key in (("DecimalKeyed", "NaN"), ("DateKeyed", "infinity"), ("Order", str(2**70))):
        assert status(model, NULL, key) == "processed", key
