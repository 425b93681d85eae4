"""Names that collide: in a format, among an event's records, or with those that a project had before."""

import importlib.util
from dataclasses import make_dataclass
from uuid import uuid4

import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from django.core.exceptions import ImproperlyConfigured
from grpc_tools import protoc

from exchange import handlers
from exchange.api import ExchangeError, publish
from exchange.formats import jsontext, serdes
from exchange.formats.schemas.registry import MemoryRegistry
from exchange.formats.schemas.serdes import AvroSerde, ProtobufSerde
from exchange.formats.schemas.types import Kind, Type
from exchange.kafka.registry import serde_of
from exchange.testing import run_export
from tests.sample.models import Tag
from tests.schemas.conftest import record

NUMBER = Type(Kind.INT32)


@pytest.mark.parametrize(
    "names",
    [
        ["a_b", "aB", "a__b", "a_b_", "aB_2"],
        ["class", "message", "optional", "Value", "google", "DESCRIPTOR", "HasField", "SerializeToString"],
        ["ц", "_u0446", "[x]", "@a", "a"],
        ["@value"],
        ["@json"],
        [],
    ],
)
@pytest.mark.parametrize("cls", [AvroSerde, ProtobufSerde])
def test_any_name_of_a_field_comes_back(cls, names):
    serde, value = cls(MemoryRegistry()), {name: n for n, name in enumerate(names)}
    assert serde.deserialize(serde.writer(record(**dict.fromkeys(names, NUMBER)), "s").write(value)) == value


@pytest.mark.once
@pytest.mark.parametrize("name", ["kafkabus.public.google.Value", "kafkabus.Json"])
def test_generated_classes_read_our_protobuf(registered, tmp_path, name):
    fields = (("a_b", NUMBER), ("aB", NUMBER), ("at", Type(Kind.TIMESTAMP)), ("extra", Type(Kind.JSON)))
    kind, serde, topic = Type(Kind.RECORD, name=name, fields=fields), serde_of("protobuf", registered), uuid4().hex
    data = serde.writer(kind, topic).write({"a_b": 0, "aB": 2, "at": "1970-01-01T00:00:01.000002Z", "extra": [1]})
    text = serde.schema(kind, topic)
    assert ('java_package = "kafkabus.public_.google"' in text) == ("public" in name)

    (tmp_path / f"t{topic}.proto").write_text(text)
    standard = f"-I{protoc._get_resource_file_name('grpc_tools', '_proto')}"
    assert not protoc.main(["protoc", f"-I{tmp_path}", standard, f"--python_out={tmp_path}", f"t{topic}.proto"])
    spec = importlib.util.spec_from_file_location("generated", tmp_path / f"t{topic}_pb2.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    root = getattr(module, next(iter(module.DESCRIPTOR.message_types_by_name)))
    read = ProtobufDeserializer(root)(data, SerializationContext(topic, MessageField.VALUE))
    assert (read.HasField("a_b"), read.aB_2, read.at.nanos, read.extra.json) == (True, 2, 2000, "[1]")


def test_an_event_loses_nothing_to_its_inferred_type(make_typed, serde):
    one, other = make_dataclass("Item", [("a", int)]), make_dataclass("Item", [("b", str)])
    events = [
        make_dataclass("Both", [("one", one), ("other", other)])(one(1), other("x")),
        {"a": {"b": {"x": 1}}, "a_b": {"y": 2}},
        {"rows": [{"tags": [1]}, {"tags": []}], "lists": [[], [1]], "mixed": ["a", 1], "floats": [1, 2.5]},
    ]
    rig = make_typed(serde, subject_strategy="record")
    for n, event in enumerate(events):
        publish(rig.bus.name, event, type=f"type{n}")
    publish(rig.bus.name, {"rows": [{"in": {"x": 1}}, {"in": {"y": 2}}]}, key={"a": 1, "b": 2})
    publish(rig.bus.name, {}, key={"b": 2, "a": 1}, type="empty")
    with pytest.raises(ExchangeError, match="a field needs a name"):
        publish(rig.bus.name, {"": 1})
    *sent, nested, empty = run_export(rig.bus.name)
    assert [message.value for message in sent] == jsontext.plain(events)
    assert [row["in"] for row in nested.value["rows"]] == [{"x": 1, "y": None}, {"x": None, "y": 2}]
    assert (empty.raw_key, empty.value) == (nested.raw_key, {})


def test_a_project_keeps_the_names_that_it_had(make_bus, monkeypatch):
    for registry in (serdes.registry, handlers.registry):
        monkeypatch.setattr(registry, "classes", dict(registry.classes))

    @serdes.serde("avro")
    class Own(serdes.Json):
        pass

    @handlers.handler("export-requests")
    class Requests(handlers.ExportHandler):
        value_schema = "tag.avsc"

    serdes.serde("avro")(AvroSerde)  # As if the project's module were imported first.
    rig = make_bus(Tag, value_serde="avro", handler="export-requests")
    rig.bus.clean()
    Tag.objects.create(pk=1)
    assert [message.value["id"] for message in run_export(rig.bus.name)] == [1]
    with pytest.raises(ImproperlyConfigured, match="belongs to"):
        serdes.serde("avro")(type("Second", (Own,), {"__module__": __name__}))

    rig.set(value_serde="connect-json")
    Tag.objects.create(pk=2)
    with pytest.raises(ExchangeError, match="value_schema has to be a method"):
        run_export(rig.bus.name)
