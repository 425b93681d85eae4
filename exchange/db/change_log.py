"""Reading and settling logged changes. Ids are texts with hyphens."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db import connection

from exchange.db.compiled import Frequent, Statement
from exchange.db.outbox import Position
from exchange.db.snapshot import Snapshot
from exchange.mapping.fields import AnyField

#: A run's first round trip lists so many changes of a source. Only if there are as many, it asks again for all.
FIRST_PAGE = 1000


class RowVersions(NamedTuple):
    """What tells the true order of one transaction's changes of one key."""

    transaction_id: int
    key: str
    id: str
    op: str
    old: str | None
    new: str | None
    may_be_late: bool


class Changes(NamedTuple):
    """A batch, column by column. Bytes are JSON, ready for an envelope, but for `ops` and an empty context."""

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
    #: A condition on `id`, with one parameter from `_ids`.
    ANY_ID: str

    @abstractmethod
    def first_page(self, source_id: int, after: Position | None) -> Statement:
        """All that wait, in the order of logging, if they are fewer than FIRST_PAGE.

        A row has the change's id, the size of both its rows, and whether it may be out of turn.
        """

    @abstractmethod
    def listing(self, source_id: int, after: Position | None) -> Statement:
        """Likewise, however many there are."""

    def versions(self, source_id: int, after: Position | None) -> Iterator[RowVersions]:
        """Of the keys whose changes may be out of turn, by transaction, key and id. Call it while reading."""
        return iter(())

    @abstractmethod
    def _read(self, snapshot: Snapshot, ids: Sequence[str]) -> Changes: ...

    @abstractmethod
    def _ids(self, ids: Sequence[str]) -> str: ...

    @abstractmethod
    def location(self, table: str) -> tuple[str, str, str]:
        """A table's database, schema and name."""

    @abstractmethod
    def loader(self, field: AnyField) -> Callable[[Any], Any]:
        """From a stored value that is not null, with Numbers for numbers, to what the driver would have read."""

    def overtaken(self, source_id: int) -> set[str]:
        """Keys whose rows, as just read, may be newer than changes that still wait. A snapshot has none."""
        return set()

    def read(self, snapshot: Snapshot, ids: list[str]) -> Changes:
        """In this order. One that an administrator has deleted meanwhile may be missing."""
        found = self._read(snapshot, ids)
        if found.ids == ids:
            return found
        places = {one: place for place, one in enumerate(found.ids)}
        order = [places[one] for one in ids if one in places]
        return Changes._make([column[place] for place in order] for column in found)

    def read_batch(self, snapshot: Snapshot, source_id: int, ids: list[str]) -> Changes:
        """Likewise, for changes of one source that all wait."""
        return self.read(snapshot, ids)

    def drop_batch(self, source_id: int, batch: Changes) -> Statement:
        """All that `read_batch` gave."""
        return self.drop(batch.ids)

    def drop(self, ids: Sequence[str]) -> Statement:
        return Frequent(f"DELETE FROM exchange_change WHERE id {self.ANY_ID}"), (self._ids(ids),)

    def set_state(self, one: str, key: str, state: str, attempts: int, due_at: dt.datetime | None) -> Statement:
        """From now on the change has the canonical text of its key, by which others of that key are found."""
        sql = f"UPDATE exchange_change SET key = %s, state = %s, attempts = %s, due_at = %s WHERE id {self.ANY_ID}"
        return sql, (key, state, attempts, connection.ops.adapt_datetimefield_value(due_at), self._ids([one]))


def streamed(statement: Statement) -> Iterator[list[Any]]:
    """Its rows, some at a time. Call it while reading."""
    with connection.chunked_cursor() as cursor:
        cursor.execute(*statement)
        while rows := cursor.fetchmany(12_000):
            yield rows
