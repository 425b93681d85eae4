"""JSON that loses nothing: no rounded number, no NaN turned into null, no dropped microsecond."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

import orjson
from django.utils.functional import Promise
from django.utils.translation import gettext_noop
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

from exchange.formats.temporal import RawValue
from exchange.formats.types import FORMS, Number, exact_number


class JsonNull:
    """JSON's null in a column, where None stands for SQL's NULL."""


JSON_NULL = JsonNull()

_INT64 = range(-(2**63), 2**63)
# The commonest types, found without a walk through the cases.
_AS_THEY_ARE = {type(None), str, bool, Number}
_WRITERS = {kind: form.write for form in FORMS for kind in form.python} | {JsonNull: lambda _: None}


def dumps(value: Any) -> bytes:
    written = orjson.dumps(plain(value), default=lambda number: orjson.Fragment(str(number)))
    # orjson's result keeps its whole buffer, which is about ten times as large.
    return memoryview(written).tobytes()


def loads(text: str | bytes) -> Any:
    text = text if isinstance(text, str) else text.decode("utf-8-sig")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError:
        raise
    except ValueError:  # PostgreSQL's numbers can have more digits than int() reads.
        return _WIDE_DECODER.decode(text)


def plain(value: Any) -> Any:
    """The value in JSON's own types. Raises TypeError for what has no place in a message."""
    kind = type(value)
    if kind in _AS_THEY_ARE or (kind is int and value in _INT64):
        return value
    if write := _WRITERS.get(kind):
        return write(value)
    match value:
        case Enum():
            return plain(value.value)
        case Mapping():
            return {name if type(name) is str else _name(name): plain(item) for name, item in value.items()}
        case list() | tuple() | Multirange():
            return [plain(item) for item in value]
        case RawValue() | Promise():
            return str(value)
        case Range(isempty=True):
            return {"empty": True}
        case Range():
            return {"lower": plain(value.lower), "upper": plain(value.upper), "bounds": value.bounds}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    for base, write in _WRITERS.items():
        if isinstance(value, base):
            return write(value)
    raise TypeError(gettext_noop("JSON cannot hold a value of type %(type)s") % {"type": kind.__name__})


def _name(name: Any) -> str:
    text = plain(name)
    return text if isinstance(text, str) else dumps(text).decode()


def _integer(text: str) -> int | Number:
    try:
        return int(text)
    except ValueError:
        return Number(text)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_float=exact_number, parse_constant=_refuse)
_WIDE_DECODER = json.JSONDecoder(parse_int=_integer, parse_float=exact_number, parse_constant=_refuse)
