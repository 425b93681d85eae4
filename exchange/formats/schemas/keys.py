"""A key that has a schema, as the text that people type: 7 for {"id": 7}, and [7,"A"] for several fields."""

from contextlib import suppress
from typing import Any

from exchange.formats import connect, jsontext
from exchange.formats.schemas.serdes import HEADER, SchemaSerde


def text_of(key: Any) -> str:
    if isinstance(key, dict):
        key = next(iter(key.values())) if len(key) == 1 else list(key.values())
    return key if isinstance(key, str) else jsontext.dumps(key).decode()


def text_in_json(data: bytes) -> str | None:
    """The text of a `connect-json` or `json-schema` key, which needs no registry. None for other bytes."""
    with suppress(*connect.UNREADABLE):
        if data.startswith(b"\0"):
            return text_of(jsontext.loads(data[HEADER:]))
        if connect.is_wrapper(wrapper := jsontext.loads(data)):
            return text_of(connect.read(wrapper["schema"], wrapper["payload"]))
    return None


def key_like(serde: SchemaSerde, sample: bytes, text: str) -> bytes | None:
    """The key with this text, encoded as the sample's producer would encode it, or None. Raises SchemaError."""
    readings: list[Any] = [text]
    with suppress(ValueError, RecursionError):
        readings.append(jsontext.loads(text))
    if isinstance(shape := serde.read_or_none(sample), dict):
        parts = [[one] if len(shape) == 1 else one for one in readings]
        readings = [dict(zip(shape, one, strict=True)) for one in parts if type(one) is list and len(one) == len(shape)]
    # The sample's own types first, since JSON would take the number 7 as a text too.
    readings.sort(key=lambda one: _types(one) != _types(shape))
    return next(filter(None, (serde.like(sample, one) for one in readings)), None)


def _types(key: Any) -> list[type]:
    return list(map(type, key.values() if isinstance(key, dict) else [key]))
