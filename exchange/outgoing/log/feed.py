"""Turns the change log into batches: the ids of a source's changes in the run's snapshot, in sending order."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from exchange import db
from exchange.db.change_log import FIRST_PAGE, Changes, streamed
from exchange.db.outbox import Position
from exchange.db.snapshot import Snapshot
from exchange.leases.lease import Lease
from exchange.outgoing import reading
from exchange.outgoing.batch import KeyBatch
from exchange.outgoing.feed import SpooledFeed
from exchange.outgoing.log.ordering import corrections
from exchange.plugins.changes import SourceView


class LogFeed(SpooledFeed):
    def __init__(self, source: SourceView, *, may_join: bool) -> None:
        super().__init__(source, may_join=may_join)
        self._corrections: dict[str, str] = {}
        self._only_page: list[Any] = []

    def fill(self, snapshot: Snapshot, lease: Lease, first_page: list[Any], after: Position | None) -> None:
        with lease.timed():
            if len(first_page) < FIRST_PAGE:
                self._only_page = first_page
                may_be_late = self._list([first_page], lease) and self.objects > 1
            else:
                with snapshot.reading():
                    may_be_late = self._list(streamed(db.log().listing(self.source.pk, after)), lease)
            if may_be_late:
                with snapshot.reading():
                    self._corrections = corrections(db.log().versions(self.source.pk, after))
        self._batches.seek(0)

    def take(self) -> KeyBatch | None:
        if (batch := super().take()) and self._corrections:
            batch.rows = [self._corrections.get(one, one) for one in batch.rows]
        return batch

    def read(self, snapshot: Snapshot, batch: KeyBatch) -> Changes:
        log = db.log()
        return log.take_from_page(self._only_page, batch.rows) or log.read_batch(snapshot, self.source.pk, batch.rows)

    def _list(self, pages: Iterable[list[Any]], lease: Lease) -> bool:
        """Spool the listed changes as batches. Returns whether any of them may have been logged out of order."""
        may_be_late = False
        for page in pages:
            ids, sizes, flags, *_ = zip(*page, strict=True)
            may_be_late = may_be_late or any(flags)
            self._widen(len(ids))
            for start in range(0, len(ids), self._size):
                for some in _fitting(ids[start : start + self._size], sizes[start : start + self._size]):
                    self._add(KeyBatch([], some), len(some))
            lease.progress()
        return may_be_late


def _fitting(ids: tuple[str, ...], sizes: tuple[int, ...]) -> Iterator[list[str]]:
    """Split a batch in halves until each part fits in memory."""
    if len(ids) == 1 or sum(sizes) <= reading.MAX_BYTES:
        return iter([list(ids)])
    middle = len(ids) // 2
    return chain(_fitting(ids[:middle], sizes[:middle]), _fitting(ids[middle:], sizes[middle:]))
