"""The `Database` interface on PostgreSQL."""

import datetime as dt
import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from django.db import IntegrityError, InterfaceError, OperationalError, connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, Func, Model, QuerySet
from psycopg.errors import CheckViolation, ExclusionViolation, NotNullViolation, UniqueViolation
from psycopg.pq import TransactionStatus

from exchange.db.base import Database, columns_of, execute, fetch, on_conflict
from exchange.db.compiled import Statement
from exchange.db.constraints import Constraints
from exchange.db.postgresql import replicas, session
from exchange.db.postgresql.change_log import PostgreSQLChangeLog
from exchange.db.postgresql.copying import binary_cursor, copy_in, types_of
from exchange.db.postgresql.locks import AdvisoryLocks, own_transaction
from exchange.db.postgresql.outbox import PostgreSQLOutbox
from exchange.db.postgresql.snapshot import HeldSnapshot, JoinedSnapshot
from exchange.db.postgresql.triggers import PostgreSQLTriggers
from exchange.db.postgresql.upserts import upsert
from exchange.db.snapshot import Snapshot
from exchange.mapping.fields import AnyField

_COUNTED_UP_TO = 100_000
# SQLSTATE classes: the connection, lack of resources, a shutdown, the operating system.
_OUTAGES = ("08", "53", "57P", "58")


class PostgreSQL(Database):
    triggers = PostgreSQLTriggers()
    locks = AdvisoryLocks()
    outbox = PostgreSQLOutbox()
    change_log = PostgreSQLChangeLog(outbox)
    checks_early = True
    SET_MESSAGE_TEXTS = """
        UPDATE exchange_incomingmessage SET text = listed ->> 1
        FROM json_array_elements(%s::json) AS listed WHERE id = (listed ->> 0)::bigint
    """

    def transaction(self) -> AbstractContextManager[None]:
        return own_transaction()

    def query(self, *statements: Statement) -> list[list[Any]]:
        return session.send(statements)

    def take_snapshot(self, connection: BaseDatabaseWrapper, lease_id: int) -> Snapshot:
        # Inside a transaction, as in a TestCase, another connection would not see the uncommitted rows.
        return HeldSnapshot(connection, lease_id) if self.allows_threads() else self.join_snapshot()

    def join_snapshot(self, name: str | None = None, lease_id: int | None = None) -> Snapshot:
        return JoinedSnapshot(name, lease_id)

    def clock(self) -> dt.datetime:
        return fetch("SELECT clock_timestamp()")[0][0]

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
        # psycopg cannot tell the binary type of an array that has only NULLs, so such an array is sent as text.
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

    def is_outage(self, error: BaseException) -> bool:
        if connection.connection is not None and connection.connection.closed:
            return True  # The connection is gone, whatever exception a handler has wrapped the error in.
        state = getattr(error.__cause__, "sqlstate", None)
        return isinstance(error, OperationalError | InterfaceError) and (not state or state.startswith(_OUTAGES))

    def is_conflict(self, error: BaseException) -> bool:
        return isinstance(error.__cause__, UniqueViolation | ExclusionViolation)

    def is_invalid_row(self, error: BaseException) -> bool:
        cause = error.__cause__
        # A missing partition has the same SQLSTATE as a CHECK, but names no constraint. It may still be created.
        is_checked = isinstance(cause, CheckViolation) and bool(cause.diag.constraint_name)
        return is_checked or isinstance(cause, NotNullViolation)

    def constraints(self, model: type[Model]) -> Constraints:
        return replicas.constraints(model)

    def as_literal(self, name: str) -> Func:
        return Func(name, template="%(expressions)s::text", output_field=Field())

    def column_type(self, field: AnyField) -> str:
        return replicas.column_type(field)

    def has_declared_types(self, fields: Sequence[AnyField]) -> bool:
        return replicas.has_declared_types(fields)

    def overriding_identities(self, model: type[Model], fields: Sequence[AnyField]) -> AbstractContextManager[None]:
        return replicas.overriding_identities(model, fields)

    def advance_sequence(self, field: AnyField, used: int) -> None:
        replicas.advance_sequence(field, used)

    def upsert(self, model: type[Model], fields: Sequence[AnyField], rows: Sequence[dict[str, Any]]) -> bool:
        return upsert(model, fields, rows)

    def avoid_sorting(self) -> None:
        execute("SET LOCAL enable_sort = off; SET LOCAL jit = off")

    def check_constraints(self) -> None:
        # Rolling back restores each constraint's own mode. The commit then checks the same rows once more.
        execute("SAVEPOINT checking; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO checking; RELEASE checking")

    def is_deadlock(self, error: BaseException) -> bool:
        return getattr(error.__cause__, "sqlstate", None) == "40P01"

    def is_serialization_failure(self, error: BaseException) -> bool:
        return getattr(error.__cause__, "sqlstate", None) == "40001"

    def transaction_is_aborted(self) -> bool:
        return connection.needs_rollback or connection.connection.info.transaction_status == TransactionStatus.INERROR

    def estimate(self, rows: QuerySet[Any]) -> int:
        counted = rows[:_COUNTED_UP_TO].count()
        if counted < _COUNTED_UP_TO:
            return counted
        return max(counted, json.loads(rows.explain(format="json"))[0]["Plan"]["Plan Rows"])
