import datetime as dt
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import starmap
from typing import Any

import orjson
from django.db import (
    DEFAULT_DB_ALIAS,
    Error,
    IntegrityError,
    InterfaceError,
    OperationalError,
    connection,
    connections,
    transaction,
)
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from psycopg.pq import TransactionStatus

from exchange.db.base import (
    NEXT_SEQUENCE,
    BusLock,
    Database,
    LockHolder,
    Rewritten,
    Space,
    columns_of,
    execute,
    fetch,
    on_conflict,
    stream_waiting,
)
from exchange.db.compiled import Statement
from exchange.db.postgresql import queries, together
from exchange.db.postgresql.copying import binary_cursor, copy_in, types_of
from exchange.db.postgresql.locks import lock_key
from exchange.db.postgresql.triggers import PostgreSQLTriggers
from exchange.db.postgresql.upserts import upsert
from exchange.mapping.fields import AnyField

_COUNTED_UP_TO = 100_000
# SQLSTATE classes: the connection, lack of resources, a shutdown, the operating system.
_OUTAGES = ("08", "53", "57P", "58")


class _AdvisoryLock(LockHolder, BusLock):
    """A lock of the transaction, not of the session, so that it works through PgBouncer."""

    def __init__(self, holder: BaseDatabaseWrapper) -> None:
        self.holder = holder

    @contextmanager
    def bus_lock(self, bus_id: int, *, wait: bool) -> Iterator[BusLock | None]:
        with self._transaction():
            yield self if self._take(lock_key(Space.BUS, bus_id), wait=wait) else None

    @contextmanager
    def seat(self, purpose: Space, flow_id: int, seats: int) -> Iterator[int | None]:
        with self._transaction():
            yield next((seat for seat in range(seats) if self._take(_seat_key(purpose, flow_id, seat))), None)

    @contextmanager
    def parcel(self, ids: Sequence[int]) -> Iterator[int | None]:
        with self._transaction():
            yield next((pk for pk in ids if self._take(lock_key(Space.PARCEL, pk))), None)

    def check(self) -> None:
        with self.holder.cursor() as cursor:
            cursor.execute("SELECT 1")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.holder.set_autocommit(True)  # The driver's own BEGIN would take a round trip.
        try:
            with self.holder.cursor() as cursor:
                cursor.execute(queries.BEGIN_LOCK)
            yield
        finally:
            try:
                self.holder.rollback()
            except Error:
                self.holder.close()  # The connection is gone, and the lock with it.

    def _take(self, key: int, *, wait: bool = False) -> bool:
        with self.holder.cursor() as cursor:
            cursor.execute(f"SELECT pg_{'' if wait else 'try_'}advisory_xact_lock(%s)", [key])
            return wait or cursor.fetchone()[0]

    def snapshot(self) -> str | None:
        if connection.in_atomic_block:
            return None  # A TestCase: its rows are in no snapshot but its own.
        with self.holder.cursor() as cursor:
            cursor.execute("SELECT pg_export_snapshot()")
            return str(cursor.fetchone()[0])


def _seat_key(purpose: Space, flow_id: int, seat: int) -> int:
    return lock_key(purpose, flow_id << 8 | seat)


