"""Subscriptions and replicas that read messages with schemas."""

import datetime as dt
import json
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from io import BytesIO

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from django.core.management import CommandError, call_command
from django.db import connection, models
from google.protobuf import message_factory

from exchange.api import enqueue
from exchange.errors import RegistryUnavailable
from exchange.formats.schemas import proto_files, serdes
from exchange.handlers import NULL, ImportHandler
from exchange.incoming import decisions
from exchange.kafka.registry import ClusterRegistry
from exchange.models import Attempt, Claim
from exchange.monitoring.examination import examine
from exchange.monitoring.flows import flow_reports
from exchange.monitoring.health import checklist
from exchange.testing import deliver, run_export, run_import
from exchange.verify.verifying import verify
from tests.incoming.mirrors import fill, pointer
from tests.sample.models import Product, Seat, Tag
from tests.schemas.conftest import DOWN, point_to
from tests.support.buses import sql
from tests.support.waiting import wait_until


def failing():
    return {check.kind for check in checklist(flow_reports()) if "schema registry" in (check.problem or "")}


@pytest.mark.once
def test_an_outage_costs_nothing(registered, registry_url, make_typed, make_copy, monkeypatch, admin_client):
    rig = make_typed("avro", Tag, sends="changes")
    Tag.objects.create(pk=1, name="a")
    Tag.objects.update(name="b")
    rig.export()
    Tag.objects.all().delete()
    feed = make_copy("avro", Tag, rig.bus.topic, max_attempts=1)
    feed.send((b"x", b"no header"), (b"\0\x7f\0\0\0", None), (b"\0\x80\0\0\0", None))

    point_to(DOWN)
    for _ in range(3):
        with pytest.raises(CommandError, match="schema registry") as failure:
            call_command("exchange_consume", feed.subscription.name)
        assert failure.value.returncode == 1
    assert list(feed.messages().values_list("status", "attempts", "suspect")) == [("new", 0, False)] * 5
    assert Attempt.objects.count() == Claim.objects.count() == 0
    examine()
    assert failing() == {"setup", "registry"}
    page = admin_client.get(f"/admin/exchange/subscription/{feed.subscription.pk}/change/").text
    assert ("schema registry" in page, "It cannot start" in page) == (True, False)

    point_to(registry_url)
    get, in_transaction = ClusterRegistry.get, {}
    monkeypatch.setattr(
        ClusterRegistry,
        "get",
        lambda self, pk: (in_transaction.setdefault(pk, connection.in_atomic_block), get(self, pk))[1],
    )
    call_command("exchange_consume", feed.subscription.name, verbosity=0)
    assert (feed.statuses(), Tag.objects.get().name) == (["processed"] * 2 + ["dead"] * 3, "b")
    assert set(in_transaction.values()) == {False}
    examine()
    assert failing() == set()


@pytest.mark.once
@pytest.mark.postgres
def test_the_worker_resumes_by_itself(registered, make_typed, make_copy, worker, monkeypatch):
    rig = make_typed("avro", Tag, continuous=False)
    Tag.objects.create(pk=1, name="a")
    rig.export()
    Tag.objects.all().delete()
    feed = make_copy("avro", Tag, rig.bus.topic, max_attempts=1)

    def fail(self, schema_id):
        raise RegistryUnavailable("The schema registry is down.")

    with monkeypatch.context() as outage:
        outage.setattr(ClusterRegistry, "get", fail)
        serdes._reader.cache_clear()
        worker()
        wait_until(lambda: failing() == {"setup"})
    wait_until(lambda: feed.statuses() == ["processed"] and not failing())
    assert not Attempt.objects.exists()


@pytest.mark.once
def test_only_a_correction_can_do_without_a_schema(registered, make_copy):
    feed, untyped = make_copy("avro", Tag), serdes.AvroSerde().untyped
    key, value = untyped({"id": 1}), untyped({"id": 1, "name": "a"})
    feed.send((key, value))
    feed.consume()
    assert "no schema has the id -1" in feed.messages().get().text
    verify(feed.subscription, "test", repair=True)
    decisions.correct(feed.messages().get(), None, "test", key=key)
    feed.consume()
    assert (feed.statuses(), Tag.objects.count()) == (["dead"], 0)

    decisions.correct(feed.messages().get(), untyped({"id": 1, "name": "b"}), "test")
    feed.consume()
    Tag.objects.update(name="x")
    assert (verify(feed.subscription, "test", repair=True).status, Tag.objects.get().name) == ("repaired", "b")


@pytest.mark.parametrize("sends", ["state", "changes"])
def test_a_replica_of_our_own_messages(mirror, serde, sends):
    def define(table):
        fields = {"price": models.DecimalField(max_digits=6, decimal_places=0), "data": models.JSONField(null=True)}
        fields["цена"] = models.TextField(null=True)
        owner = table("owner", "id int PRIMARY KEY, price numeric(6, 0), data jsonb, цена text", **fields)
        table("part", "id int PRIMARY KEY, owner_id int", owner=pointer(owner, "parts"))
        item = table("item", "id int PRIMARY KEY, code numeric(6, 0)", code=fields["price"].clone())
        if sends == "changes":
            return [owner, item]
        return [(owner, {"children": ["parts"]}), (item, {"key_fields": ["code"]})]

    pair = mirror(define, key_serde=serde, value_serde=serde)
    pair.bus.sends = sends
    pair.bus.save()
    fill("owner", [(0, 1234, "null", ""), (1, 0, None, None), (2, 1, '"text"', "a")])
    fill("item", [(1, 1234), (2, 1234), (3, 0)])
    if sends == "state":
        fill("part", [(1, 0), (2, 0)])
    pair.sync()
    sql("DELETE FROM source_owner WHERE id = 1")
    sql("DELETE FROM source_item WHERE code = 1234")
    pair.sync()
    assert {message.key for message in pair.subscription.messages.all()} >= ({"0", "1"} if "json" in serde else set())


