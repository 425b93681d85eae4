"""Real Debezium's output, written to models by the `models` handler."""

import uuid
from contextlib import ExitStack

import pytest
from django.contrib.postgres import fields as postgres
from django.contrib.postgres.signals import get_hstore_oids, register_type_handlers
from django.db import connection, models

from exchange.incoming import decisions
from exchange.incoming.drain import consume
from exchange.models import Subscription
from exchange.verify.verifying import verify
from scripts.servers.connect import Debezium
from tests.formats.conftest import make_model  # noqa: F401
from tests.support.buses import sql

pytestmark = [pytest.mark.once, pytest.mark.kafka, pytest.mark.postgres]

BARE = {
    f"{part}.converter{setting}": value
    for part in ("key", "value")
    for setting, value in (("", "org.apache.kafka.connect.json.JsonConverter"), (".schemas.enable", "false"))
}
UNWRAPPED = {
    "transforms": "unwrap",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
}
AS_TEXT = {"decimal.handling.mode": "string", "interval.handling.mode": "string", "hstore.handling.mode": "map"}
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


def columns():
    """For each column: its SQL type, its model field, an ordinary value and a rare value."""
    decimal = {"max_digits": 12, "decimal_places": 2}
    return {
        "Unit Price": ("numeric(12, 2)", models.DecimalField(db_column="Unit Price", **decimal), "-12.34", "0"),
        "exact": ("numeric", models.DecimalField(max_digits=40, decimal_places=20), "1.234", "1e-20"),
        "ratio": ("float8", models.FloatField(), "0.1", "NaN"),
        "day": ("date", models.DateField(), "2020-01-02", "infinity"),
        "ancient": ("date", models.DateField(), "0044-03-15 BC", "-infinity"),
        "moment": ("timestamptz", models.DateTimeField(), "2020-01-02 03:04:05.000006Z", "12000-01-01Z"),
        "clock": ("time", models.TimeField(), "01:02:03.000004", "24:00"),
        "zoned": ("timetz", models.TimeField(), "01:02:03+00", "24:00+00"),
        "span": ("interval", models.DurationField(), "2 days 3.5 sec", "-2 days"),
        "token": ("uuid", models.UUIDField(), str(uuid.UUID(int=7)), None),
        "document": ("jsonb", models.JSONField(null=True), '{"a": [1, 0.10000000000000000001]}', "null"),
        "blob": ("bytea", models.BinaryField(), "\\x01ff", ""),
        "body": ("text", models.TextField(), "текст", ""),
        "numbers": ("int[]", postgres.ArrayField(models.IntegerField()), "{1,NULL}", "{}"),
        "days": ("date[]", postgres.ArrayField(models.DateField()), "{2020-01-02}", None),
        "words": ("text[]", postgres.ArrayField(models.TextField()), "{a,NULL}", None),
        "tokens": ("uuid[]", postgres.ArrayField(models.UUIDField()), f"{{{uuid.UUID(int=7)}}}", None),
        "labels": ("hstore", postgres.HStoreField(), "a=>1,b=>NULL", ""),
        "sizes": ("int4range", postgres.IntegerRangeField(), "[1,5)", "empty"),
        "period": ("tstzrange", postgres.DateTimeRangeField(), "[2020-01-02Z,)", "(2020-01-02Z,infinity]"),
    }


def columns_that_need_a_schema():
    return {
        "local": ("timestamp", models.DateTimeField(), "1500-01-02 03:04:05.000006", "infinity"),
        "coarse": ("timestamp(3)", models.DateTimeField(), "2020-01-02 03:04:05.006", "0044-03-15 BC"),
        "minute": ("time(0)", models.TimeField(), "00:01", "16:40"),
        "bits": ("bit(10)", models.TextField(), "0100000011", None),
    }


class Pipe:
    """A table called "thing" in both databases, with Debezium and a subscription between them."""

    def __init__(self, source, debezium, subscription, read_topic):
        self.source, self.debezium, self.subscription = source, debezium, subscription
        self._read = lambda: read_topic(subscription.topic)

    def catch_up(self, messages):
        self.debezium.wait_until(lambda: len(self._read()) >= messages, f"{messages} messages", timeout=30)
        consume(self.subscription)

    def unfinished(self):
        return self.subscription.messages.filter(status__in=("new", "retrying", "dead")).order_by("pk")

    def assert_equal(self):
        assert [one.text for one in self.unfinished()] == []
        query = "SELECT thing::text FROM thing ORDER BY thing.id"
        self.source.execute("SET TIME ZONE 'UTC'")
        assert sql(query) == self.source.execute(query).fetchall() != []
        record = verify(self.subscription, "test")
        assert record.status == "matched", (record.error, record.samples)


