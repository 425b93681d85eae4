"""Reads objects by their keys, inside a snapshot, and no more of them than fit in memory."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from exchange import db
from exchange.mapping.document import Document

T = TypeVar("T")


@dataclass
class Read(Generic[T]):
    """An object that is in none of these is certainly deleted."""

    found: dict[str, T]
    #: Objects that cannot be read exactly.
    failed: dict[str, Exception] = field(default_factory=dict)
    #: Keys that did not fit, in their order. Never all of them.
    deferred: list[str] = field(default_factory=list)


def render(document: Document, keys: list[str]) -> Read[bytes] | None:
    """The built-in handler's JSON, written by the database. None where it cannot."""
    found = db.database().documents(document, keys)
    return None if found is None else Read(found)


def load(document: Document, keys: list[str]) -> Read[list[Any]]:
    """Each object's rows, as model instances."""
    return Read(document.read(list(filter(None, map(document.key.parse, keys)))))
