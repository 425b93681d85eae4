"""Remembers which objects have matched a source's filter, since only those may get a tombstone.

A deleted row cannot be asked whether it matched, and a trigger could not follow the filter's relations cheaply.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from more_itertools import chunked

from exchange import db
from exchange.capture import paging
from exchange.capture.registering import key_of_via, register_keys
from exchange.db.base import fetch
from exchange.errors import ExchangeError
from exchange.flows.purge import purge
from exchange.leases.lease import Lease
from exchange.mapping.document import Document
from exchange.mapping.keys import MAX_KEY_BYTES
from exchange.mapping.rows import all_rows
from exchange.models import BusState, Match, MatchScan, QueueRow, Registration, Source
from exchange.models.outgoing import KEYS_PER_ROW

# Saving a source scans at most this many pages, which keeps the form quick. The bus's next run scans the rest.
_PAGES_IN_EDIT = 5


def remembered(source_id: int, keys: Collection[str]) -> set[str]:
    return {key for (key,) in fetch(*db.outbox().matches(source_id, list(keys)))} if keys else set()


def remember(source_id: int, keys: Iterable[str]) -> None:
    """Does nothing for a source without a filter."""
    if Source.objects.filter(pk=source_id).exclude(filter={}).exists():
        for some in chunked((key for key in keys if len(key.encode()) <= MAX_KEY_BYTES), paging.ROWS):
            db.database().query(*db.outbox().add_matches(source_id, some))


def withdraw(source: Source) -> None:
    """Have the next run send a tombstone for each object that has matched, and no longer does."""
    if source.filter:
        register_keys(source.pk, [""], via=QueueRow.WITHDRAWN)


def withdrawn(source_id: int, document: Document, reading: paging.Reading) -> Iterator[str]:
    """The keys of objects that are remembered as matching, but no longer match."""
    stored = Match.objects.filter(source_id=source_id).order_by("key").values_list("key", flat=True)
    later, key = stored, document.key
    while True:
        with reading():
            keys = list(later[:KEYS_PER_ROW])
        living = set(paging.matching_keys(document.matching(), key, keys, key, reading, is_loose=True))
        yield from (text for text in keys if text not in living)
        if len(keys) < KEYS_PER_ROW:
            return
        later = stored.filter(key__gt=keys[-1])


def start_scan(source: Source, *, is_filtered: bool, was_unfiltered: bool) -> None:
    """Start recording which rows match, after the filter or the key has changed.

    Those rows may already be in the topic, so they will need a tombstone when they go.
    """
    earlier = MatchScan.objects.filter(source=source)
    was_unfiltered = was_unfiltered or earlier.filter(was_unfiltered=True).exists()
    earlier.delete()
    if is_filtered:
        scan = MatchScan.objects.create(source=source, was_unfiltered=was_unfiltered)
        transaction.on_commit(lambda: any(_advance(scan.pk) for _ in range(_PAGES_IN_EDIT)), robust=True)
    else:
        unused = Match.objects.filter(source=source.pk, source__filter={})
        transaction.on_commit(lambda: purge(unused), robust=True)


def scans(bus_id: int) -> QuerySet[MatchScan]:
    return MatchScan.objects.filter(source__bus_id=bus_id)


def finish_scans(lease: Lease, bus_id: int) -> None:
    """Complete the bus's scans. Until then, a run cannot tell which objects need a tombstone."""
    for pk in list(scans(bus_id).values_list("pk", flat=True)):
        while not _advance(pk, lease):
            lease.check()


def _advance(pk: int, lease: Lease | None = None) -> bool:
    """Scan one page, and return whether the scan has ended. An edit and a run may do this at the same time."""
    if (scan := MatchScan.objects.select_related("source").filter(pk=pk).first()) is None:
        return True
    try:
        document = scan.source.usable_document()
    except ExchangeError:
        return True  # No run sends a broken source. The scan stays, and goes on once the source is corrected.
    sends_all = scan.was_unfiltered and BusState.objects.filter(bus_id=scan.source.bus_id, sequence__gt=0).exists()
    rows = all_rows(document.model) if sends_all else document.matching()
    present = db.database().join_snapshot(lease_id=lease.pk if lease else None)
    with lease.timed() if lease else nullcontext(), paging.checked(present)():
        page = paging.page_after(scan.cursor, rows, document.key, paging.ROWS)
    remember(scan.source_id, page.keys)
    is_last = page.rows < paging.ROWS
    if is_last and sends_all:
        remember(scan.source_id, _waiting(scan.source, document))
    with db.database().transaction():
        if is_last:
            MatchScan.objects.filter(pk=pk).delete()
        else:
            MatchScan.objects.filter(pk=pk, cursor=scan.cursor).update(cursor=page.cursor)
    return is_last


def _waiting(source: Source, document: Document) -> Iterator[str]:
    """The keys in the queue. Read them after the table, so that an object deleted meanwhile is in one or the other."""
    waiting: Any = Registration.objects.filter(source=source).order_by().values_list("via", "key")
    for via, text in waiting.iterator(paging.ROWS):
        if via == QueueRow.EXACT:
            yield text
        elif via == QueueRow.UNPARSED:
            yield document.key.canonical(text)
        elif via.startswith(QueueRow.FORMER) and (former := key_of_via(document.model, via)):
            yield former.canonical(text)
