"""The same writes, sent by Debezium and by a change log. The values are decoded here, without the app's code."""

import base64
import datetime as dt
import json
import random
import re
import uuid
from collections import defaultdict
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from itertools import count

import psycopg
import pytest
from django.contrib.postgres.fields import ArrayField
from django.db import models

from exchange.outgoing.backfill import start_backfill
from scripts.servers.connect import Debezium
from tests.change_log.logs import make_log  # noqa: F401
from tests.formats.conftest import make_model  # noqa: F401
from tests.support.database import database_url

pytestmark = [pytest.mark.once, pytest.mark.kafka, pytest.mark.postgres]

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
LARGE = random.Random(0).randbytes(6000).hex()
exact_json = partial(json.loads, parse_float=Decimal)


def micros(number):
    return dt.timedelta(microseconds=number)


def unscaled(text, scale):
    return Decimal(f"{int.from_bytes(base64.b64decode(text), signed=True)}e{-int(scale)}")


def duration(text):
    sign, days, hours, minutes, seconds = re.fullmatch(r"(-?)P(\d+)DT(\d+)H(\d+)M([\d.]+)S", text).groups()
    whole = dt.timedelta(days=int(days), hours=int(hours), minutes=int(minutes)) + micros(int(Decimal(seconds) * 10**6))
    return -whole if sign else whole


def as_it_is(value):
    return value


#: Each column's type, its field, some values, and how to read its wire form.
COLUMNS = {
    "small": ("smallint", models.SmallIntegerField, ["-32768", "7"], as_it_is),
    "big": ("bigint", models.BigIntegerField, ["9223372036854775807", "0"], as_it_is),
    "flag": ("boolean", models.BooleanField, ["true", "false"], as_it_is),
    "ratio": ("float8", models.FloatField, ["0.30000000000000004", "-1e300", "Infinity"], float),
    "price": (
        "numeric(12, 2)",
        partial(models.DecimalField, max_digits=12, decimal_places=2),
        ["-12.34", "0"],
        Decimal,
    ),
    "exact": ("numeric", partial(models.DecimalField, max_digits=60, decimal_places=30), ["1e-20", "1e25"], Decimal),
    "label": ("varchar(20)", partial(models.CharField, max_length=20), ["", 'é "\\\n😀'], as_it_is),
    "body": ("text", models.TextField, [LARGE, LARGE[::-1], "short"], as_it_is),
    "day": ("date", models.DateField, ["2020-02-29", "1500-01-01"], dt.date.fromisoformat),
    "moment": (
        "timestamptz",
        models.DateTimeField,
        ["2020-01-02 03:04:05.000006+05", "1969-12-31 23:59:59.5Z"],
        dt.datetime.fromisoformat,
    ),
    "local": ("timestamp", models.DateTimeField, ["2020-01-02 03:04:05.000006"], dt.datetime.fromisoformat),
    "clock": ("time", models.TimeField, ["01:02:03.000004", "00:00"], dt.time.fromisoformat),
    "span": ("interval", models.DurationField, ["2 days 3.5 sec", "-2 days"], duration),
    "token": ("uuid", models.UUIDField, [str(uuid.UUID(int=7))], uuid.UUID),
    "document": ("jsonb", models.JSONField, ['{"a": [1, 0.10000000000000000001]}', f'["{LARGE}"]', "null"], as_it_is),
    "blob": ("bytea", models.BinaryField, ["\\x01ff", "", f"\\x{LARGE}"], base64.b64decode),
    "numbers": ("int[]", partial(ArrayField, models.IntegerField()), ["{1,NULL}", "{}"], as_it_is),
    "words": ("text[]", partial(ArrayField, models.TextField()), ['{a,"b,c"}', f"{{{LARGE}}}"], as_it_is),
}
#: How to decode Debezium's values, by the schema's name or else by its type.
DEBEZIUMS = {
    "double": lambda value, _: float(value),
    "bytes": lambda value, _: base64.b64decode(value),
    "org.apache.kafka.connect.data.Decimal": lambda value, schema: unscaled(value, schema["parameters"]["scale"]),
    "io.debezium.data.VariableScaleDecimal": lambda value, _: unscaled(value["value"], value["scale"]),
    "io.debezium.data.Uuid": lambda value, _: uuid.UUID(value),
    "io.debezium.data.Json": lambda value, _: exact_json(value),
    "io.debezium.time.Date": lambda value, _: EPOCH.date() + dt.timedelta(days=value),
    "io.debezium.time.ZonedTimestamp": lambda value, _: dt.datetime.fromisoformat(value),
    "io.debezium.time.MicroTimestamp": lambda value, _: EPOCH + micros(value),
    "io.debezium.time.MicroTime": lambda value, _: (EPOCH + micros(value)).time(),
    "io.debezium.time.MicroDuration": lambda value, _: micros(value),
}