def test_a_tombstone_with_a_renamed_key_deletes(make_typed, make_copy, serde):
    rig = make_typed(serde, (Seat, {"rename": {"row": "ряд", "number": "место"}}))
    Seat.objects.create(row="A", number=1).delete()
    [tombstone] = run_export(rig.bus.name)
    Seat.objects.bulk_create(Seat(row="A", number=number) for number in range(3))
    name = make_copy(serde, Seat, rig.bus.topic).subscription.name
    assert deliver(name, tombstone).status == "processed"
    assert deliver(name, NULL, key={"number": 2, "row": "A"}).status == "processed"
    assert Seat.objects.get().number == 0


@dataclass
class Payment:
    amount: Decimal
    day: dt.date
    note: str | None


def test_a_handler_gets_its_dataclass(make_feed, make_queue, make_handler, serde):
    got = []

    class Payments(ImportHandler):
        value_type = Payment

        def handle(self, message):
            got.append((message.key, message.value))

    payment = Payment(Decimal("0.10"), dt.date(2020, 1, 2), None)
    options = {"handler": make_handler(Payments), "key_serde": serde, "value_serde": serde}
    name = make_feed(topic="payments", **options).subscription.name
    outcomes = [deliver(name, value, key=key).status for key, value in (("a", payment), ({"id": 0}, vars(payment)))]
    assert (outcomes, got) == (["processed"] * 2, [("a", payment), ({"id": 0}, payment)])
    assert deliver(name, {"amount": "x"}).status == deliver(name, b"\0junk").status == "dead"
    if serde == "connect-json":
        name = make_queue(**options).subscription.name
        enqueue(name, vars(payment), key="b")
        assert (run_import(name)[0].status, got[-1]) == ("processed", ("b", payment))


@pytest.mark.once
def test_another_producers_protobuf(registered, client_of_registry, make_copy):
    feed = make_copy("protobuf", Product)
    topic = feed.subscription.topic
    money = 'syntax = "proto3"; package other; message Money { int64 units = 1; }'
    text = f"""syntax = "proto3"; package other; import "{topic}.proto";
        message Key {{ int64 id = 1; }}
        message Shop {{ message Product {{ int64 id = 1; string name = 2; int64 price = 3; Money tax = 4; }} }}"""
    classes = message_factory.GetMessages(proto_files.compiled(text, ((f"{topic}.proto", money),)).file)

    def written(part, cls, **fields):
        serializer = ProtobufSerializer(cls, client_of_registry, {"subject.name.strategy.type": "TOPIC"})
        return serializer(cls(**fields), SerializationContext(topic, part))

    key = partial(written, "key", classes["other.Key"])
    value = partial(written, "value", message_factory.GetMessageClass(classes["other.Shop"].DESCRIPTOR.nested_types[0]))
    Product.objects.bulk_create(Product(pk=pk, name="old", price=5) for pk in (0, 1, 2))
    feed.send((key(), value()), (key(id=1), value(id=1, name="a", tax={"units": 1})), (key(id=2), None))
    feed.consume()
    assert feed.statuses() == ["processed"] * 3
    assert list(Product.objects.order_by("pk").values_list("pk", "name", "price")) == [(0, "", 0), (1, "a", 0)]


@pytest.mark.once
def test_debeziums_avro(registered, client_of_registry, make_copy, make_model):
    fields = {"price": models.DecimalField(max_digits=6, decimal_places=0, db_column="cost")}
    fields |= {"data": models.JSONField(), "body": models.TextField(), "seen": models.DateTimeField()}
    thing = make_model(
        "Thing", "id int PRIMARY KEY, cost numeric(6, 0), data jsonb, body text, seen timestamptz", **fields
    )
    feed = make_copy("avro", thing)

    def record(name, **types):
        return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in types.items()]}

    def written(schema, value):
        subject = f"{feed.subscription.topic}-{schema['name']}"
        pk = client_of_registry.register_schema(subject, Schema(json.dumps(schema), "AVRO"))
        fastavro.schemaless_writer(buffer := BytesIO(), schema, value)
        return b"\0" + pk.to_bytes(4) + buffer.getvalue()

    cost = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 0}
    row = record(
        "Value",
        id="int",
        cost=cost | {"connect.name": "org.apache.kafka.connect.data.Decimal"},
        data={"type": "string", "connect.name": "io.debezium.data.Json"},
        body="string",
        seen={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
    )
    source = record("Source", connector="string")
    envelope = record("Envelope", before=["null", row], after=["null", "Value"], source=source, op="string")

    def send(op, pk, **changed):
        after = {"id": pk, "cost": Decimal(1234), "data": '"a"', "body": "long", "seen": 5} | changed
        value = {"before": None, "after": None if op == "d" else after, "source": {"connector": "postgresql"}, "op": op}
        feed.send((written(record("Key", id="int"), {"id": pk}), written(envelope, value)))

    send("c", 1), send("c", 2), send("u", 1, body="__debezium_unavailable_value", seen=6), send("d", 2)
    feed.consume()
    assert feed.statuses() == ["processed"] * 4
    seen = dt.datetime(1970, 1, 1, 0, 0, 0, 6, dt.UTC)
    assert list(thing.objects.values_list("pk", "price", "data", "body", "seen")) == [(1, 1234, "a", "long", seen)]
