"""Turns the queue into batches: a source's changed objects in the run's snapshot, each once, oldest first."""

import pickle
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from tempfile import SpooledTemporaryFile
from typing import Any, Protocol

from more_itertools import chunked

from exchange import db, tracing
from exchange.capture.paging import Reading, checked, matching_keys
from exchange.capture.registering import key_of_via
from exchange.capture.resolving import affected
from exchange.db.compiled import Statement
from exchange.db.outbox import QueuedKeys
from exchange.db.snapshot import Snapshot
from exchange.formats import kinds
from exchange.leases.lease import Lease
from exchange.mapping.rows import all_rows
from exchange.models import Bus, QueueRow
from exchange.models.outgoing import KEYS_PER_ROW, queue_id
from exchange.outgoing import queue
from exchange.outgoing.batch import KeyBatch
from exchange.outgoing.trace_contexts import QueueContexts, packed
from exchange.plugins.changes import SourceView

#: With this many objects or more, batches are joined and threads overlap, unless a hook could notice that.
LARGE = 5000
_JOINED_BATCHES, _JOINED_OBJECTS = 12, 3000
_SPOOL_IN_MEMORY = 4 * 2**20
_EDITS_PER_COMMIT = 50


class Feed(Protocol):
    """What the pipeline has to know about where a batch came from."""

    source: SourceView
    #: True only if no key can be in two batches.
    has_unique_keys: bool

    def progress(self, rest: KeyBatch) -> list[Statement]:
        """Statements to add to the commit of this thread's batch. `rest` is the part that is still unsent."""


class MultiBatchFeed(Feed, Protocol):
    """Where a run's threads get their batches."""

    @property
    def is_exhausted(self) -> bool:
        """True only if it is certain that no batch is left."""

    def take(self) -> KeyBatch | None:
        """The next batch, or None if there are no more."""


class SpooledFeed:
    """A feed that writes its batches to a file first, so that memory stays flat and the run knows its size."""

    def __init__(self, source: SourceView, *, may_join: bool) -> None:
        self.source = source
        self.has_unique_keys = True
        self.objects = 0
        #: How many batches have not been taken.
        self.left = 0
        self._may_join = may_join
        self._size = source.batch_size
        self._batches = SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115
        self._taking = threading.Lock()

    @property
    def is_exhausted(self) -> bool:
        return not self.left

    def take(self) -> KeyBatch | None:
        with self._taking:
            if not self.left:
                return None
            self.left -= 1
            return KeyBatch.loads(self._batches.readline())

    def progress(self, rest: KeyBatch) -> list[Statement]:
        return []

    def close(self) -> None:
        self._batches.close()

    def _add(self, batch: KeyBatch, objects: int) -> None:
        self._batches.write(batch.dumps() + b"\n")
        self.objects += objects
        self.left += 1

    def _widen(self, coming: int) -> None:
        """Use larger batches for a large backlog, since each batch has a fixed cost in transactions."""
        if self._may_join and self.objects + coming >= LARGE:
            size = self.source.batch_size
            self._size = max(size, min(size * _JOINED_BATCHES, _JOINED_OBJECTS))