@pytest.fixture
def make_pipe(settings, connect, source_database, make_model, make_topic, read_topic, make_handler, cluster):  # noqa: F811
    def make(definition, fields, options, before="", model="sample.Thing"):
        settings.EXCHANGE = {**getattr(settings, "EXCHANGE", {}), "ALLOWED_TABLES": ["public.thing"]}
        sql("CREATE EXTENSION IF NOT EXISTS hstore")
        get_hstore_oids.cache_clear()
        register_type_handlers(connection)
        make_model("Thing", definition, **fields)
        source_database.execute(f"CREATE EXTENSION hstore; CREATE TABLE thing ({definition}); {before}")
        name = f"dbz{uuid.uuid4().hex[:8]}"
        topic = make_topic(f"{name}.public.thing")
        options = {"poll.interval.ms": 20, **options}
        debezium = stack.enter_context(Debezium(connect, source_database, name, ["public.thing"], options))
        handler = make_handler("models", topics={topic: {"model": model}})
        subscription = Subscription.objects.create(name=name, cluster=cluster, topic=topic, handler=handler)
        return Pipe(source_database, debezium, subscription, read_topic)

    with ExitStack() as stack:
        yield make


@pytest.mark.parametrize(
    ("options", "model"),
    [
        *((options, "sample.Thing") for options in ({}, BARE, UNWRAPPED, AS_TEXT, BARE | AS_TEXT)),
        ({}, "table:public.thing"),
    ],
    ids=["defaults", "without schemas", "unwrapped", "as text", "as text without schemas", "into a table"],
)
def test_a_history_replicates(make_pipe, options, model):
    kinds = columns() | ({} if options.keys() >= BARE.keys() else columns_that_need_a_schema())
    definition = ", ".join(["id int PRIMARY KEY", *(f'"{name}" {kind[0]}' for name, kind in kinds.items())])
    fields = {name.replace(" ", "_").lower(): kind[1] for name, kind in kinds.items()}
    usual, rare = (", ".join("NULL" if k[at] is None else f"'{k[at]}'" for k in kinds.values()) for at in (2, 3))
    pipe = make_pipe(definition, fields, options, f"INSERT INTO thing VALUES (1, {usual}), (2, {usual})", model)
    if model.startswith("table:"):  # The serde connect-json has to give the same rows as plain JSON.
        pipe.subscription.key_serde = pipe.subscription.value_serde = "connect-json"
        pipe.subscription.save()
    run = pipe.source.execute
    run(f"INSERT INTO thing VALUES (3, {rare}), (4, {usual})")
    run(f"""
        INSERT INTO thing (id, body, blob, document, labels, words, numbers, tokens) VALUES (
            5, {LARGE}, {LARGE}::bytea, to_jsonb({LARGE}), hstore('a', {LARGE}), ARRAY[{LARGE}],
            ARRAY(SELECT hashint4(n) FROM generate_series(1, 3000) n),
            ARRAY(SELECT md5(n::text)::uuid FROM generate_series(1, 900) n)
        )
    """)
    run("UPDATE thing SET ratio = 1 WHERE id = 5")
    pipe.catch_up(6)
    pipe.assert_equal()

    run("UPDATE thing SET ratio = 2 WHERE id = 5")
    run("UPDATE thing SET id = 6 WHERE id = 4")
    run("DELETE FROM thing WHERE id = 2")
    pipe.catch_up(10 if options is UNWRAPPED else 12)
    pipe.assert_equal()
    assert (
        sum(b"__debezium_unavailable_value" in bytes(m.raw_value or b"") for m in pipe.subscription.messages.all()) == 2
    )


def test_a_repair_applies_a_truncation_and_keeps_later_rows(make_pipe):
    fields = {"pk": models.CompositePrimaryKey("id", "day"), "id": models.IntegerField(), "day": models.DateField()}
    pipe = make_pipe("id int, day date, PRIMARY KEY (id, day)", fields, BARE | {"skipped.operations": "none"})
    fill = "INSERT INTO thing SELECT n, '2020-01-02' FROM generate_series({}, {}) n;".format
    pipe.source.execute(f"BEGIN; {fill(0, 9)} TRUNCATE thing; {fill(8, 12)} DELETE FROM thing WHERE id = 12; COMMIT")
    pipe.catch_up(18)

    [truncation] = pipe.unfinished()
    assert "was truncated" in truncation.text
    decisions.discard(pipe.unfinished(), "test")
    assert verify(pipe.subscription, "test").status == "different"
    verify(pipe.subscription, "test", repair=True)

    pipe.assert_equal()
