"""Sends a bus's existing objects, a slice in each run, so that live changes keep flowing."""

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from exchange import db
from exchange.capture import matches
from exchange.capture.paging import checked, page_after
from exchange.capture.registering import register_keys
from exchange.leases.lease import Lease
from exchange.mapping.parents import parents_first
from exchange.models import Backfill, Bus, QueueRow

ROWS_PER_RUN = 20_000


@transaction.atomic
def start_backfill(bus: Bus, started_by: str) -> int:
    """Start from the beginning, even if one is under way. Returns about how many rows there are."""
    Backfill.objects.filter(source__bus=bus).delete()
    backfills = Backfill.objects.bulk_create(
        Backfill(
            source=source, started_by=started_by, total=db.database().estimate(source.usable_document().matching())
        )
        for source in bus.sources.all()
    )
    for backfill in backfills:
        matches.withdraw(backfill.source)
    return sum(backfill.total for backfill in backfills)


def register_next(lease: Lease, bus: Bus) -> None:
    """Register the next slice, in source order, unless the last one still waits."""
    backfills = list(unfinished(bus.pk).select_related("source").order_by("source__order", "source_id"))
    if _unsent(backfills):
        return
    room, by_source = ROWS_PER_RUN, {backfill.source: backfill for backfill in backfills}
    for source in parents_first(by_source):
        backfill = by_source[source]
        if room and not backfill.exhausted:
            room -= _register(lease, backfill, room)


def finish(bus: Bus) -> bool:
    """Close the backfills whose rows have all been sent. Returns whether another run would move on."""
    backfills = list(unfinished(bus.pk))
    done = [backfill.pk for backfill in backfills if backfill.exhausted and not _unsent([backfill])]
    if done:
        with db.database().transaction():
            Backfill.objects.filter(pk__in=done).update(finished_at=timezone.now())
    return len(done) < len(backfills) and not _unsent(backfills)


def unfinished(bus_id: int) -> QuerySet[Backfill]:
    return Backfill.objects.filter(source__bus_id=bus_id, finished_at=None)


def _unsent(backfills: list[Backfill]) -> bool:
    sources = [backfill.source_id for backfill in backfills]
    with db.database().transaction():
        return QueueRow.objects.filter(source__in=sources, forced=True, attempts=0).exists()


def _register(lease: Lease, backfill: Backfill, limit: int) -> int:
    document = backfill.source.usable_document()
    with lease.timed(), checked(db.database().join_snapshot(lease_id=lease.pk))():
        page = page_after(backfill.cursor, document.matching(), document.key, limit)
    with lease.transaction():
        register_keys(backfill.source_id, page.keys, forced=True)
        Backfill.objects.filter(pk=backfill.pk).update(
            cursor=page.cursor, registered=backfill.registered + page.rows, exhausted=page.rows < limit
        )
    return page.rows
