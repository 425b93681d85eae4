"""What the rest of the app asks of a database. Every method uses the calling thread's connection."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from django.db import connection
from django.db.models import NOT_PROVIDED, Model, QuerySet

from exchange.db.capture import Triggers
from exchange.db.compiled import Statement
from exchange.mapping.fields import AnyField

_FETCHED_TOGETHER = 5000
NEXT_SEQUENCE = """
INSERT INTO exchange_busstate AS state (bus_id, sequence, streak) VALUES (%s, {microseconds}, 0)
ON CONFLICT (bus_id) DO UPDATE
SET sequence = CASE WHEN excluded.sequence > state.sequence THEN excluded.sequence ELSE state.sequence + 1 END
RETURNING sequence
"""


class Rewritten(Exception):
    """A table was rewritten after the snapshot was taken, and looks empty in it."""


class Space(IntEnum):
    """What a lock is for."""

    BUS = 1
    TRIGGERS = 2
    PROCESSING = 3
    CLAIMING = 4
    RECEIVING = 5
    PARCEL = 6
    HELPING = 7


@dataclass(slots=True)
class Waiting:
    """All registrations of one key."""

    key: str
    #: Their ids, separated by commas: only the database needs to take them apart.
    ids: str
    forced: bool
    attempts: int
    via: str


class BusLock(ABC):
    @abstractmethod
    def snapshot(self) -> str | None:
        """Fix the present moment for as long as the lock is held. None where the database cannot."""


class LockHolder(ABC):
    @abstractmethod
    def bus_lock(self, bus_id: int, *, wait: bool) -> AbstractContextManager[BusLock | None]:
        """Gives None if another holds it and `wait` is off. The end of the process frees it."""

    @abstractmethod
    def seat(self, purpose: Space, flow_id: int, seats: int) -> AbstractContextManager[int | None]:
        """The number of a worker's seat at a flow, or None if the first `seats` are all taken."""

    def parcel(self, ids: Sequence[int]) -> AbstractContextManager[int | None]:
        """The first of these that nobody else holds. Only where there are snapshots."""
        raise NotImplementedError

    def check(self) -> None:  # noqa: B027
        """Raise if what is held has been lost."""


class Database(ABC):
    triggers: Triggers
    #: Whether deferred constraints can be checked cheaply inside a transaction.
    checks_early = False

    @abstractmethod
    def lock_holder(self) -> AbstractContextManager[LockHolder]:
        """For taking a lock again and again, without connecting each time."""

    @contextmanager
    def bus_lock(self, bus_id: int, *, wait: bool) -> Iterator[BusLock | None]:
        with self.lock_holder() as holder, holder.bus_lock(bus_id, wait=wait) as lock:
            yield lock

    @abstractmethod
    def seat_is_taken(self, purpose: Space, flow_id: int, seat: int) -> bool:
        """Ask it of another worker's seat. If that is free, nobody can take it until the transaction ends."""

    @abstractmethod
    def turn(self, purpose: Space, number: int, *, shared: bool = False) -> AbstractContextManager[None]:
        """A transaction that waits for others of this purpose and number, and sees what they committed."""

    @abstractmethod
    def snapshot(self, snapshot: str | None, *, writable: bool = False) -> AbstractContextManager[None]:
        """Read as of that moment, or of now for None. Raises Rewritten at the end if the reads were void."""

    @abstractmethod
    def clock(self) -> dt.datetime:
        """The one clock that all machines share."""

    @abstractmethod
    def waiting(self, source_id: int, *, exact: bool, size: int) -> Iterator[list[Any]]:
        """The due registrations by key, oldest first, in lists of `size` rows like Waiting. Call it in a snapshot."""

    @abstractmethod
    def delete_registrations(self, ids: Iterable[str]) -> None:
        """`ids` are those of Waiting."""

    @abstractmethod
    def compact_registrations(self, source_id: int) -> None:
        """Replace each key's registrations by one with a new id. Needs the bus's lock."""

    @abstractmethod
    def insert(self, model: type[Model], fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Faster than bulk_create, and without the models' Python defaults."""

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
        """Insert in order. A row that repeats `unique` is updated; without it, any conflict drops the row.

        Returns how many were written. Values are plain ones, and UUIDs are text. `likely_new` changes only the speed.
        """

    @abstractmethod
    def hashes(self, source_id: int, keys: list[str], since: dt.datetime) -> dict[str, bytes | None]:
        """Those that are stored, with None for one that is older."""

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool:
        """Whether the database is to blame rather than the message at hand, which then keeps its attempts."""

    def next_sequence(self, bus_id: int) -> int:
        """It follows the clock, so it grows even after the database is restored from a backup."""
        now = int(self.clock().timestamp() * 1_000_000)
        return int(fetch(NEXT_SEQUENCE.format(microseconds=now), [bus_id])[0][0])

    def read(self, *statements: Statement) -> list[list[Any]]:
        """The rows of each. PostgreSQL takes one round trip for all, outside a transaction."""
        return [fetch(*statement) for statement in statements]

    def read_as_of(self, snapshot: str | None, *statements: Statement) -> list[list[Any]]:
        """Likewise, as a `snapshot` block would."""
        with self.snapshot(snapshot):
            return self.read(*statements)

    def write(self, sql: str, *parameters: Any, durable: bool = True) -> int:
        """Returns the number of rows. Unless `durable`, a crash of the server before the next commit may undo it."""
        with connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return int(cursor.rowcount)

    def few_waiting(self, source_id: int, snapshot: str | None) -> list[Any]:
        """A short cut to all of `waiting`. It gives nothing unless the registrations are few, and all exact."""
        return []

    def upsert(self, model: type[Model], fields: Sequence[AnyField], rows: Sequence[dict[str, Any]]) -> bool:
        """Write rows of converted values, by attribute name, over those of their ids. False where only Django can."""
        return False

    def avoid_sorting(self) -> None:  # noqa: B027
        """For the rest of the transaction. A queue's statistics are always stale, and may have all of it sorted."""

    def check_constraints(self) -> None:  # noqa: B027
        """Raise now what the commit would. Only where `checks_early` is set."""

    def is_deadlock(self, error: BaseException) -> bool:
        return False

    def transaction_is_aborted(self) -> bool:
        return connection.needs_rollback

    def reconnect_if_broken(self) -> None:
        if not connection.in_atomic_block and connection.connection is not None and not connection.is_usable():
            connection.close()

    def estimate(self, rows: QuerySet[Any]) -> int:
        """About how many there are, without reading a large table."""
        return rows.count()

    def allows_threads(self) -> bool:
        """Whether other threads' connections see what this one sees."""
        return not connection.in_atomic_block


def execute(sql: str, parameters: Any = None) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)


def fetch(sql: str, parameters: Any = None) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def stream_waiting(sql: str, parameters: Any, size: int) -> Iterator[list[Any]]:
    with connection.chunked_cursor() as cursor:
        cursor.execute(sql, parameters)
        wanted = size * max(_FETCHED_TOGETHER // size, 1)
        while rows := cursor.fetchmany(wanted):
            yield from (rows[start : start + size] for start in range(0, len(rows), size))
            if len(rows) < wanted:
                return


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
