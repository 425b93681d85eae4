"""The `Database` interface on SQLite, which serves one machine by the simplest means."""

import datetime as dt
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.db import connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, Func, Model
from django.utils import timezone

from exchange.db.base import Database, columns_of, execute, fetch, on_conflict
from exchange.db.compiled import Statement
from exchange.db.constraints import Constraints
from exchange.db.snapshot import Snapshot
from exchange.db.sqlite import replicas
from exchange.db.sqlite.change_log import SQLiteChangeLog
from exchange.db.sqlite.locks import FileLocks, is_in_memory, writing
from exchange.db.sqlite.outbox import SQLiteOutbox
from exchange.db.sqlite.triggers import SQLiteTriggers


class _Present(Snapshot):
    """Not a real snapshot: each read sees the current data. A long read would block writers, unless WAL is on."""

    @contextmanager
    def reading(self, *, is_last: bool = False) -> Iterator[None]:
        execute("PRAGMA query_only = ON")
        try:
            yield
        finally:
            connection.connection.execute("PRAGMA query_only = OFF")

    def query(self, *statements: Statement) -> list[list[Any]]:
        return [fetch(*statement) for statement in statements]


class SQLite(Database):
    triggers = SQLiteTriggers()
    locks: FileLocks = FileLocks()
    outbox = SQLiteOutbox()
    change_log = SQLiteChangeLog(outbox)
    SET_MESSAGE_TEXTS = """
        UPDATE exchange_incomingmessage SET text = json_extract(listed.value, '$[1]')
        FROM json_each(%s) AS listed WHERE exchange_incomingmessage.id = json_extract(listed.value, '$[0]')
    """

    def transaction(self) -> AbstractContextManager[None]:
        return writing()

    def query(self, *statements: Statement) -> list[list[Any]]:
        return _Present().query(*statements)

    def take_snapshot(self, connection: BaseDatabaseWrapper, lease_id: int) -> Snapshot:
        return _Present()

    def join_snapshot(self, name: str | None = None, lease_id: int | None = None) -> Snapshot:
        return _Present()

    def clock(self) -> dt.datetime:
        return timezone.now()

    def insert(self, model: type[Model], fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        _insert(model, fields, rows, "")

    def merge(
        self,
        model: type[Model],
        fields: Sequence[str],
        rows: Sequence[Sequence[Any]],
        *,
        unique: Sequence[str] = (),
        likely_new: bool = False,
    ) -> int:
        return _insert(model, fields, rows, on_conflict(model, fields, unique))

    def is_outage(self, error: BaseException) -> bool:
        code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)

    def is_conflict(self, error: BaseException) -> bool:
        code = getattr(error.__cause__, "sqlite_errorcode", 0)
        return code in (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)

    def is_invalid_row(self, error: BaseException) -> bool:
        code = getattr(error.__cause__, "sqlite_errorcode", 0)
        return code in (sqlite3.SQLITE_CONSTRAINT_NOTNULL, sqlite3.SQLITE_CONSTRAINT_CHECK)

    def constraints(self, model: type[Model]) -> Constraints:
        return replicas.constraints(model)

    def as_literal(self, name: str) -> Func:
        # An expression has no declared type, so the driver converts nothing.
        return Func(name, template="+%(expressions)s", output_field=Field())

    def reconnect_if_broken(self) -> None:
        if not connection.in_atomic_block and connection.connection and self.locks.was_ended():
            connection.close()

    def allows_threads(self) -> bool:
        return super().allows_threads() and not is_in_memory()


def _insert(model: type[Model], fields: Sequence[str], rows: Iterable[Sequence[Any]], ending: str) -> int:
    kinds: list[Any] = [model._meta.get_field(name) for name in fields]
    marks = ", ".join(["%s"] * len(fields))
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {model._meta.db_table} ({columns_of(model, fields)}) VALUES ({marks}) {ending}",
            [[kind.get_db_prep_save(v, connection) for kind, v in zip(kinds, row, strict=True)] for row in rows],
        )
        return cursor.rowcount
