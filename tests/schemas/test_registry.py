"""Schemas in a real registry: as other clients read them, as they evolve, and when it refuses or fails."""

import io
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jsonschema
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import models

from exchange.api import publish
from exchange.formats.schemas import serdes
from exchange.models import Cluster, Event, RetryRow
from tests.change_log.test_values import redefine
from tests.sample.models import Category, Product, Tag
from tests.schemas.conftest import WITH_REGISTRY, decoded
from tests.security.web import Web
from tests.support.buses import sql

pytestmark = pytest.mark.once
JSON = {"Content-Type": "application/json"}
each_format = pytest.mark.parametrize("serde", WITH_REGISTRY)


@pytest.fixture
def client(registry_url):
    with SchemaRegistryClient({"url": registry_url}) as client:
        yield client


@pytest.fixture
def thing(make_model):
    fields = {"name": models.TextField(), "size": models.IntegerField()}
    return make_model("Thing", "id int PRIMARY KEY, name text, size int, colour text, weight int", **fields)


def command(*arguments):
    call_command("exchange_schemas", *arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


@each_format
@pytest.mark.parametrize("sends", ["state", "changes"])
def test_the_round_trip(registered, make_typed, client, serde, sends):
    source = (Product, {"related": ["category"] if sends == "state" else [], "rename": {"price": "цена"}})
    rig = make_typed(serde, source, sends=sends)
    Product.objects.create(pk=1, name="Tea", price="9.50", category=Category.objects.create(pk=2))
    rig.export()
    [(key, value)] = decoded(rig)
    assert (key, value.get("after", value)["цена"]) == ({"id": 1}, "9.50")

    [record] = rig.records()
    schema = client.get_latest_version(f"{rig.bus.topic}-value")
    assert record.value[:5] == b"\0" + schema.schema_id.to_bytes(4)
    assert client.get_versions(f"{rig.bus.topic}-key") == [1]
    if serde == "avro":
        theirs = AvroDeserializer(client, conf={"subject.name.strategy.type": "TOPIC"})
        read = theirs(record.value, SerializationContext(rig.bus.topic, MessageField.VALUE))
        assert read.get("after", read)["_u0446_u0435_u043d_u0430"] == Decimal("9.50")
    elif serde == "json-schema":
        jsonschema.validate(json.loads(record.value[5:]), json.loads(schema.schema.schema_str))


@each_format
def test_fields_come_and_go(registered, make_typed, client, thing, serde):
    rig = make_typed(serde, thing)
    subject = f"{rig.bus.topic}-value"

    def send():
        assert command(rig.bus.name, "--check").count("accepted") == 2
        sql("DELETE FROM thing")
        sql("INSERT INTO thing VALUES (1, 'a', 0, 'red', 5)")
        rig.export()
        return decoded(rig)[-1][1]

    assert send() == {"id": 1, "name": "a", "size": 0}
    redefine(thing, "", ("colour", models.TextField()))
    assert send() == {"id": 1, "name": "a", "size": 0, "colour": "red"}
    redefine(thing, "colour", None)
    serdes._writer.cache_clear()  # Forget the cached schema, as if this were a process of the previous deploy.
    assert send() == {"id": 1, "name": "a", "size": 0}
    assert client.get_versions(subject) == [1, 2]

    redefine(thing, "name", None)
    assert send() == {"id": 1, "size": 0}
    redefine(thing, "", ("weight", models.IntegerField()))
    redefine(thing, "", ("name", models.TextField()))
    assert send() == {"id": 1, "name": "a", "size": 0, "weight": 5}
    if serde == "protobuf":
        numbers = dict(re.findall(r"(\w+) = (\d+) ", client.get_version(subject, 4).schema.schema_str))
        assert numbers == {"id": "1", "name": "2", "size": "3", "colour": "4", "weight": "5"}
    assert decoded(rig)[0][1] == {"id": 1, "name": "a", "size": 0}


@each_format
def test_a_breaking_change_is_caught_and_nothing_is_lost(registered, make_typed, client, thing, serde):
    rig = make_typed(serde, thing, on_error="set_aside")
    sql("INSERT INTO thing VALUES (1, 'a', 1)")
    rig.export()
    redefine(thing, "size", ("size", models.TextField()))
    cause = f'subject "{rig.bus.topic}-value": the field "size" was .*int.* and is now .*string'
    with pytest.raises(CommandError, match=cause) as refused:
        command("--check")
    assert refused.value.returncode == 1
    assert '"size"' in command(rig.bus.name)

    sql("UPDATE thing SET size = 2")
    assert re.search(cause, rig.export(expect="failed").error)
    assert (rig.waiting(), RetryRow.objects.count(), client.get_versions(f"{rig.bus.topic}-value")) == (1, 0, [1])
    rig.bus.sources.update(rename={"size": "size_text"})
    rig.export()
    assert decoded(rig)[-1][1] == {"id": 1, "name": "a", "size_text": "2"}


@pytest.mark.parametrize("sends", ["state", "changes"])
def test_an_outage_costs_no_attempts(registered, make_typed, registry_url, sends):
    rig = make_typed("avro", Tag, sends=sends, on_error="set_aside", max_attempts=1, subject_strategy="topic_record")
    Cluster.objects.update(registry_url="http://127.0.0.1:1")
    Tag.objects.create()
    publish(rig.bus.name, {"a": 1})
    assert "schema registry" in rig.export(expect="failed").error
    with pytest.raises(CommandError) as unanswered:
        command("--check")
    assert unanswered.value.returncode == 2

    Cluster.objects.update(registry_url=registry_url)
    assert rig.export().exported == 2
    assert not Event.objects.exists()


@pytest.mark.postgres
@each_format
@pytest.mark.parametrize("sends", ["state", "changes"])
def test_a_short_run_writes_the_registered_schema(registered, make_typed, make_series, serde, sends):
    rig = make_typed(serde, Category, sends=sends)
    Category.objects.create(pk=1, name="first")
    series = make_series(rig)
    Category.objects.create(pk=2, name="second")
    assert series.kind_of_run() == "short"
    rows = [value.get("after", value) for _, value in decoded(rig)]
    assert rows == [{"id": 1, "name": "first"}, {"id": 2, "name": "second"}]


def test_a_collision_in_the_registry_is_no_incompatibility(registered, make_typed, registry_url):
    collisions = [(409, {"error_code": 409, "message": "An artifact with ID 'a' in group 'null' already exists."})]

    def answer(request):
        if request.body and collisions:
            return collisions.pop()
        passed_on = Request(registry_url + request.path, request.body.encode() or None, JSON)
        try:
            with urlopen(passed_on) as response:
                return response.status, response.read()
        except HTTPError as error:
            return error.code, error.read()

    rig = make_typed("avro", Tag)
    Tag.objects.create()
    with Web(answer) as proxy:
        Cluster.objects.update(registry_url=proxy.url)
        assert (rig.export().exported, collisions) == (1, [])


def test_concurrent_registrations_all_succeed(client, topic):
    def register(number):
        schema = {"type": "record", "name": f"Record{number}", "fields": []}
        return client.register_schema(f"{topic}-{number}", Schema(json.dumps(schema), "AVRO"))

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(register, range(200)))) == 200


def test_a_missing_registry_or_library_is_named(make_typed, monkeypatch):
    bus = make_typed("avro", Tag).bus
    with pytest.raises(ValidationError, match="needs a cluster with a schema registry"):
        bus.clean()
    serdes._format.cache_clear()
    monkeypatch.delitem(sys.modules, "exchange.formats.schemas.avro")
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(ValidationError, match=r'pip install "kafkabus\[avro\]"'):
        bus.clean()
