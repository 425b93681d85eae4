"""A short cut for a record of scalars, which gives the bytes that fastavro would.

fastavro tries each branch of a union for each value, and that takes longer than all the rest of an export.
"""

import struct
from collections.abc import Callable
from typing import Any

from exchange.formats import connect
from exchange.formats.schemas.converting import Convert, Converter, Unfit
from exchange.formats.schemas.types import Kind, Type

_NULL, _PRESENT = b"\0", b"\2"
_DOUBLE = struct.Struct("<d")
_SMALL = 1024


def _long(number: int) -> bytes:
    number = (number << 1) ^ (number >> 63)
    if 2**14 <= number < 2**21:  # Most ids, without the loop.
        return bytes((number & 0x7F | 0x80, number >> 7 & 0x7F | 0x80, number >> 14))
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)


def _encoders(tag: bytes) -> dict[str, Callable[[Any], bytes]]:
    small = [tag + _long(number) for number in range(_SMALL)]

    def long(number: int) -> bytes:
        return small[number] if 0 <= number < _SMALL else tag + _long(number)

    def string(text: str) -> bytes:
        size = len(data := text.encode())
        return (small[size] if size < _SMALL else long(size)) + data

    return {
        "int": long,
        "long": long,
        "string": string,
        "bytes": lambda data: (small[len(data)] if len(data) < _SMALL else long(len(data))) + data,
        "boolean": (tag + b"\0", tag + b"\1").__getitem__,
        "double": lambda number: tag + _DOUBLE.pack(number),
    }


_REQUIRED, _OPTIONAL = _encoders(b""), _encoders(_PRESENT)


def writer(schema: Any, kind: Type, converter: Converter) -> Callable[[dict[str, Any]], bytes] | None:
    """A fast writer for values that are known to fit `kind`, whose own schema is `schema`.

    None unless the type is a record of scalars.
    """
    if kind.kind != Kind.RECORD:
        return None
    steps = []
    for field, (name, one) in zip(schema["fields"], kind.fields, strict=True):
        encoders, stored = (_OPTIONAL, field["type"][1]) if "default" in field else (_REQUIRED, field["type"])
        if not (encode := encoders.get(stored["type"] if isinstance(stored, dict) else stored)):
            return None
        steps.append((name, _converting(name, convert, encode) if (convert := converter.scalar(one)) else encode))

    def write(row: dict[str, Any]) -> bytes:
        data = b""
        for name, encode in steps:
            data += _NULL if (value := row[name]) is None else encode(value)
        return data

    return write


def _converting(name: str, convert: Convert, encode: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    def written(value: Any) -> bytes:
        try:
            return encode(convert(value))
        except connect.UNREADABLE as error:
            raise Unfit(str(error), (name,)) from None

    return written