class PostgreSQL(Database):
    triggers = PostgreSQLTriggers()
    checks_early = True

    @contextmanager
    def lock_holder(self) -> Iterator[LockHolder]:
        with closing(connections.create_connection(DEFAULT_DB_ALIAS)) as holder:
            yield _AdvisoryLock(holder)

    def seat_is_taken(self, purpose: Space, flow_id: int, seat: int) -> bool:
        return not fetch("SELECT pg_try_advisory_xact_lock(%s)", [_seat_key(purpose, flow_id, seat)])[0][0]

    @contextmanager
    def turn(self, purpose: Space, number: int, *, shared: bool = False) -> Iterator[None]:
        level = "" if connection.in_atomic_block else "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
        with transaction.atomic():
            execute(f"{level} SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({lock_key(purpose, number)})")
            yield

    @contextmanager
    def snapshot(self, snapshot: str | None, *, writable: bool = False) -> Iterator[None]:
        entering = _entering(snapshot, writable=writable)
        with transaction.atomic():
            if entering:
                execute(";".join(entering))
            yield
            _raise_if_rewritten(fetch(queries.REWRITTEN))

    def read(self, *statements: Statement) -> list[list[Any]]:
        return _read([], statements) if connection.get_autocommit() else super().read(*statements)

    def read_as_of(self, snapshot: str | None, *statements: Statement) -> list[list[Any]]:
        if not connection.get_autocommit():
            return super().read_as_of(snapshot, *statements)
        *results, rewritten = _read(_entering(snapshot), [*statements, (queries.REWRITTEN, ())])
        _raise_if_rewritten(rewritten)
        return results

    def write(self, sql: str, *parameters: Any, durable: bool = True) -> int:
        if durable or not connection.get_autocommit():
            return super().write(sql, *parameters)
        return together.send([queries.UNFLUSHED], together.spelled_out(sql, parameters))[0].written

    def next_sequence(self, bus_id: int) -> int:
        # No message has it before its doubt is committed, which makes this durable too.
        statement = together.spelled_out(NEXT_SEQUENCE.format(microseconds=queries.MICROSECONDS), [bus_id])
        return int(together.send([queries.UNFLUSHED], statement)[0].rows[0][0])

    def few_waiting(self, source_id: int, snapshot: str | None) -> list[Any]:
        # A rewritten table gives nothing, and the long way then finds out why.
        return _read(_entering(snapshot), [(queries.WAITING_FEW, (source_id,))])[0] if snapshot else []

    def clock(self) -> dt.datetime:
        return fetch("SELECT clock_timestamp()")[0][0]

    def waiting(self, source_id: int, *, exact: bool, size: int) -> Iterator[list[Any]]:
        return stream_waiting(queries.WAITING_EXACT if exact else queries.WAITING_INDIRECT, [source_id], size)

    def delete_registrations(self, ids: Iterable[str]) -> None:
        execute(together.spelled_out(queries.DELETE_REGISTRATIONS, [",".join(ids)]))

    def compact_registrations(self, source_id: int) -> None:
        execute(queries.COMPACT_REGISTRATIONS, {"source": source_id})

    def insert(self, model: type[Model], fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        copy_in(model, fields, rows)

    def merge(
        self,
        model: type[Model],
        fields: Sequence[str],
        rows: Sequence[Sequence[Any]],
        *,
        unique: Sequence[str] = (),
        likely_new: bool = False,
    ) -> int:
        if not rows:
            return 0
        if likely_new:
            # COPY takes a third of the time.
            with suppress(IntegrityError), transaction.atomic():
                copy_in(model, fields, rows)
                return len(rows)
        columns = [list(column) for column in zip(*rows, strict=True)]
        # An array of NULLs alone has no type to be sent as in binary.
        arrays = ", ".join(
            f"%{'b' if any(value is not None for value in column) else 't'}::{kind}[]"
            for kind, column in zip(types_of(model, fields), columns, strict=True)
        )
        statement = (
            f"INSERT INTO {model._meta.db_table} ({columns_of(model, fields)}) SELECT * FROM unnest({arrays}) "
            + on_conflict(model, fields, unique)
        )
        with binary_cursor() as cursor:
            return cursor.execute(statement, columns).rowcount

    def hashes(self, source_id: int, keys: list[str], since: dt.datetime) -> dict[str, bytes | None]:
        with binary_cursor() as cursor:
            return dict(cursor.execute(queries.HASHES, [since, source_id, orjson.dumps(keys).decode()]).fetchall())

    def is_outage(self, error: BaseException) -> bool:
        if connection.connection is not None and connection.connection.closed:
            return True  # Whatever a handler has wrapped the error in.
        state = getattr(error.__cause__, "sqlstate", None)
        return isinstance(error, OperationalError | InterfaceError) and (not state or state.startswith(_OUTAGES))

    def upsert(self, model: type[Model], fields: Sequence[AnyField], rows: Sequence[dict[str, Any]]) -> bool:
        return upsert(model, fields, rows)

    def avoid_sorting(self) -> None:
        execute("SET LOCAL enable_sort = off; SET LOCAL jit = off")

    def check_constraints(self) -> None:
        # Rolling back restores each constraint's own mode. The commit then checks the same rows once more.
        execute("SAVEPOINT checking; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO checking; RELEASE checking")

    def is_deadlock(self, error: BaseException) -> bool:
        return getattr(error.__cause__, "sqlstate", None) == "40P01"

    def transaction_is_aborted(self) -> bool:
        return connection.needs_rollback or connection.connection.info.transaction_status == TransactionStatus.INERROR

    def estimate(self, rows: QuerySet[Any]) -> int:
        counted = rows[:_COUNTED_UP_TO].count()
        if counted < _COUNTED_UP_TO:
            return counted
        return max(counted, json.loads(rows.explain(format="json"))[0]["Plan"]["Plan Rows"])


def _entering(snapshot: str | None, *, writable: bool = False) -> list[str]:
    modes = [] if connection.in_atomic_block else ["ISOLATION LEVEL REPEATABLE READ"]
    modes += [] if writable else ["READ ONLY"]
    modes += [f"SNAPSHOT '{snapshot}'"] if snapshot else []
    return [f"SET TRANSACTION {mode}" for mode in modes]


def _raise_if_rewritten(tables: list[Any]) -> None:
    if tables:
        raise Rewritten(tables[0][0])


def _read(settings: list[str], statements: Iterable[Statement]) -> list[list[Any]]:
    results = together.send([*settings, queries.PAST_DEAD_ROWS], *starmap(together.spelled_out_once, statements))
    return [result.rows for result in results]
