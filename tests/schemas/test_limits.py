"""Bad bytes can neither crash nor stall the process that reads them."""

import json
from io import BytesIO

import fastavro
import pytest

from exchange.formats.schemas.registry import MemoryRegistry, Schema
from exchange.formats.schemas.serdes import AvroSerde, ProtobufSerde

ENDLESS = b"\xfe\xff\xff\xff\xff\x0f\0"


def record(name, **types):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in types.items()]}


def read(schema, data):
    registry = MemoryRegistry()
    number = registry.register("subject", Schema("AVRO", json.dumps(schema)))
    return AvroSerde(registry).deserialize(b"\0" + number.to_bytes(4) + data)


@pytest.mark.parametrize(
    ("schema", "data", "cause"),
    [
        (record("a.Node", next=["null", "Node"]), b"\2" * 500_000, "levels deep"),
        (record("Node", all={"type": "map", "values": "Node"}), b"\2\0" * 500_000, "levels deep"),
        ({"type": "array", "items": "null"}, ENDLESS, "take no bytes"),
        (record("Both", one=record("Empty"), all={"type": "array", "items": "Empty"}), ENDLESS, "take no bytes"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 5}, b"\x80\x80\x10" + b"\1" * 2**17, "digits"),
    ],
    ids=["union", "map", "nulls", "records", "decimal"],
)
def test_beyond_the_limits(schema, data, cause):
    with pytest.raises(ValueError, match=cause):
        read(schema, data)


def test_a_tree_within_them():
    scalars = {"boolean": True, "int": -1, "long": 2**40, "float": 0.5, "double": 0.1, "string": "é", "null": None}
    others = {
        "size": {"type": "enum", "name": "Size", "symbols": ["S", "L"]},
        "counts": {"type": "map", "values": {"type": "array", "items": "null"}},
        "children": {"type": "array", "items": "Node"},
    }
    schema = record("Node", **{name: name for name in scalars}, **others)
    leaf = scalars | {"size": "L", "counts": {"a": [None, None]}, "children": []}
    fastavro.schemaless_writer(buffer := BytesIO(), schema, tree := leaf | {"children": [leaf, leaf]})
    assert read(schema, buffer.getvalue()) == tree


@pytest.mark.parametrize("place", [b"\1", b"\2\1"])
def test_a_negative_place_names_no_protobuf_message(place):
    registry = MemoryRegistry()
    registry.register("subject", Schema("PROTOBUF", 'syntax = "proto3"; message Row { int32 id = 1; }'))
    with pytest.raises(ValueError, match="which of the schema's messages"):
        ProtobufSerde(registry).deserialize(b"\0\0\0\0\1" + place)
