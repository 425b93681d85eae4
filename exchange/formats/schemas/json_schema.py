"""JSON Schema. The message is the wire form's JSON, as with the `json` serde."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from exchange.formats import jsontext
from exchange.formats.schemas.converting import Converter
from exchange.formats.schemas.format import SchemaFormat, child
from exchange.formats.schemas.registry import Registry, Schema
from exchange.formats.schemas.types import Kind, Type
from exchange.formats.serdes import Json

_TYPES = {
    Kind.BOOLEAN: ["boolean"],
    **{kind: ["integer"] for kind in (Kind.INT16, Kind.INT32, Kind.INT64)},
    Kind.FLOAT: ["number", "string"],  # JSON has no number for NaN.
    Kind.ARRAY: ["array"],
    Kind.MAP: ["object"],
    Kind.RECORD: ["object"],
}
_FORMATS = {Kind.DATE: "date", Kind.TIMESTAMP: "date-time", Kind.UUID: "uuid"}


class JsonSchema(SchemaFormat):
    """A registry lets a closed object gain a property but not lose one, so a dropped field stays, as deprecated."""

    kind = "JSON"
    is_json = True

    def text(self, kind: Type, previous: str | None) -> str:
        schema = _schema(kind, json.loads(previous or "{}"), is_null=False)
        return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, separators=(",", ":"))

    def describe(self, text: str) -> dict[str, str]:
        return dict(sorted(_described(json.loads(text), "")))

    def writer(self, kind: Type, text: str, *, checks: bool) -> Callable[[Any], bytes]:
        convert = Converter(checks=checks).of(kind) or (lambda value: value)
        return lambda value: jsontext.dumps(convert(value))

    def reader(self, schema: Schema, registry: Registry) -> Callable[[bytes], Any]:
        return Json().deserialize

    def imitator(self, schema: Schema, registry: Registry, sample: bytes) -> Callable[[Any], bytes]:
        return jsontext.dumps


def _schema(kind: Type, previous: Any, *, is_null: bool) -> dict[str, Any]:
    if kind.kind == Kind.JSON:
        return {}
    previous = previous if isinstance(previous, dict) else {}
    types = [*_TYPES.get(kind.kind, ["string"]), *(["null"] if is_null else [])]
    schema: dict[str, Any] = {"type": types if types[1:] else types[0]}
    if kind.kind in _FORMATS:
        schema["format"] = _FORMATS[kind.kind]
    elif kind.kind == Kind.ARRAY:
        schema["items"] = _schema(kind.items, previous.get("items"), is_null=kind.items.null)
    elif kind.kind == Kind.RECORD:
        earlier = {name: one for name, one in previous.get("properties", {}).items() if isinstance(one, dict)}
        own = {name: _schema(one, earlier.get(name), is_null=one.null or not kind.is_key) for name, one in kind.fields}
        dropped = {name: one | {"deprecated": True} for name, one in earlier.items() if name not in own}
        schema |= {"title": kind.name, "properties": own | dropped, "additionalProperties": False}
        schema |= {"required": list(own)} if kind.is_key else {}
    elif "string" in types and kind.kind not in (Kind.STRING, Kind.FLOAT):
        schema["description"] = kind.kind.value
    return schema


def _described(schema: Any, path: str, words: str = "") -> Iterator[tuple[str, str]]:
    schema = schema if isinstance(schema, dict) else {}
    types = schema.get("type", "any")
    words += " or ".join(sorted(types)) if isinstance(types, list) else types
    notes = [schema.get("format"), schema.get("description"), "dropped" if schema.get("deprecated") else None]
    words += "".join(f" ({note})" for note in notes if note)
    if "items" in schema:
        yield from _described(schema["items"], path, f"{words} of ")
        return
    yield path, words
    for name, one in schema.get("properties", {}).items():
        yield from _described(one, child(path, name), "required " if name in schema.get("required", ()) else "")
