"""Reads objects by their keys, inside a snapshot, and no more of them than fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from django.utils.translation import gettext_noop

from exchange.db.objects import ObjectReader
from exchange.db.postgresql.documents import Renderer
from exchange.db.reading import is_about_values, with_reader, with_renderer
from exchange.errors import MessageError
from exchange.formats import jsontext
from exchange.formats.json_nulls import Path
from exchange.mapping.document import Document
from exchange.outgoing.embedded import EmbeddedRows

T = TypeVar("T")

#: About how much one call returns, unless a single object is larger.
MAX_BYTES = 8 * 2**20

# For each document whose last read had to defer objects: how many objects did fit.
_fitted: WeakKeyDictionary[Document, int] = WeakKeyDictionary()


@dataclass
class Read(Generic[T]):
    """The result of a read. A key that is in none of these is certainly deleted, or does not match the filter."""

    found: dict[str, T]
    #: The errors of objects that cannot be read exactly.
    failed: dict[str, Exception] = field(default_factory=dict)
    #: The last keys, whose objects did not fit in memory. At least one key is never deferred.
    deferred: list[str] = field(default_factory=list)
    #: For rendered documents that contain JSON nulls (as opposed to SQL NULLs): the paths to those.
    json_nulls: dict[str, list[Path]] = field(default_factory=dict)


def render(document: Document, keys: list[str]) -> Read[bytes] | None:
    """Have the database write the built-in handler's JSON. Returns None if it cannot. Raises ExchangeError."""
    document.check_readable()
    try:
        return with_renderer(document, partial(_render, document, keys)) if keys else Read({})
    except Exception as error:
        if not is_about_values(error):
            raise
        return _written(document, keys)


def load(document: Document, keys: list[str]) -> Read[list[Any]]:
    """Each object's rows, as model instances. Raises ExchangeError.

    Embedded rows are read when `document.value` first asks for them, so call that in the same transaction.
    """
    document.check_readable()
    return with_reader(document, partial(_load, document, keys, MAX_BYTES)) if keys else Read({})


def left_to_python(renderer: Renderer, keys: list[str], found: dict[str, bytes]) -> list[str]:
    """The keys whose documents SQL could not render, and those that it did not find and may spell differently."""
    return [key for key in keys if not found.get(key) and (key in found or not renderer.is_canonical(key))]


def _render(document: Document, keys: list[str], renderer: Renderer) -> Read[bytes]:
    # The usual case takes one statement: every document is within its equal share of the limit.
    share = MAX_BYTES // len(keys) + 1 if len(keys) > 1 or document.embeds else None
    were_large = len(keys) > 1 and document in _fitted
    found, nulls = ({}, {}) if were_large else renderer.documents(keys, share)
    if len(found) == len(keys) and all(map(found.get, keys)):
        return Read(found, json_nulls=nulls)
    count = len(keys)
    if were_large or (len(keys) > 1 and not all(found.values())):
        found.clear()
        count = _fitting(document, renderer.fitting, keys, MAX_BYTES)
        found, nulls = renderer.documents(keys[:count], MAX_BYTES if document.embeds else None)
    read = _written(document, left_to_python(renderer, keys[:count], found))
    if read.deferred:
        count = keys.index(read.deferred[0])
    found |= read.found
    found = {key: found[key] for key in keys[:count] if found.get(key)}
    return Read(found, read.failed, keys[count:], nulls | read.json_nulls)


def _written(document: Document, keys: list[str]) -> Read[bytes]:
    """Render the documents in Python."""
    loaded = load(document, keys)
    read: Read[bytes] = Read({}, loaded.failed, loaded.deferred)
    for key, rows in loaded.found.items():
        try:
            value = document.value(rows)
            read.found[key] = jsontext.dumps(value)
            if document.has_json and (paths := document.json_nulls(rows, value)):
                read.json_nulls[key] = paths
        except Exception as error:
            if not is_about_values(error):
                raise
            read.failed[key] = error
    return read


def _fitting(document: Document, measure: Callable[[Sequence[str], int], int], keys: list[str], limit: int) -> int:
    """How many of the first keys fit in `limit` bytes, and at least one.

    If the objects were large last time, only the first few are measured, or every call would measure the whole batch
    again.
    """
    if len(keys) == 1:
        return 1
    few = keys[: 2 * _fitted.get(document, len(keys))]
    count = measure(few, limit)
    if count == len(few) < len(keys):
        count = measure(keys, limit)
    if count < len(keys):
        _fitted[document] = max(count, 1)
    else:
        _fitted.pop(document, None)
    return max(count, 1)


def _load(document: Document, keys: list[str], limit: int, reader: ObjectReader) -> Read[list[Any]]:
    """Load the objects. If one key or value fails the statement, halve the batch until that object is alone."""
    try:
        count = _fitting(document, reader.fitting, keys, limit)
        read = _instances(reader, keys[:count])
        read.deferred = keys[count:]
    except Exception as error:
        if not is_about_values(error):
            raise
        if len(keys) > 1:
            return _load_halves(document, keys, limit, reader)
        read = Read({}, {} if reader.is_impossible(keys[0]) else {keys[0]: error})
    if reason := reader.uncertainty():
        unsure = MessageError(
            gettext_noop("The object was not found, but may exist. %(reason)s Correct the model or the column.")
            % {"reason": reason}
        )
        missing = (key for key in keys[: len(keys) - len(read.deferred)] if key not in read.found)
        read.failed = dict.fromkeys(missing, unsure) | read.failed
    return read


def _load_halves(document: Document, keys: list[str], limit: int, reader: ObjectReader) -> Read[list[Any]]:
    middle = len(keys) // 2
    first = _load(document, keys[:middle], limit // 2, reader)
    if first.deferred:
        return Read(first.found, first.failed, first.deferred + keys[middle:])
    second = _load(document, keys[middle:], limit // 2, reader)
    return Read(first.found | second.found, first.failed | second.failed, second.deferred)


def _instances(reader: ObjectReader, keys: list[str]) -> Read[list[Any]]:
    embedded = EmbeddedRows(reader, keys)
    read: Read[list[Any]] = Read({})
    for key, row, tags in reader.rows(keys):
        if isinstance(row, Exception):
            if not is_about_values(row):
                raise row
            read.failed[key] = row
        elif key in read.found and not reader.is_set:
            read.failed[key] = MessageError(
                gettext_noop("Several rows have this key. Remove the duplicates, or pick another key.")
            )
        else:
            read.found.setdefault(key, []).append(row)
            if tags:
                embedded.attach(row, key, reader.embeds, tags)
    for key in read.failed:
        read.found.pop(key, None)
    return read
