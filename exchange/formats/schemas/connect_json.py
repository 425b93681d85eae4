"""Kafka Connect's JSON, in which each message has its `schema` beside its `payload`."""

from collections.abc import Callable
from typing import Any

import orjson
from django.utils.translation import gettext_noop

from exchange.formats import connect
from exchange.formats.schemas import converting
from exchange.formats.schemas.converting import Convert, Converter
from exchange.formats.schemas.types import Kind, Type

#: Kafka Connect's type for each scalar, and the name of its logical type.
SCALARS = {
    Kind.BOOLEAN: ("boolean", ""),
    Kind.INT16: ("int16", ""),
    Kind.INT32: ("int32", ""),
    Kind.INT64: ("int64", ""),
    Kind.FLOAT: ("double", ""),
    Kind.STRING: ("string", ""),
    Kind.BYTES: ("bytes", ""),
    Kind.DECIMAL: ("bytes", connect.DECIMAL),
    Kind.VARIABLE_DECIMAL: ("struct", connect.VARIABLE_DECIMAL),
    Kind.DATE: ("int32", connect.DATE),
    Kind.TIME: ("int64", connect.MICRO_TIME),
    Kind.ZONED_TIME: ("string", connect.ZONED_TIME),
    Kind.TIMESTAMP: ("string", connect.ZONED_TIMESTAMP),
    Kind.LOCAL_TIMESTAMP: ("int64", connect.MICRO_TIMESTAMP),
    Kind.DURATION: ("int64", connect.MICRO_DURATION),
    Kind.UUID: ("string", connect.UUID),
    Kind.JSON: ("string", connect.JSON),
}
#: For the logical types that are alike in JSON and in Avro.
LOGICAL: dict[Kind, Convert] = {
    Kind.DATE: converting.days,
    Kind.TIME: converting.time_of_day,
    Kind.LOCAL_TIMESTAMP: converting.since_epoch,
    Kind.DURATION: converting.microseconds,
    Kind.JSON: converting.json_text,
    Kind.MAP: converting.text_map,
}


class _ToConnect(Converter):
    def scalar(self, kind: Type) -> Convert | None:
        if kind.kind == Kind.DECIMAL:
            digits = converting.unscaled(kind.scale)
            return lambda text: converting.to_base64(digits(text))
        return _variable_decimal if kind.kind == Kind.VARIABLE_DECIMAL else LOGICAL.get(kind.kind)


def schema(kind: Type, *, optional: bool = False) -> connect.Schema:
    """No field has a default: Kafka Connect would put that in place of a null."""
    result: connect.Schema
    if kind.kind == Kind.RECORD:
        fields = [schema(one, optional=one.null or not kind.is_key) | {"field": name} for name, one in kind.fields]
        result = {"type": "struct", "name": kind.name, "fields": fields}
    elif kind.kind == Kind.ARRAY:
        result = {"type": "array", "items": schema(kind.items, optional=kind.items.null)}
    elif kind.kind == Kind.MAP:
        result = {"type": "map", "keys": schema(Type(Kind.STRING)), "values": schema(Type(Kind.STRING))}
    else:
        base, name = SCALARS[kind.kind]
        result = {"type": base, "name": name, "version": 1} if name else {"type": base}
    if kind.kind == Kind.DECIMAL:
        result["parameters"] = decimal_parameters(kind)
    if kind.kind == Kind.VARIABLE_DECIMAL:
        parts = {"scale": Kind.INT32, "value": Kind.BYTES}
        result["fields"] = [schema(Type(one)) | {"field": name} for name, one in parts.items()]
    return result | {"optional": optional}


def decimal_parameters(kind: Type) -> dict[str, str]:
    return {"scale": str(kind.scale), "connect.decimal.precision": str(kind.precision)}


def writer(kind: Type, *, checks: bool) -> Callable[[Any], bytes]:
    start = b'{"schema":%b,"payload":' % orjson.dumps(schema(kind))
    convert = _ToConnect(checks=checks).of(kind) or (lambda value: value)
    return lambda value: b"%b%b}" % (start, orjson.dumps(convert(value)))


def read(wrapper: Any) -> Any:
    if not connect.is_wrapper(wrapper):
        raise ValueError(gettext_noop('it has no "schema" and "payload". For plain JSON, pick the serde "json"'))
    return connect.read(wrapper["schema"], wrapper["payload"], parses_json=True)


def _variable_decimal(text: str) -> dict[str, Any]:
    scale, digits = converting.variable_decimal(text)
    return {"scale": scale, "value": converting.to_base64(digits)}
