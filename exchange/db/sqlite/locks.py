"""SQLite has one writer at a time, so a transaction that writes is a turn and a fence already."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from django.db import connection, transaction

from exchange.db.base import execute, fetch
from exchange.db.compiled import Statement
from exchange.db.locks import Locks, Space

_HELD = "SELECT cancelled_by FROM exchange_lease WHERE id = %s"


class FileLocks(Locks):
    """An empty SQLite file is a lock that works on every system and ends with its process."""

    leases_expire = False

    @contextmanager
    def hold(self, number: int) -> Iterator[None]:
        path = _path(number)
        try:
            with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as lock:
                lock.execute("BEGIN IMMEDIATE")
                yield
        finally:
            path.unlink(missing_ok=True)

    def is_held(self, number: int) -> bool:
        path = _path(number)
        try:
            with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
                lock.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return True
        path.unlink(missing_ok=True)
        return False

    def turn(
        self, purpose: Space, number: int, *, shared: bool = False, may_idle: bool = False
    ) -> AbstractContextManager[None]:
        return writing()

    def write_fenced(
        self, lease_id: int, statements: list[Statement], *, durable: bool, unless_cancelled: bool
    ) -> list[list[Any]] | None:
        with writing():
            held = fetch(_HELD, [lease_id])
            if not held or (unless_cancelled and held[0][0] is not None):
                return None
            return [fetch(*statement) for statement in statements]

    def fence(self, lease_id: int) -> bool:
        return bool(fetch(_HELD, [lease_id]))


@contextmanager
def writing() -> Iterator[None]:
    with transaction.atomic():
        # Waits for the write lock now: a transaction that has read already is refused instead.
        execute("DELETE FROM exchange_lease WHERE false")
        yield


def is_in_memory() -> bool:
    return connection.is_in_memory_db()  # type: ignore[attr-defined]


def _path(number: int) -> Path:
    owner = os.getpid() if is_in_memory() else Path(connection.settings_dict["NAME"]).resolve()
    database = hashlib.sha256(str(owner).encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"kafkabus-{database}-{number}.lock"
