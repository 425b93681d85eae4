"""Avro, with the properties by which Kafka Connect's converters know a logical type."""

import base64
import datetime as dt
import json
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from typing import Any

import fastavro
from django.utils.translation import gettext_noop

from exchange.formats import connect, jsontext
from exchange.formats.schemas import avro_limits, avro_rows, connect_json, converting
from exchange.formats.schemas.converting import Convert, Converter
from exchange.formats.schemas.format import SchemaFormat, child, referenced
from exchange.formats.schemas.registry import Registry, Schema
from exchange.formats.schemas.types import Kind, Type, is_ours, legal, original
from exchange.formats.temporal import LocalDateTime

_PRIMITIVES = {"int16": "int", "int32": "int", "int64": "long"}
_LOGICAL_TYPES = {Kind.DECIMAL: "decimal", Kind.DATE: "date", Kind.TIME: "time-micros", Kind.UUID: "uuid"}
_CONNECT_NAME = "connect.name"


class Avro(SchemaFormat):
    kind = "AVRO"

    def text(self, kind: Type, previous: str | None) -> str:
        return json.dumps(_schema(kind, set()), separators=(",", ":"))

    def describe(self, text: str) -> dict[str, str]:
        named: dict[str, Any] = {}
        return dict(_described(fastavro.parse_schema(json.loads(text), named), named, "", ()))

    def writer(self, kind: Type, text: str, *, checks: bool) -> Callable[[Any], bytes]:
        schema, write = fastavro.parse_schema(_as_stored(json.loads(text))), fastavro.schemaless_writer
        converter = _ToAvro(checks=checks)
        if not checks and (write_row := avro_rows.writer(json.loads(text), kind, converter)):
            return write_row
        convert = converter.of(kind) or (lambda value: value)

        def written(value: Any) -> bytes:
            write(buffer := BytesIO(), schema, convert(value))
            return buffer.getvalue()

        return written

    def reader(self, schema: Schema, registry: Registry) -> Callable[[bytes], Any]:
        parsed, named = _parsed(schema, registry)
        check = avro_limits.checker(parsed, named)

        def read(data: bytes) -> Any:
            check(data)
            value = fastavro.schemaless_reader(buffer := BytesIO(data), parsed, None)
            if buffer.read(1):
                raise ValueError(gettext_noop("there are more bytes than its schema has fields for"))
            return _wire_form(parsed, named, value)

        return read

    def imitator(self, schema: Schema, registry: Registry, sample: bytes) -> Callable[[Any], bytes]:
        parsed, _named = _parsed(schema, registry)

        def written(value: Any) -> bytes:
            if isinstance(value, dict):
                value = value | {legal(name): one for name, one in value.items()}
            fastavro.schemaless_writer(buffer := BytesIO(), parsed, value)
            return buffer.getvalue()

        return written


def _parsed(schema: Schema, registry: Registry) -> tuple[Any, dict[str, Any]]:
    named: dict[str, Any] = {}
    for _name, other in referenced(schema, registry):
        fastavro.parse_schema(_as_stored(json.loads(other.text)), named)
    return fastavro.parse_schema(_as_stored(json.loads(schema.text)), named), named


class _ToAvro(Converter):
    def scalar(self, kind: Type) -> Convert | None:
        if kind.kind == Kind.DECIMAL:
            return converting.unscaled(kind.scale)
        if kind.kind == Kind.VARIABLE_DECIMAL:
            return lambda text: dict(zip(("scale", "value"), converting.variable_decimal(text), strict=True))
        own: dict[Kind, Convert] = {Kind.BYTES: base64.b64decode, Kind.FLOAT: float}
        return own.get(kind.kind) or connect_json.LOGICAL.get(kind.kind)

    def names(self, record: Type) -> Mapping[str, str]:
        return {name: legal(name) for name, _ in record.fields if legal(name) != name}


