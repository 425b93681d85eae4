"""Kafka Connect with Debezium's JDBC sink builds a table from our topic. Avro goes through Java's own reader."""

import datetime as dt
import uuid
from decimal import Decimal

import pytest
from django.db import models

from exchange.models import Cluster
from scripts.servers.connect import Connector, SinkConnect
from tests.formats.conftest import make_model  # noqa: F401
from tests.support.buses import sql
from tests.support.servers import installed

pytestmark = [pytest.mark.kafka, pytest.mark.postgres, pytest.mark.once]

COLUMNS = {
    "small": ("smallint", models.SmallIntegerField, -3),
    "big": ("bigint", models.BigIntegerField, 2**62 + 1),
    "flag": ("boolean", models.BooleanField, True),
    "note": ("text", lambda: models.TextField(default="a default"), 'чай "é"'),
    "price": ("numeric(30, 8)", lambda: models.DecimalField(max_digits=30, decimal_places=8), Decimal("-1e20") + 1),
    "ratio": ("float8", models.FloatField, 0.1 + 0.2),
    "day": ("date", models.DateField, dt.date(1969, 12, 31)),
    "moment": ("timestamptz", models.DateTimeField, dt.datetime(2025, 3, 1, 9, 0, 0, 123456, tzinfo=dt.UTC)),
    "clock": ("time", models.TimeField, dt.time(9, 0, 0, 5)),
    "lapse": ("interval", models.DurationField, dt.timedelta(days=1, seconds=2)),
    "token": ("uuid", models.UUIDField, uuid.UUID(int=42)),
    "data": ("bytea", models.BinaryField, b"\0\xff"),
    "extra": ("jsonb", models.JSONField, {"a": [1, None]}),
}


@pytest.fixture(scope="module")
def worker(bootstrap_servers):
    with installed(SinkConnect, bootstrap_servers) as server:
        yield server


def sink(worker, topic, database, serde, registry_url):
    login = database.info
    config = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": topic,
        "connection.url": f"jdbc:postgresql://{login.host}:{login.port}/{login.dbname}",
        "connection.username": login.user,
        "connection.password": login.password,
        "collection.name.format": "thing",
        "insert.mode": "upsert",
        "delete.enabled": "true",
        "primary.key.mode": "record_key",
        "schema.evolution": "basic",
    }
    for part in ("key", "value") if serde == "avro" else ():
        config |= {
            f"{part}.converter": "io.apicurio.registry.utils.converter.AvroConverter",
            f"{part}.converter.apicurio.registry.url": registry_url.replace("ccompat/v6", "registry/v2"),
            f"{part}.converter.apicurio.registry.as-confluent": "true",
            f"{part}.converter.apicurio.registry.use-id": "contentId",
            f"{part}.converter.apicurio.registry.headers.enabled": "false",
        }
    return Connector(worker, topic, config)


@pytest.mark.parametrize("serde", ["connect-json", "avro"])
@pytest.mark.parametrize("sends", ["state", "changes"])
def test_the_sink_builds_the_table(make_bus, make_model, worker, source_database, registry_url, serde, sends):  # noqa: F811
    listed = ", ".join(f"{name} {column}" for name, (column, _, _) in COLUMNS.items())
    fields = {name: field() for name, (_, field, _) in COLUMNS.items()}
    thing = make_model(
        "Thing", f"id bigint PRIMARY KEY, {listed}", id=models.BigIntegerField(primary_key=True), **fields
    )
    Cluster.objects.update(registry_url=registry_url)
    rig = make_bus(thing, sends=sends, key_serde=serde, value_serde=serde)
    full = {name: value for name, (_, _, value) in COLUMNS.items()}
    for write in (
        lambda: thing.objects.create(pk=9, **full),
        lambda: sql("TRUNCATE thing"),
        lambda: thing.objects.bulk_create(thing(pk=pk, **full) for pk in (1, 2, 3, 4)),
        lambda: thing.objects.filter(pk=2).update(**dict.fromkeys(COLUMNS)),
        lambda: thing.objects.filter(pk=3).delete(),
        lambda: thing.objects.filter(pk=4).update(id=5),
        lambda: thing.objects.create(pk=6, **full),
    ):
        write()
        rig.export()

    def is_complete():
        exists = source_database.execute("SELECT to_regclass('thing')").fetchone()[0]
        return exists and source_database.execute("SELECT FROM thing WHERE id = 6").rowcount

    with sink(worker, rig.bus.topic, source_database, serde, registry_url) as connector:
        connector.wait_until(is_complete, "the sink's last row")
    query = f"SELECT id, {', '.join(COLUMNS)}::jsonb::text FROM thing ORDER BY id"
    assert source_database.execute(query).fetchall() == sql(query)
    assert len(sql(query)) == 4
