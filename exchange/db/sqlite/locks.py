"""Locks on SQLite. It has one writer at a time, so any write transaction already serves as a turn and a fence."""

import hashlib
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db import connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from exchange.db import connections
from exchange.db.base import execute, fetch
from exchange.db.compiled import Statement
from exchange.db.locks import Locks, Space

_HELD = "SELECT cancelled_by FROM exchange_lease WHERE id = %s"


class _Adopted(NamedTuple):
    lease_id: int
    outermost_block: transaction.Atomic


class FileLocks(Locks):
    """A process's lock is an empty SQLite file, which works on every system and is released when the process ends."""

    leases_expire = False

    def __init__(self) -> None:
        self._adopted: WeakKeyDictionary[BaseDatabaseWrapper, _Adopted] = WeakKeyDictionary()
        self._guard = threading.Lock()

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

    def adopt(self, lease_id: int) -> None:
        with self._guard:
            self._adopted[connections.current()] = _Adopted(lease_id, connection.atomic_blocks[0])

    def end_sessions(self, lease_id: int) -> None:
        """Reaches only this process's connections.

        It rolls back, as closing another thread's connection could crash Python.
        """
        with self._guard:
            for other, adopted in self._adopted.items():
                if adopted.lease_id == lease_id and adopted.outermost_block in other.atomic_blocks:
                    _roll_back(other.connection)

    def was_ended(self) -> bool:
        """Whether `end_sessions` has left this thread's connection read-only."""
        with self._guard:  # An interrupted query returns before `end_sessions` has finished, so wait for that.
            return bool(fetch("PRAGMA query_only")[0][0])


def _roll_back(raw: sqlite3.Connection) -> None:
    # Interrupt only if a query keeps the connection busy. If a cursor is merely open, it would fail our statements too.
    interrupting = threading.Timer(1, raw.interrupt)
    interrupting.start()
    try:
        # Otherwise what the handler writes when it wakes up would be committed statement by statement.
        raw.execute("PRAGMA query_only = ON")
    finally:
        interrupting.cancel()
    raw.rollback()


@contextmanager
def writing() -> Iterator[None]:
    with transaction.atomic():
        # Take the write lock now, when we can wait for it. SQLite refuses it to a transaction that has already read.
        execute("DELETE FROM exchange_lease WHERE false")
        yield


def is_in_memory() -> bool:
    return connection.is_in_memory_db()  # type: ignore[attr-defined]


def _path(number: int) -> Path:
    owner = os.getpid() if is_in_memory() else Path(connection.settings_dict["NAME"]).resolve()
    database = hashlib.sha256(str(owner).encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"kafkabus-{database}-{number}.lock"
