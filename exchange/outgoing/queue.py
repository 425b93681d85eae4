"""Reads a source's queue rows page by page, and removes duplicate keys from them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from operator import attrgetter
from typing import Any

import orjson
from django.db.models import QuerySet

from exchange import db
from exchange.db.compiled import Statement, rows_of
from exchange.db.key_set import KeySet
from exchange.db.outbox import PAGE_BYTES, PAGE_ROWS, Position, QueuedKeys
from exchange.leases.lease import Lease
from exchange.models import Bus, BusState

Query = Callable[[Statement], list[list[Any]]]


def pages(query: Query, source_id: int, first: list[Any]) -> Iterator[list[QueuedKeys]]:
    page = list(map(QueuedKeys._make, first))
    while page:
        yield page
        if len(page) < PAGE_ROWS and sum(len(row.keys.encode()) for row in page) < PAGE_BYTES:
            return
        page = list(map(QueuedKeys._make, query(db.outbox().page(source_id, page[-1]))[0]))


class Deduplicator:
    def __init__(self) -> None:
        self._seen, self._seen_forced, self._seen_indirect = KeySet(), KeySet(), KeySet()

    def rows(self, page: list[QueuedKeys]) -> Iterator[tuple[QueuedKeys, list[str], bool]]:
        """Yield each row, those of its keys that have not come before, and whether all of its keys are new.

        Forced rows come first, so that an object is sent once, and as forced. Retries come last, so that a new change
        starts the count of attempts again.
        """
        page = sorted(sorted(page, key=attrgetter("forced"), reverse=True), key=attrgetter("attempts"))
        for row in page:
            keys = orjson.loads(row.keys)
            new = self.new(keys if None not in keys else [key for key in keys if key is not None], row)
            yield row, new, len(new) == len(keys)

    def new(self, keys: list[str], row: QueuedKeys | None = None) -> list[str]:
        if row and row.via:
            return [key.partition(" ")[2] for key in self._seen_indirect.add([f"{row.via} {key}" for key in keys])]
        if row and row.forced and not row.attempts:
            self._seen.add(keys)
            return self._seen_forced.add(keys)
        return self._seen.add(keys)

    def is_known(self, key: str) -> bool:
        return self._seen.is_known(key)

    def close(self) -> None:
        for seen in (self._seen, self._seen_forced, self._seen_indirect):
            seen.close()


def stored_position(bus_id: int) -> Position | None:
    rows = db.database().query(rows_of(_position, bus_id))[0]
    return Position(**orjson.loads(rows[0][0])) if rows and rows[0][0] else None


def _position(bus_id: int) -> QuerySet[Any]:
    return BusState.objects.filter(bus_id=bus_id).values_list("position")


def compact(lease: Lease, bus: Bus) -> None:
    """Leave one registration for each object, so that a queue that is not being sent stops growing."""
    for source_id in bus.sources.values_list("pk", flat=True):
        _compact(lease, source_id)


def _compact(lease: Lease, source_id: int) -> None:
    outbox, query = db.outbox(), db.database().query
    with closing(Deduplicator()) as deduplicator:
        for page in pages(query, source_id, query(outbox.page(source_id, None))[0]):
            changed = [(row, keys) for row, keys, is_whole in deduplicator.rows(page) if not is_whole]
            if changed:
                lease.commit(
                    outbox.drop_rows([row.id for row, keys in changed if not keys]),
                    *(
                        outbox.store_row(
                            source_id,
                            row.id,
                            keys,
                            via=row.via,
                            forced=row.forced,
                            attempts=row.attempts,
                            age_of=row.id,
                        )
                        for row, keys in changed
                        if keys
                    ),
                )
