"""The interface that each vendor implements. Every method uses the calling thread's connection."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import NOT_PROVIDED, Func, Model, QuerySet

from exchange.catalog.base import fetch as fetch
from exchange.db.capture import Triggers
from exchange.db.change_log import ChangeLog
from exchange.db.compiled import Statement
from exchange.db.constraints import Constraints
from exchange.db.locks import Locks
from exchange.db.outbox import Outbox
from exchange.db.snapshot import Snapshot
from exchange.mapping.fields import AnyField


class Database(ABC):
    triggers: Triggers
    locks: Locks
    outbox: Outbox
    change_log: ChangeLog
    #: Whether deferred constraints can be checked cheaply inside a transaction.
    checks_early = False
    #: An UPDATE of incoming messages' texts. Its parameter is a JSON list of [id, text].
    SET_MESSAGE_TEXTS: str

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """A transaction on our own tables.

        It sets its own isolation level and time-outs, whatever the host's role has.
        """

    @abstractmethod
    def query(self, *statements: Statement) -> list[list[Any]]:
        """Run statements on our own tables, and return the rows of each. PostgreSQL takes one round trip for all."""

    @abstractmethod
    def take_snapshot(self, connection: BaseDatabaseWrapper, lease_id: int) -> Snapshot:
        """A new snapshot, which its first read fixes. It keeps `connection` busy until it is closed."""

    @abstractmethod
    def join_snapshot(self, name: str | None = None, lease_id: int | None = None) -> Snapshot:
        """The snapshot that was exported under this name. Without a name, each read sees the current data."""

    @abstractmethod
    def clock(self) -> dt.datetime:
        """The database's time, which is the one clock that all machines share."""

    @abstractmethod
    def insert(self, model: type[Model], fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Insert rows. It is faster than bulk_create, and applies none of the model's Python defaults."""

    @abstractmethod
    def merge(
        self,
        model: type[Model],
        fields: Sequence[str],
        rows: Sequence[Sequence[Any]],
        *,
        unique: Sequence[str] = (),
        likely_new: bool = False,
    ) -> int:
        """Insert rows in order, and return how many were written.

        A row that conflicts on `unique` updates the existing row. Without `unique`, a conflicting row is dropped.
        Values must be plain Python values, with UUIDs as text. `likely_new` affects only the speed.
        """

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool:
        """Whether the database is to blame rather than the current message, which then does not use up an attempt."""

    @abstractmethod
    def is_conflict(self, error: BaseException) -> bool:
        """Whether the error is a unique or exclusion violation, and so depends on another row."""

    @abstractmethod
    def is_invalid_row(self, error: BaseException) -> bool:
        """Whether the error is a NOT NULL or CHECK violation, which no change to another row can resolve."""

    @abstractmethod
    def constraints(self, model: type[Model]) -> Constraints: ...

    @abstractmethod
    def as_literal(self, name: str) -> Func:
        """The field's value in a form that can be written back as a parameter, whatever its type."""

    def column_type(self, field: AnyField) -> str:
        """The column's actual type. Empty on a database whose columns accept any value."""
        return ""

    def has_declared_types(self, fields: Sequence[AnyField]) -> bool:
        """Whether these columns of one table have the types that Django would give them."""
        return True

    def overriding_identities(self, model: type[Model], fields: Sequence[AnyField]) -> AbstractContextManager[None]:
        """In this block, Django's insert of these fields may fill a column that is GENERATED ALWAYS AS IDENTITY."""
        return nullcontext()

    def advance_sequence(self, field: AnyField, used: int) -> None:  # noqa: B027
        """Make the automatic key's next value greater than `used`. SQLite does that by itself."""

    def upsert(self, model: type[Model], fields: Sequence[AnyField], rows: Sequence[dict[str, Any]]) -> bool:
        """Insert or update rows by primary key.

        Returns False, having written nothing, if the ORM has to do it. Each row maps attribute names to converted
        values.
        """
        return False

    def avoid_sorting(self) -> None:  # noqa: B027
        """Discourage sorts for the rest of the transaction.

        A queue's statistics are always stale, so the planner might sort the whole queue.
        """

    def check_constraints(self) -> None:  # noqa: B027
        """Check deferred constraints now instead of at the commit. It does nothing unless `checks_early` is set."""

    def is_deadlock(self, error: BaseException) -> bool:
        return False

    def is_serialization_failure(self, error: BaseException) -> bool:
        return False

    def transaction_is_aborted(self) -> bool:
        return connection.needs_rollback

    def reconnect_if_broken(self) -> None:
        if not connection.in_atomic_block and connection.connection is not None and not connection.is_usable():
            connection.close()

    def estimate(self, rows: QuerySet[Any]) -> int:
        """About how many rows the queryset has, without reading all of a large table."""
        return rows.count()

    def allows_threads(self) -> bool:
        """Whether other threads' connections see the same data as this thread's."""
        return not connection.in_atomic_block


def execute(sql: str, parameters: Any = None) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)


def columns_of(model: type[Model], fields: Sequence[str]) -> str:
    return ", ".join(connection.ops.quote_name(model._meta.get_field(name).column) for name in fields)  # type: ignore[union-attr, arg-type]


def on_conflict(model: type[Model], fields: Sequence[str], unique: Sequence[str]) -> str:
    if not unique:
        return "ON CONFLICT DO NOTHING"
    # A column that is not given goes back to its default, as in a new row.
    renewed = [field.name for field in model._meta.concrete_fields if field.db_default is not NOT_PROVIDED]
    changed = [name for name in dict.fromkeys([*fields, *renewed]) if name not in unique] or unique
    updates = ", ".join("{0} = excluded.{0}".format(columns_of(model, [name])) for name in changed)
    return f"ON CONFLICT ({columns_of(model, unique)}) DO UPDATE SET {updates}"
