"""A short cut for a record of scalars, which gives the bytes that fastavro would.

fastavro tries each branch of a union for each value, and that takes longer than all the rest of an export.
"""

import struct
from collections.abc import Callable
from typing import Any

_NULL, _PRESENT = b"\0", b"\2"
_DOUBLE = struct.Struct("<d")
_SMALL = 1024


def _long(number: int) -> bytes:
    number, data = (number << 1) ^ (number >> 63), bytearray()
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
        "bytes": lambda data: long(len(data)) + data,
        "boolean": (tag + b"\0", tag + b"\1").__getitem__,
        "double": lambda number: tag + _DOUBLE.pack(number),
    }


_REQUIRED, _OPTIONAL = _encoders(b""), _encoders(_PRESENT)


def writer(schema: Any) -> Callable[[dict[str, Any]], bytes] | None:
    """For one of our own schemas, and values that are known to fit it. None if it is no such record."""
    if not (isinstance(schema, dict) and schema["type"] == "record"):
        return None
    steps = []
    for field in schema["fields"]:
        encoders, kind = (_OPTIONAL, field["type"][1]) if "default" in field else (_REQUIRED, field["type"])
        if not (encode := encoders.get(kind["type"] if isinstance(kind, dict) else kind)):
            return None
        steps.append((field["name"], encode))
    return lambda row: b"".join([_NULL if (value := row[name]) is None else encode(value) for name, encode in steps])
