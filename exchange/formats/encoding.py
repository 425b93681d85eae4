"""A key, a value or headers as the bytes of a message."""

from collections.abc import Mapping
from typing import Any

from exchange.errors import MessageError
from exchange.formats import serdes
from exchange.plugins.changes import NULL


def serialize(part: str, serde: serdes.Serde, value: Any) -> bytes | None:
    if value is NULL:
        return None
    if value is None:
        # A forgotten `return` must not delete data downstream.
        raise MessageError(f"Message {part} is not defined")
    return serdes.encode(serde, value)


def encode_headers(headers: Mapping[Any, Any]) -> dict[str, bytes | None]:
    encoded: dict[str, bytes | None] = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise MessageError(f"A header's name must be a string that is not empty, not {name!r}")
        if value is not None and value is not NULL and not isinstance(value, str):
            raise MessageError(f'The header "{name}" takes str, not {type(value).__name__}')
        name.encode()  # A lone surrogate must fail this message alone, not the producer.
        encoded[name] = value.encode() if isinstance(value, str) else None
    return encoded