class QueueFeed(SpooledFeed):
    def __init__(self, source: SourceView, *, may_join: bool) -> None:
        super().__init__(source, may_join=may_join)
        self._edits = SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115
        self._traces = QueueContexts() if tracing.spans() else None

    def take(self) -> KeyBatch | None:
        if (batch := super().take()) and self._traces:
            batch.traces = self._traces.of(batch.keys)
        return batch

    def fill(self, snapshot: Snapshot, lease: Lease, first_page: list[Any]) -> None:
        """Read the source's queue rows in the snapshot, and spool them as batches. Raises Rewritten."""
        with lease.timed(), closing(queue.Deduplicator()) as deduplicator:
            pages = queue.pages(snapshot.query, self.source.pk, first_page)
            with closing(self._parts(pages, deduplicator, snapshot)) as parts:
                for batch in self._joined(parts):
                    self._add(batch, len(batch.keys))
                    self.has_unique_keys &= not batch.forced  # A forced key may also be in an earlier, unforced batch.
                    lease.progress()
        self._batches.seek(0)
        for edits in chunked(self._stored_edits(), _EDITS_PER_COMMIT):
            lease.commit(*edits)

    def close(self) -> None:
        super().close()
        self._edits.close()

    def _parts(
        self, pages: Iterable[list[QueuedKeys]], deduplicator: queue.Deduplicator, snapshot: Snapshot
    ) -> Generator[KeyBatch]:
        """Yield a small batch for each queue row, or several for a row that `_replace` has to split or resolve."""
        for page in pages:
            if self._traces:
                self._traces.read(
                    snapshot, page, lambda via, keys: _resolve(self.source, via, keys, snapshot, lambda _key: False)
                )
            yield from self._parts_of(page, deduplicator, snapshot)

    def _parts_of(
        self, page: list[QueuedKeys], deduplicator: queue.Deduplicator, snapshot: Snapshot
    ) -> Iterator[KeyBatch]:
        rows = list(deduplicator.rows(page))
        indirect: dict[str, list[tuple[QueuedKeys, list[str]]]] = {}
        self._widen(sum(len(keys) for _, keys, _ in rows))
        for row, keys, _ in rows:
            if row.via:
                indirect.setdefault(row.via, []).append((row, keys))
            elif len(keys) > self._size:
                yield from self._replace([row], keys)
            else:
                yield KeyBatch(keys, [row.id], row.forced, row.attempts, written_ms=row.written_ms)
        for via, alike in indirect.items():
            texts = [key for _, keys in alike for key in keys]
            with closing(_resolve(self.source, via, texts, snapshot, deduplicator.is_known)) as found:
                new = (key for some in chunked(found, KEYS_PER_ROW) for key in deduplicator.new(some))
                yield from self._replace([row for row, _ in alike], new)

    def _replace(self, rows: list[QueuedKeys], keys: Iterable[str]) -> Iterator[KeyBatch]:
        """Give these keys new queue rows in place of `rows`, because each queue row must belong to exactly one batch.

        The edits are spooled, and `fill` commits them at its end.
        """
        forced, attempts = any(row.forced for row in rows), min(row.attempts for row in rows)
        for some in chunked(keys, min(self._size, KEYS_PER_ROW)):
            new_id = queue_id().hex
            traces = packed(self._traces.of(some), some) if self._traces else None
            storing = db.outbox().store_row(
                self.source.pk,
                new_id,
                some,
                via=QueueRow.EXACT,
                forced=forced,
                attempts=attempts,
                age_of=rows[0].id,
                traces=traces,
            )
            pickle.dump(storing, self._edits)
            self._widen(len(some))
            yield KeyBatch(some, [new_id], forced, attempts, written_ms=rows[0].written_ms)
        pickle.dump(db.outbox().drop_rows([row.id for row in rows]), self._edits)

    def _stored_edits(self) -> Iterator[Statement]:
        end = self._edits.tell()
        self._edits.seek(0)
        while self._edits.tell() < end:
            yield pickle.load(self._edits)

    def _joined(self, parts: Iterable[KeyBatch]) -> Iterator[KeyBatch]:
        batch = None
        for part in parts:
            if batch and self._fits(batch, part):
                if part.keys and part.written_ms and batch.written_ms:
                    batch.written_ms = min(batch.written_ms, part.written_ms)
                batch.keys += part.keys
                batch.rows += part.rows
            else:
                if batch:
                    yield batch
                batch = part
        if batch:
            yield batch

    def _fits(self, batch: KeyBatch, part: KeyBatch) -> bool:
        is_alike = not part.keys or (batch.forced, batch.attempts) == (part.forced, part.attempts)
        has_room = len(batch.keys) + len(part.keys) <= self._size
        return is_alike and has_room and len(batch.rows) < max(self._size, _JOINED_OBJECTS)


def _resolve(
    source: SourceView, via: str, texts: list[str], snapshot: Snapshot, is_known: Callable[[str], bool]
) -> Generator[str]:
    """The keys of the objects that an indirect registration (one with a `via`) stands for."""
    if not texts:
        return
    reading = checked(snapshot)
    if via.startswith(QueueRow.FORMER):
        yield from _writable(source, _deleted(source, via, texts, reading), reading)
    found = affected(source, via, texts, reading, is_known)
    yield from _writable(source, found, reading) if via == QueueRow.WITHDRAWN else found


def _deleted(source: SourceView, via: str, texts: list[str], reading: Reading) -> list[str]:
    """After a change of key fields, the old keys that no row has any more.

    Each gets a tombstone, or the message of the object that now has that key.
    """
    if (former := key_of_via(source.model, via)) is None:
        return []
    living = set(matching_keys(all_rows(source.model), former, texts, former, reading))
    return [key for key in map(former.canonical, texts) if key not in living]


def _writable(source: SourceView, keys: Iterable[str], reading: Reading) -> Iterator[str]:
    """Drop old keys that the bus's key serde cannot write, since they would stop the bus."""
    with reading():
        has_typed_keys = any(
            map(kinds.parses_keys, Bus.objects.filter(sources=source.pk).values_list("key_serde", flat=True))
        )
    return (key for key in keys if not has_typed_keys or source.document.key.parse(key) is not None)
