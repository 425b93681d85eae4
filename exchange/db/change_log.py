"""Reads, updates and deletes logged changes. Their ids are UUID texts with hyphens."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db import connection

from exchange.db.compiled import Frequent, Statement
from exchange.db.outbox import Outbox, Position
from exchange.db.snapshot import Snapshot
from exchange.mapping.fields import AnyField

#: A run's first round trip lists at most this many changes of a source. If the page is full, it then lists them all.
FIRST_PAGE = 1000


class RowVersions(NamedTuple):
    """A change's row versions, from which the true order of one transaction's changes of a key is restored."""

    transaction_id: int
    key: str
    id: str
    op: str
    old: str | None
    new: str | None
    may_be_late: bool


class Changes(NamedTuple):
    """A batch of changes, column by column. The bytes are ready JSON, except for `ops` and an empty context."""

    ids: Sequence[str]
    keys: Sequence[str]
    old_rows: Sequence[bytes]
    new_rows: Sequence[bytes]
    transactions: Sequence[bytes]
    milliseconds: Sequence[bytes]
    contexts: Sequence[bytes]
    ops: Sequence[bytes]
    layouts: Sequence[bytes]
    attempts: Sequence[bytes]


class ChangeLog(ABC):
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    @abstractmethod
    def first_page(self, source_id: int, after: Position | None) -> Statement:
        """List up to FIRST_PAGE waiting changes. They are in the order of logging if the page is not full.

        A row begins with the change's id, the size of its old and new row, and whether it may be logged out of order.
        """

    @abstractmethod
    def listing(self, source_id: int, after: Position | None) -> Statement:
        """Like `first_page`, but lists all waiting changes."""

    def versions(self, source_id: int, after: Position | None) -> Iterator[RowVersions]:
        """The row versions for keys whose changes may be out of order, sorted by transaction, key and id.

        Call it inside `Snapshot.reading`.
        """
        return iter(())

    @abstractmethod
    def _read(self, snapshot: Snapshot, ids: Sequence[str]) -> Changes: ...

    @abstractmethod
    def location(self, table: str) -> tuple[str, str, str]:
        """A table's database, schema and name."""

    @abstractmethod
    def loader(self, field: AnyField) -> Callable[[Any], Any]:
        """A function from a stored, non-null JSON value to what the driver would have read. Numbers are `Number`s."""

    def overtaken(self, source_id: int) -> set[str]:
        """Keys whose rows, as just read, may be newer than their waiting changes.

        With a real snapshot there are none.
        """
        return set()

    def read(self, snapshot: Snapshot, ids: list[str]) -> Changes:
        """Read changes in the order of `ids`. A change that an administrator has deleted meanwhile may be missing."""
        found = self._read(snapshot, ids)
        if found.ids == ids:
            return found
        indexes = {one: index for index, one in enumerate(found.ids)}
        order = [indexes[one] for one in ids if one in indexes]
        return Changes._make([column[index] for index in order] for column in found)

    def take_from_page(self, page: list[Any], ids: list[str]) -> Changes | None:
        """These changes, if the rows of `first_page` have brought all of them whole."""
        return None

    def read_batch(self, snapshot: Snapshot, source_id: int, ids: list[str]) -> Changes:
        """Like `read`, but it may be faster. All the ids must be of waiting changes of this source."""
        return self.read(snapshot, ids)

    def drop_batch(self, source_id: int, batch: Changes) -> Statement:
        """Delete every change that `read_batch` returned."""
        return self.drop(batch.ids)

    def drop(self, ids: Sequence[str]) -> Statement:
        return Frequent(f"DELETE FROM exchange_change WHERE id {self._outbox.ANY_ROW_ID}"), (self._outbox.row_ids(ids),)

    def set_state(self, one: str, key: str, state: str, attempts: int, due_at: dt.datetime | None) -> Statement:
        """Update one change. It also stores the key's canonical text, by which other changes of that key are found."""
        changes = "key = %s, state = %s, attempts = %s, due_at = %s"
        sql = f"UPDATE exchange_change SET {changes} WHERE id {self._outbox.ANY_ROW_ID}"
        due = connection.ops.adapt_datetimefield_value(due_at)
        return sql, (key, state, attempts, due, self._outbox.row_ids([one]))


def streamed(statement: Statement) -> Iterator[list[Any]]:
    """Yield a statement's rows in chunks. Call it inside `Snapshot.reading`."""
    with connection.chunked_cursor() as cursor:
        cursor.execute(*statement)
        while rows := cursor.fetchmany(12_000):
            yield rows
