"""Snapshots on PostgreSQL: repeatable read transactions that other connections can join."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import Error, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.db.postgresql import session
from exchange.db.snapshot import Rewritten, Snapshot

_READING = ("SET TRANSACTION READ ONLY", *session.READING, "SET LOCAL jit = off")

# Finds a rewritten table: pg_class is read in the snapshot, and pg_relation_filenode() outside it. Our locks name every
# table that the block or a hook has read, and keep it from being rewritten until the block ends.
_REWRITTEN = """
SELECT held.relation::regclass::text
FROM pg_locks AS held LEFT JOIN pg_class AS seen ON seen.oid = held.relation
WHERE held.pid = pg_backend_pid() AND held.locktype = 'relation' AND held.relation >= 16384
  AND (seen.oid IS NULL OR seen.relkind IN ('r', 'm') AND seen.relfilenode <> pg_relation_filenode(seen.oid))
LIMIT 1
"""

# Rolling back to this savepoint releases the locks on tables, so a migration waits for one batch and not the whole run.
_SAVE, _RESTORE = "SAVEPOINT exchange_snapshot", "ROLLBACK TO exchange_snapshot"


class JoinedSnapshot(Snapshot):
    """Each read is a transaction on the thread's own connection. Without a name, it sees the current data."""

    def __init__(self, name: str | None, lease_id: int | None) -> None:
        self._name = name
        self._lease_id = lease_id

    @contextmanager
    def reading(self, *, is_last: bool = False) -> Iterator[None]:
        connection = connections.current()
        is_nested = connection.in_atomic_block
        with transaction.atomic():
            opening = [] if is_nested else [session.REPEATABLE_READ]
            opening += [f"SET TRANSACTION SNAPSHOT '{self._name}'"] if self._name else []
            session.execute(connection, [*opening, *self._settings(connection)])
            yield
            if is_nested:
                transaction.set_rollback(True)  # Or the settings would outlast the block.

    def query(self, *statements: Statement) -> list[list[Any]]:
        with self.reading():
            return session.execute(connections.current(), session.INDEXES_ONLY, statements)

    def check(self) -> None:
        if tables := session.execute(connections.current(), [], [(_REWRITTEN, ())])[0]:
            raise Rewritten(tables[0][0])

    def export(self) -> str | None:
        return self._name

    def _settings(self, connection: BaseDatabaseWrapper) -> list[str]:
        return [*_READING, *session.may_idle(connection), *session.of_lease(self._lease_id)]


class HeldSnapshot(JoinedSnapshot):
    """One transaction on a connection of its own, which begins with the first read."""

    def __init__(self, connection: BaseDatabaseWrapper, lease_id: int) -> None:
        super().__init__(None, lease_id)
        self._connection = connection
        self._is_open = False
        self._one_reader = threading.RLock()

    @contextmanager
    def reading(self, *, is_last: bool = False) -> Iterator[None]:
        if not self._is_open:
            self.query(("SELECT", ()))
        connections.release()
        with self._one_reader:
            with connections.as_default(self._connection), transaction.atomic(savepoint=False):
                yield
            if not is_last:
                self.free_tables()

    def free_tables(self) -> None:
        session.execute(self._connection, [_RESTORE])

    def query(self, *statements: Statement) -> list[list[Any]]:
        opening = []
        if not self._is_open:
            # A thread that waits for a second connection must not hold one, or the pool could deadlock.
            connections.release()
            self._is_open = True
            self._connection.ensure_connection()
            # Turn autocommit off only in Django. In the driver, it would send its own BEGIN in an extra round trip.
            self._connection.autocommit = False
            opening = ["BEGIN ISOLATION LEVEL REPEATABLE READ", *self._settings(self._connection), _SAVE]
        with self._one_reader:
            return session.execute(self._connection, [*opening, *session.INDEXES_ONLY], statements, [_RESTORE])

    def export(self) -> str | None:
        if self._name is None:
            exporting = [("SELECT pg_export_snapshot()", ())]  # It refuses to run under a savepoint.
            self._name = session.execute(self._connection, ["RELEASE exchange_snapshot"], exporting, [_SAVE])[0][0][0]
        return self._name

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open, connection = False, self._connection
        callbacks: list[Any] = connection.run_on_commit
        connection.autocommit = True
        try:
            connection.rollback()
        except Error:
            connection.close()
        connections.release(connection)
        for _savepoints, callback, robust in callbacks:  # A hook called on_commit() while it read in the snapshot.
            transaction.on_commit(callback, robust=robust)