def _schema(kind: Type, defined: set[str]) -> Any:
    if kind.kind == Kind.ARRAY:
        items = _schema(kind.items, defined)
        return {"type": "array", "items": ["null", items] if kind.items.null else items}
    if kind.kind == Kind.MAP:
        return {"type": "map", "values": "string"}
    if kind.kind == Kind.VARIABLE_DECIMAL:
        parts = (("scale", Type(Kind.INT32, null=False)), ("value", Type(Kind.BYTES, null=False)))
        kind = Type(Kind.RECORD, name=connect.VARIABLE_DECIMAL, fields=parts, is_key=True)
    if kind.kind != Kind.RECORD:
        return _scalar(kind)
    if kind.name in defined:
        return kind.name
    defined.add(kind.name)
    namespace, _, name = kind.name.rpartition(".")
    fields = [
        {"name": legal(field), "type": ["null", _schema(one, defined)], "default": None}
        if one.null or not kind.is_key
        else {"name": legal(field), "type": _schema(one, defined)}
        for field, one in kind.fields
    ]
    return {"type": "record", "name": name, "namespace": namespace, "fields": fields, _CONNECT_NAME: kind.name}


def _scalar(kind: Type) -> Any:
    base, name = connect_json.SCALARS[kind.kind]
    result: dict[str, Any] = {"type": _PRIMITIVES.get(base, base)}
    if kind.kind == Kind.INT16:
        result["connect.type"] = base
    if name:
        # The converters take Avro's date for Kafka Connect's own, and refuse another name for it.
        result |= {_CONNECT_NAME: connect.CONNECT_DATE if kind.kind == Kind.DATE else name, "connect.version": 1}
    if kind.kind in _LOGICAL_TYPES:
        result["logicalType"] = _LOGICAL_TYPES[kind.kind]
    if kind.kind == Kind.DECIMAL:
        result |= {"precision": kind.precision, "scale": kind.scale}
        result["connect.parameters"] = connect_json.decimal_parameters(kind)
    return result if len(result) > 1 else result["type"]


def _as_stored(schema: Any) -> Any:
    """The schema without the logical types that we convert ourselves. Python's types cannot hold all their values."""
    if isinstance(schema, list):
        return list(map(_as_stored, schema))
    if not isinstance(schema, dict):
        return schema
    is_named = isinstance(schema.get(_CONNECT_NAME), str) and connect.is_logical(schema[_CONNECT_NAME])
    is_dropped = is_named or schema.get("logicalType") == "uuid"
    return {name: _as_stored(one) for name, one in schema.items() if not (name == "logicalType" and is_dropped)}


def _resolved(schema: Any, named: dict[str, Any]) -> Any:
    """The schema behind a name, or behind a union of one type with null."""
    if isinstance(schema, list) and len(others := [one for one in schema if one != "null"]) == 1:
        schema = others[0]
    return named.get(schema, schema) if isinstance(schema, str) else schema


def _wire_form(schema: Any, named: dict[str, Any], value: Any) -> Any:
    schema = _resolved(schema, named)
    if isinstance(value, dt.datetime) and not value.tzinfo:
        value = LocalDateTime.combine(value.date(), value.time())
    if value is None or not isinstance(schema, dict):
        return jsontext.plain(value)
    if connect.is_logical(name := schema.get(_CONNECT_NAME)):
        parameters = {"scale": schema.get("scale", 0), **schema.get("connect.parameters", {})}
        logical = {"type": "", "name": name, "parameters": parameters}
        return connect.read(logical, jsontext.plain(value), parses_json=True)
    match schema["type"]:
        case "record":
            name_of = original if is_ours(schema["name"]) else str
            return {name_of(f["name"]): _wire_form(f["type"], named, value[f["name"]]) for f in schema["fields"]}
        case "array":
            return [_wire_form(schema["items"], named, item) for item in value]
        case "map":
            return {key: _wire_form(schema["values"], named, item) for key, item in value.items()}
    return jsontext.plain(value)


def _described(schema: Any, named: dict[str, Any], path: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    words = "" if isinstance(schema, list) or not path else "required "
    schema = _resolved(schema, named)
    while isinstance(schema, dict) and schema["type"] == "array":
        words += "array of nullable " if isinstance(schema["items"], list) else "array of "
        schema = _resolved(schema["items"], named)
    if not isinstance(schema, dict):
        yield path, f"{words}{schema}"
    elif schema["type"] != "record":
        logical = schema.get("logicalType") or str(schema.get(_CONNECT_NAME, "")).rpartition(".")[2]
        digits = f"({schema['precision']}, {schema.get('scale', 0)})" if "precision" in schema else ""
        yield path, f"{words}{logical or schema.get('connect.type') or schema['type']}{digits}"
    else:
        yield path, f"{words}record {schema['name']}"
        for field in schema["fields"] if schema["name"] not in above else ():
            yield from _described(field["type"], named, child(path, original(field["name"])), (*above, schema["name"]))
