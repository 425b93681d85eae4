"""JSON that loses nothing: no rounded number, no NaN turned into null, no dropped microsecond."""

import base64
import dataclasses
import datetime as dt
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import orjson
from django.utils import timezone
from django.utils.duration import duration_iso_string
from django.utils.functional import Promise


class Number(Decimal):
    """A JSON number that a float cannot hold. Unlike a Decimal, it is written back as a number."""


_INT64 = range(-(2**63), 2**63)
# The commonest types, found without a walk through the cases.
_AS_THEY_ARE = {type(None), str, bool, Number}
_TEXTS = {Decimal, dt.datetime, dt.date, UUID}


def dumps(value: Any) -> bytes:
    return orjson.dumps(plain(value), default=lambda number: orjson.Fragment(str(number)))


def loads(text: str | bytes) -> Any:
    return _DECODER.decode(text if isinstance(text, str) else text.decode("utf-8-sig"))


def plain(value: Any) -> Any:
    """The value in JSON's own types. Raises TypeError for what has no place in a message."""
    kind = type(value)
    if kind in _AS_THEY_ARE or (kind is int and value in _INT64):
        return value
    if kind in _TEXTS:
        return _text(value)
    match value:
        case Enum():
            return plain(value.value)
        case int():
            return int(value) if int(value) in _INT64 else Number(value)
        case float():
            return float(value) if math.isfinite(value) else str(Decimal(value))
        case Mapping():
            return {name if type(name) is str else _name(name): plain(item) for name, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return _text(value)


def _text(value: Any) -> str:
    match value:
        case str() | UUID() | Promise():
            return str(value)
        case Decimal():
            return format(value, "f")
        case dt.datetime():
            return _rfc3339(value)
        case dt.date():
            return value.isoformat()
        case dt.time():
            return value.isoformat(timespec="microseconds")
        case dt.timedelta():
            return duration_iso_string(value)
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def _name(name: Any) -> str:
    text = plain(name)
    return text if isinstance(text, str) else dumps(text).decode()


def _rfc3339(moment: dt.datetime) -> str:
    if timezone.is_naive(moment):
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
    return moment.astimezone(dt.UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _exact(text: str) -> float | Number:
    number = float(text)
    return number if Decimal(repr(number)) == Decimal(text) else Number(text)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_float=_exact, parse_constant=_refuse)
