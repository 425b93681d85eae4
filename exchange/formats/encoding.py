"""A key, a value or headers as the bytes of a message."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext_noop

from exchange.errors import MessageError
from exchange.formats import serdes
from exchange.plugins.changes import NULL


def serialize(part: str, serde: serdes.Serde, value: Any) -> bytes | None:
    if value is NULL:
        return None
    if value is None:
        # A forgotten `return` must not delete data downstream.
        raise MessageError(gettext_noop("Message %(part)s is not defined") % {"part": part})
    return serdes.encode(serde, value)


def encode_headers(headers: Mapping[Any, Any]) -> dict[str, bytes | None]:
    encoded: dict[str, bytes | None] = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise MessageError(
                gettext_noop("A header's name must be a string that is not empty, not %(name)s") % {"name": repr(name)}
            )
        if value is not None and value is not NULL and not isinstance(value, str):
            raise MessageError(
                gettext_noop('The header "%(name)s" takes str, not %(type)s')
                % {"name": name, "type": type(value).__name__}
            )
        name.encode()  # A lone surrogate must fail this message alone, not the producer.
        encoded[name] = value.encode() if isinstance(value, str) else None
    return encoded
