"""Limits that fastavro lacks. Deep nesting overflows its C stack, and a list of nulls can count without end."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

from django.utils.translation import gettext_noop
from fastavro.io.binary_decoder import BinaryDecoder

_DEPTH, _EMPTY_ITEMS = 100, 100_000
#: Enough for any of PostgreSQL's. The time to read one grows with the square of its length.
_DECIMAL_BYTES = 65_536
_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_RECORDS = ("record", "error")


def checker(schema: Any, named: dict[str, Any]) -> Callable[[bytes], None]:
    """A function that raises ValueError for a message beyond the limits.

    Scanning is slow, so it skips the messages that cannot reach a limit.
    """
    always = _needs_check(schema, named, (), set())
    has_decimal = "'logicalType': 'decimal'" in repr((schema, named))

    def check(data: bytes) -> None:
        if always or (has_decimal and len(data) > _DECIMAL_BYTES):
            _Scan(data, named).skip(schema, 0)

    return check


def _needs_check(schema: Any, named: dict[str, Any], above: tuple[str, ...], seen: set[str]) -> bool:
    kind, schema = _kind(schema, named)
    if kind in _RECORDS:
        if schema["name"] in seen:
            return schema["name"] in above
        seen.add(schema["name"])
        return any(_needs_check(field["type"], named, (*above, schema["name"]), seen) for field in schema["fields"])
    if kind == "array":
        return _needs_check(schema["items"], named, above, seen) or _is_empty(schema["items"], named)
    if kind == "map":
        return _needs_check(schema["values"], named, above, seen)
    return kind == "union" and any(_needs_check(one, named, above, seen) for one in schema)


def _is_empty(schema: Any, named: dict[str, Any]) -> bool:
    """Whether its values take no bytes."""
    kind, schema = _kind(schema, named)
    if kind in _RECORDS:
        return all(_is_empty(field["type"], named) for field in schema["fields"])
    return kind == "null" or (kind == "fixed" and not schema["size"])


def _kind(schema: Any, named: dict[str, Any]) -> tuple[str, Any]:
    if isinstance(schema, list):
        return "union", schema
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    return schema["type"], schema


class _Scan:
    def __init__(self, data: bytes, named: dict[str, Any]) -> None:
        self._buffer, self._named = BytesIO(data), named
        self._decoder = BinaryDecoder(self._buffer)
        self._empty_items = 0

    def skip(self, schema: Any, depth: int) -> None:
        if depth > _DEPTH:
            raise ValueError(gettext_noop("it is nested more than %(most)s levels deep") % {"most": _DEPTH})
        kind, schema = _kind(schema, self._named)
        start = self._buffer.tell()
        if kind == "union":
            self.skip(schema[self._decoder.read_long()], depth)
        elif kind in _RECORDS:
            for field in schema["fields"]:
                self.skip(field["type"], depth + 1)
        elif kind in ("array", "map"):
            self._skip_items(["string", schema["values"]] if kind == "map" else [schema["items"]], depth + 1)
        elif kind in ("string", "bytes"):
            self._decoder.read_bytes()
        elif kind in ("int", "long", "enum"):
            self._decoder.read_long()
        else:
            self._decoder.read_fixed(schema["size"] if kind == "fixed" else _SIZES[kind])
        if kind != "union" and schema.get("logicalType") == "decimal" and self._buffer.tell() - start > _DECIMAL_BYTES:
            raise ValueError(gettext_noop("the decimal has too many digits"))

    def _skip_items(self, parts: list[Any], depth: int) -> None:
        self._decoder.read_array_start()
        for _ in self._decoder.iter_array():
            start = self._buffer.tell()
            for part in parts:
                self.skip(part, depth)
            self._empty_items += self._buffer.tell() == start
            if self._empty_items > _EMPTY_ITEMS:
                raise ValueError(
                    gettext_noop("it has more than %(most)s items that take no bytes") % {"most": _EMPTY_ITEMS}
                )
