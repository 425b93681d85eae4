"""The header that tells JSON's null from SQL's NULL, which are both `null` in a message's value."""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from typing import Any, TypeAlias

import orjson

from exchange.formats.jsontext import JSON_NULL

HEADER = "kafkabus_json_nulls"

#: The names and positions that lead from a value to one of its parts.
Path: TypeAlias = tuple[str | int, ...]


def header(paths: Iterable[Path]) -> bytes:
    return orjson.dumps(list(paths))


def leads_to_null(value: Any, path: Path) -> bool:
    for step in path:
        if not isinstance(value, dict | list):
            return False
        try:
            value = value[step]  # type: ignore[index]
        except (LookupError, TypeError):
            return False
    return value is None


def restore(value: Any, text: str) -> Any:
    """A copy with JSON_NULL at the header's paths. Paths without a null are ignored: the value may be corrected."""
    paths = []
    with suppress(ValueError, TypeError):
        paths = [path for path in map(tuple, orjson.loads(text)) if path and leads_to_null(value, path)]
    return marked(value, paths)


def marked(value: Any, paths: Iterable[Path]) -> Any:
    """A copy with JSON_NULL at these paths."""
    result = copy(value)
    for *steps, last in paths:
        original, part = value, result
        for step in steps:
            if part[step] is original[step]:
                part[step] = copy(original[step])
            original, part = original[step], part[step]
        part[last] = JSON_NULL
    return result