def from_debezium(value, schema):
    if value is None:
        return None
    if read := DEBEZIUMS.get(schema.get("name", schema["type"])):
        return read(value, schema)
    if schema["type"] == "struct":
        return {field["field"]: from_debezium(value[field["field"]], field) for field in schema["fields"]}
    return value


def theirs(record):
    """The key of one of Debezium's records, and its decoded envelope, which is None for a tombstone."""
    key, value = (part and exact_json(part) for part in (record.key, record.value))
    return key and str(key["payload"]["id"]), value and from_debezium(value["payload"], value["schema"])


def ours(record):
    def decode(row):
        return row and {
            name: COLUMNS[name][3](value) if name in COLUMNS and value is not None else value
            for name, value in row.items()
        }

    value = record.value and exact_json(record.value)
    rows = value and {part: decode(value[part]) for part in ("before", "after")}
    return record.key and record.key.decode(), value and value | rows


def by_key(messages):
    found = defaultdict(list)
    for key, value in messages:
        found[key].append(value and (value["op"], value["before"], value["after"]))
    return found


class Twins:
    """The same tables in two databases: Debezium reads one, and a bus for each table the other."""

    def __init__(self, clients, rigs, debezium, read_topic):
        self.clients, self.rigs, self.debezium, self._read_topic = clients, rigs, debezium, read_topic

    def execute(self, statement):
        for client in self.clients:
            client.execute(statement)

    def records(self, table, last_key):
        """Returns Debezium's records and the bus's, once the row with `last_key` has reached both topics."""

        def read():
            return self._read_topic(f"{self.debezium.name}.public.{table}")

        self.rigs[table].export()
        self.debezium.wait_until(lambda: last_key in dict(map(theirs, read()[-3:])), "the last row", timeout=30)
        return read(), self.rigs[table].records()


@pytest.fixture
def make_twins(connect, source_database, make_model, make_log, make_topic, read_topic):  # noqa: F811
    def make(tables, preparation, options):
        """`tables` has each table's SQL definition and model fields."""
        client, name = stack.enter_context(psycopg.connect(database_url(), autocommit=True)), f"dbz{uuid.uuid4().hex}"
        made = {}
        for table, (definition, fields) in tables.items():
            made[table] = make_model(table, definition, id=models.IntegerField(primary_key=True), **fields)
            source_database.execute(f"CREATE TABLE {table} ({definition}); ALTER TABLE {table} REPLICA IDENTITY FULL")
            make_topic(f"{name}.public.{table}", partitions=1)
        for one in (client, source_database):
            one.execute(preparation)
        rigs = {table: make_log(model) for table, model in made.items()}
        listed = [f"public.{table}" for table in tables]
        debezium = Debezium(connect, source_database, name, listed, {"poll.interval.ms": 20, **options})
        return Twins((client, source_database), rigs, stack.enter_context(debezium), read_topic)

    with ExitStack() as stack:
        yield make


def write_history(client, seed):
    """Writes random changes. What happens to each key depends on the seed alone."""
    dice, unused = random.Random(seed), count(100)

    def row(pk):
        return [pk, *(dice.choice([*values, None]) for _type, _field, values, _read in COLUMNS.values())]

    def copy():
        with client.cursor().copy("COPY thing FROM STDIN") as stream:
            for _ in range(3):
                stream.write_row(row(next(unused)))

    def insert(pk, conflict):
        client.execute(f"INSERT INTO thing VALUES (%s{', %s' * len(COLUMNS)}) ON CONFLICT (id) {conflict}", row(pk))

    def roll_back():
        with client.transaction(force_rollback=True):
            step()
            step()

    def step():
        pk, name = dice.randint(1, 12), dice.choice(list(COLUMNS))
        values = {"id": pk, "new": next(unused), "value": dice.choice(COLUMNS[name][2]), "zone": dice.choice("ab")}
        statements = [
            f"UPDATE thing SET {name} = %(value)s WHERE id %% 12 = %(id)s",
            "UPDATE thing SET id = id WHERE id BETWEEN %(id)s AND %(id)s + 2",
            "UPDATE thing SET id = %(new)s WHERE id = %(id)s",
            "DELETE FROM thing WHERE id = %(id)s",
            "INSERT INTO part SELECT %(new)s, id FROM thing WHERE id >= %(id)s ORDER BY id LIMIT 1",
            "INSERT INTO crate SELECT %(id)s, %(zone)s WHERE NOT EXISTS (SELECT FROM crate WHERE id = %(id)s)",
            "UPDATE crate SET zone = %(zone)s WHERE id <= %(id)s",
            "DELETE FROM crate WHERE id = %(id)s",
        ]
        if client.info.server_version >= 150000:
            statements.append(
                "MERGE INTO thing USING generate_series(%(id)s::int, %(id)s + 2) AS n ON id = n "
                "WHEN MATCHED AND n = %(id)s THEN DELETE WHEN MATCHED THEN UPDATE SET small = n "
                "WHEN NOT MATCHED THEN INSERT (id) VALUES (n)"
            )
        steps = [partial(client.execute, statement, values) for statement in statements]
        upserts = [partial(insert, pk, one) for one in ("DO NOTHING", f"DO UPDATE SET {name} = excluded.{name}")]
        dice.choice([*steps, *upserts, copy, roll_back])()

    for _ in range(80):
        with client.transaction(force_rollback=dice.random() < 0.1):
            for _ in range(dice.randint(1, 6)):
                step()


