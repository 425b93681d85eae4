"""Picks the vendor's way to read a document, and keeps what it has compiled until a column's type changes."""

from collections.abc import Callable
from typing import TypeVar

from django.db import DatabaseError, DataError, connection

from exchange import db
from exchange.db.objects import ObjectReader
from exchange.db.postgresql.documents import Renderer
from exchange.db.postgresql.objects import Outdated, PostgreSQLReader
from exchange.db.sqlite.objects import SQLiteReader
from exchange.mapping.document import Document

T = TypeVar("T")
C = TypeVar("C", bound=ObjectReader | Renderer)


def reader_class() -> type[ObjectReader]:
    return PostgreSQLReader if connection.vendor == "postgresql" else SQLiteReader


def with_reader(document: Document, read: Callable[[ObjectReader], T]) -> T:
    return _with(reader_class(), document, read)


def with_renderer(document: Document, read: Callable[[Renderer], T]) -> T | None:
    """None where the database cannot write the document."""
    if Renderer not in document.compiled and not (connection.vendor == "postgresql" and Renderer.may_suit(document)):
        return None
    return _with(Renderer, document, lambda renderer: read(renderer) if renderer.is_able else None)


def is_about_values(error: Exception) -> bool:
    """Whether particular rows cause the error, unlike a lost connection, a time-out or a missing column."""
    if isinstance(error, Outdated | MemoryError) or db.database().is_outage(error):
        return False
    if isinstance(error, DataError) or not isinstance(error, DatabaseError):
        return True
    # PostgreSQL's class for a value that is too large or too deeply nested.
    return str(getattr(error.__cause__, "sqlstate", "")).startswith("54")


def _with(kind: type[C], document: Document, read: Callable[[C], T]) -> T:
    if known := document.compiled.get(kind):
        try:
            return read(known)
        except Outdated:
            pass
    # Compiling locks the tables, so their columns cannot change before this second read.
    fresh = document.compiled[kind] = kind(document)
    return read(fresh)
