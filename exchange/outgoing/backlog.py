"""A source's waiting objects at the run's moment, cut into batches."""

import threading
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, groupby, islice, starmap
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import orjson
from django.core.exceptions import FieldDoesNotExist
from django.db.models import Exists, Min, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from exchange import db
from exchange.capture.registering import keys_of, register_keys
from exchange.changes import SourceView
from exchange.chunks import chunks
from exchange.db.base import Waiting
from exchange.mapping.document import Document
from exchange.mapping.keys import Key
from exchange.mapping.rows import all_rows
from exchange.models import Bus, Registration, Source
from exchange.outgoing.portion import Portion

_IN_MEMORY = 8 * 2**20
_RESOLVED_TOGETHER = 1000
#: Below this many objects, a run goes strictly batch by batch.
LARGE = 5000
# Limits on batches that travel together.
_JOINED_BATCHES, _JOINED_OBJECTS, _JOINED_BYTES = 12, 3000, 4 * 2**20


def due_registrations() -> QuerySet[Registration]:
    return Registration.objects.filter(Q(due_at=None) | Q(due_at__lte=Now()))


def sources_with_changes(bus_id: int) -> QuerySet[Any]:
    due = due_registrations().filter(source=OuterRef("pk"))
    return Source.objects.filter(Exists(due), bus_id=bus_id).values_list("pk")


def compact(bus: Bus) -> None:
    """Leave one registration for each object. Call it under the bus's lock."""
    for source_id in bus.sources.values_list("pk", flat=True):
        db.database().compact_registrations(source_id)


class Backlog:
    """Spooled to a file, so that memory stays flat and no transaction outlasts the listing."""

    def __init__(self, source: SourceView, snapshot: str | None) -> None:
        self.source = source
        self.snapshot = snapshot
        self.objects = 0
        self.batches = 0
        #: Whether portions are produced in the order in which they were taken.
        self.in_order = False
        #: Whether small batches may travel together, which spreads their transactions' cost. No hook may tell.
        self.may_join = False
        self._joined = 1
        self._last_produced: threading.Event | None = None
        self._taken = 0
        self._taking = threading.Lock()

    def __enter__(self) -> Self:
        self._spool = SpooledTemporaryFile(_IN_MEMORY)
        if few := db.database().few_waiting(self.source.pk, self.snapshot):
            self._store(chunks(few, self.source.batch_size))
        else:
            with db.database().snapshot(self.snapshot, writable=True):
                _resolve(self.source)
                self._store(db.database().waiting(self.source.pk, exact=True, size=self.source.batch_size))
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def portions(self, stop: threading.Event) -> Generator[Portion, None, None]:
        while not stop.is_set() and (portion := self._take()):
            yield portion
            if self.may_join and self.objects >= LARGE:
                fitting = min(_JOINED_OBJECTS, _JOINED_BYTES * len(portion.waiting) // (portion.bytes + 1))
                self._joined = max(1, min(2 * self._joined, _JOINED_BATCHES, fitting // self.source.batch_size))

    def _store(self, batches: Iterable[list[Any]]) -> None:
        for batch in batches:
            self._spool.write(orjson.dumps(batch, option=orjson.OPT_APPEND_NEWLINE))
            self.objects += len(batch)
            self.batches += 1
        self._spool.seek(0)

    def _take(self) -> Portion | None:
        with self._taking:
            if not (count := min(self._joined, self.batches - self._taken)):
                return None
            self._taken += count
            waiting = list(starmap(Waiting, chain.from_iterable(map(orjson.loads, islice(self._spool, count)))))
            portion = Portion(waiting, self._last_produced if self.in_order else None)
            self._last_produced = portion.produced
            return portion


def _resolve(source: SourceView) -> None:
    """Replace what a child's or related row's trigger registered by the keys of the objects concerned.

    A trigger could not do this: it does not see a product that is just being moved into the renamed category.
    """
    indirect = Registration.objects.filter(source_id=source.pk).exclude(via=Registration.EXACT)
    if not (oldest := indirect.aggregate(oldest=Min("created_at"))["oldest"]):
        return
    for rows in db.database().waiting(source.pk, exact=False, size=_RESOLVED_TOGETHER):
        batch = list(starmap(Waiting, rows))
        for via, group in groupby(batch, lambda waiting: waiting.via):
            texts = [waiting.key for waiting in group]
            register_keys(source.pk, _keys(source.document, via, texts), created_at=oldest)
        db.database().delete_registrations(waiting.ids for waiting in batch)


def _keys(document: Document, via: str, texts: list[str]) -> Iterator[str]:
    if via == Registration.UNPARSED:
        yield from map(document.key.canonical, texts)
        return
    rows = all_rows(document.model)
    try:
        match = Key(document.model, via.split(","))
    except FieldDoesNotExist:
        # EVERYTHING, or a path that a migration has renamed since: too much is better than too little.
        yield from keys_of(document.key, rows)
        return
    for condition in match.filters(list(filter(None, map(match.parse, texts)))):
        yield from keys_of(document.key, rows.filter(condition))
