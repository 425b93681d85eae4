"""`--check` predicts what a run will meet, and the field numbers and keys that consumers know do not change."""

import base64
import re
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from django.db import models

from exchange.api import publish
from exchange.errors import SchemaRefused
from exchange.formats.schemas.proto_files import compiled
from exchange.formats.schemas.types import Kind, Type
from exchange.kafka.registry import serde_of
from exchange.models import Cluster, Event
from tests.change_log.test_values import redefine
from tests.schemas.conftest import decoded, record
from tests.schemas.test_registry import command, thing  # noqa: F401
from tests.security.web import Web
from tests.support.buses import sql

pytestmark = pytest.mark.once
NUMBER, TEXT = Type(Kind.INT32), Type(Kind.STRING)


def assert_refused(serde, kind, subject, cause):
    assert cause in serde.refusal(kind, subject)
    with pytest.raises(SchemaRefused, match=cause):
        serde.writer(kind, subject)


def test_a_transitive_level_minds_a_field_that_returns(registered, client_of_registry):
    avro, subject = serde_of("avro", registered), uuid4().hex
    avro.writer(record(id=NUMBER, size=NUMBER), subject)
    avro.writer(record(id=NUMBER), subject)
    client_of_registry.set_compatibility(subject, "FULL")
    assert not avro.refusal(record(id=NUMBER, size=TEXT), subject)
    client_of_registry.set_compatibility(subject, "FULL_TRANSITIVE")
    assert_refused(avro, record(id=NUMBER, size=TEXT), subject, '"size" was int and is now string')


def test_another_format_is_a_refusal_and_no_outage(registered):
    serde_of("avro", registered).writer(record(id=NUMBER), subject := uuid4().hex)
    assert_refused(serde_of("protobuf", registered), record(id=NUMBER), subject, "has the format AVRO")


def test_a_wider_integer_keeps_the_keys_and_a_new_key_is_noted(registered, make_typed, thing):  # noqa: F811
    rig = make_typed("avro", (thing, {"key_fields": ["size", "name"]}))
    sql("INSERT INTO thing VALUES (1, 'a', 1)")
    rig.export()
    redefine(thing, "size", ("size", models.BigIntegerField()))
    redefine(thing, "", ("unmigrated", models.TextField()))
    said = command("--check")
    assert 'the field "size" was int and is now long; the field "unmigrated" is new' in said
    assert "new key" not in said

    redefine(thing, "unmigrated", None)
    sql("UPDATE thing SET id = 2")
    rig.export()
    first, second = rig.records()
    assert first.key == second.key
    redefine(thing, "name", ("name", models.TextField(null=True)))
    assert "every object gets a new key" in command("--check")


def test_an_event_whose_schema_is_refused_holds_back_only_its_key(registered, make_bus, client_of_registry):
    rig = make_bus(value_serde="avro", on_error="set_aside")
    publish(rig.bus.name, {"size": 1}, key="a")
    rig.export()
    client_of_registry.set_compatibility(f"{rig.bus.topic}-value", "BACKWARD")
    for key, size in (("b", "large"), ("b", 2), ("c", "small"), ("d", 3)):
        publish(rig.bus.name, {"size": size}, key=key)
    rig.export()
    assert decoded(rig) == [("a", {"size": 1}), ("d", {"size": 3})]
    assert list(Event.objects.order_by("pk").values_list("attempts", flat=True)) == [1, 0, 1]
    assert all('"size" was long' in one.text for one in rig.bus.messages.filter(status="export_failed"))


def as_descriptor(text):
    return base64.b64encode(compiled(text).file[-1].SerializeToString()).decode()


def with_entries(text):
    entry = "message NotesEntry { option map_entry = true; string key = 1; string value = 2; }"
    return text.replace("map<string, string>", f"{entry} repeated .kafkabus.shop.Thing.Value.NotesEntry")


@pytest.mark.parametrize("stored", [as_descriptor, with_entries])
def test_numbers_outlive_many_versions_and_a_soft_delete(stored):
    """Imitates Confluent's registry which, unlike Apicurio, has soft deletes and rewrites stored schemas."""
    texts, deleted, notes = [], set(), Type(Kind.MAP)

    def answer(request):
        path, query = urlsplit(request.path)[2:4]
        numbers = [n for n in range(1, len(texts) + 1) if n not in deleted or "deleted=true" in query.lower()]
        if path.endswith("/versions"):
            return 200, numbers
        number = int(path.rpartition("/")[2])
        found = {"schema": stored(texts[number - 1]), "schemaType": "PROTOBUF"}
        return 200, found | {"subject": "s", "version": number, "id": number}

    with Web(answer) as web:
        protobuf = serde_of("protobuf", Cluster(registry_url=web.url))
        for n in range(22):
            texts.append(protobuf.format.text(record(notes=notes, **{f"f{n}": TEXT}), texts[-1] if texts else None))
        deleted.add(22)
        text = protobuf.schema(record(notes=notes, new=TEXT, f0=TEXT), "s")
        assert protobuf.schema(record(notes=notes, f20=TEXT), "s").startswith("syntax")
        assert protobuf.deserialize(b"\0\0\0\0\1\0\x0a\6\x0a\1a\x12\1b") == {"notes": {"a": "b"}, "f0": None}
    numbers = {name: int(number) for name, number in re.findall(r"(\w+) = (\d+) ", text)}
    assert numbers == {"notes": 1, **{f"f{n}": n + 2 for n in range(22)}, "new": 24}