def test_each_key_has_the_same_changes(make_twins):
    columns = ", ".join(f"{name} {column[0]}" for name, column in COLUMNS.items())
    cascading = "REFERENCES thing ON UPDATE CASCADE ON DELETE CASCADE"
    tables = {
        "thing": (f"id int PRIMARY KEY, {columns}", {name: column[1](null=True) for name, column in COLUMNS.items()}),
        "part": (f"id int PRIMARY KEY, thing_id int {cascading}", {"thing_id": models.IntegerField(null=True)}),
        "crate": ("id int, zone text) PARTITION BY LIST (zone", {"zone": models.TextField()}),
    }
    partitions = """
        CREATE TABLE crate_a PARTITION OF crate FOR VALUES IN ('a'); ALTER TABLE crate_a REPLICA IDENTITY FULL;
        CREATE TABLE crate_b PARTITION OF crate DEFAULT; ALTER TABLE crate_b REPLICA IDENTITY FULL
    """
    options = {"publish.via.partition.root": "true", "message.key.columns": "public.crate:id"}
    twins = make_twins(tables, partitions, options)
    for client in twins.clients:
        write_history(client, seed=1)

    for table in tables:
        twins.execute(f"INSERT INTO {table} (id) VALUES (0)")
        debeziums, own = twins.records(table, "0")
        expected, found = by_key(map(theirs, debeziums)), by_key(map(ours, own))
        assert found.keys() == expected.keys()
        for key, changes in expected.items():
            assert found[key] == changes, (table, key)
        assert {change and change[0] for changes in expected.values() for change in changes} == {"c", "u", "d", None}


def test_the_differences_that_the_manual_lists(make_twins):
    definition = "id int PRIMARY KEY, amount int DEFAULT 5, twice int GENERATED ALWAYS AS (amount * 2) STORED"
    fields = {name: models.IntegerField(null=True) for name in ("amount", "twice")}
    twins = make_twins(
        {"thing": (definition, fields)}, "INSERT INTO thing VALUES (1, 1)", {"skipped.operations": "none"}
    )
    source = twins.clients[1]
    if publishes_generated := source.info.server_version >= 180000:
        # With REPLICA IDENTITY FULL, PostgreSQL 18 refuses updates unless the publication has the generated column.
        source.execute(f"ALTER PUBLICATION {twins.debezium.name} SET (publish_generated_columns = stored)")
    start_backfill(twins.rigs["thing"].bus, "test")
    twins.rigs["thing"].export()
    for statement in ("UPDATE thing SET amount = NULL, id = 2", "TRUNCATE thing", "INSERT INTO thing VALUES (0, 1)"):
        twins.execute(statement)
    their_records, own_records = twins.records("thing", "0")
    debeziums, own = list(map(theirs, their_records)), list(map(ours, own_records))

    start, end = [("1", "r"), ("1", "d"), ("1", None), ("2", "c")], [(None, "t"), ("0", "c")]
    assert [(key, value and value["op"]) for key, value in debeziums] == start + end
    assert [(key, value and value["op"]) for key, value in own] == [*start, ("2", None), *end]
    assert ["__debezium.oldkey" in records[3].headers for records in (their_records, own_records)] == [True, False]
    assert (debeziums[3][1]["after"]["amount"], own[3][1]["after"]["amount"]) == (5, None)
    assert own[-1][1]["after"]["twice"] == 2
    assert ("twice" in debeziums[-1][1]["after"]) == publishes_generated

    their_read, own_read = debeziums[0][1], own[0][1]
    assert their_read["after"] == own_read["after"]
    assert (their_read["source"]["snapshot"], own_read["source"]["snapshot"]) == ("last", "true")
    assert their_read.keys() ^ own_read.keys() == {"transaction", "ts_us", "ts_ns"}
    only_theirs = {"version", "lsn", "sequence", "xmin", "origin", "origin_lsn", "ts_us", "ts_ns"}
    assert their_read["source"].keys() ^ own_read["source"].keys() == {*only_theirs, "context"}
