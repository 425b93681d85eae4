"""Applies retention, in short transactions. Nothing unsent or unprocessed is ever removed."""

import datetime as dt
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from exchange import db
from exchange.models import Attempt, Bus, ExportRun, IncomingMessage, MessageHash, OutgoingMessage, Parcel, Retention
from exchange.operations.purge import purge_orphans
from exchange.outgoing import backlog, doubts

_ROWS_AT_ONCE = 5000


def clean_up() -> dict[str, int]:
    """Returns how many rows of each kind it removed."""
    for bus in Bus.objects.all():
        # A paused or disabled bus has no run to do this.
        with db.database().bus_lock(bus.pk, wait=False) as lock:
            if lock:
                doubts.mark_dead_runs(bus.pk)
                backlog.compact(bus)
                Parcel.objects.filter(bus=bus).delete()  # A killed run leaves them.

    purge_orphans()
    retention, now = Retention.get(), db.database().clock()

    def older(rows: QuerySet[Any], days: int) -> QuerySet[Any]:
        return rows.filter(created_at__lt=now - dt.timedelta(days=days))

    ended_runs = ExportRun.objects.exclude(status__in=[*ExportRun.ACTIVE, ExportRun.Status.IN_DOUBT]).filter(
        ~Exists(OutgoingMessage.objects.filter(run=OuterRef("pk")))
    )
    expired = [
        older(MessageHash.objects.all(), retention.hash_days),
        older(OutgoingMessage.objects.all(), retention.outgoing_days),
        older(ended_runs, retention.run_days),
        _expired_incoming(retention, now),
    ]
    removed = {str(rows.model._meta.verbose_name_plural): _delete(rows) for rows in expired}
    _delete(Attempt.objects.filter(~Exists(IncomingMessage.objects.filter(pk=OuterRef("message_id")))))
    return removed


def _expired_incoming(retention: Retention, now: dt.datetime) -> QuerySet[IncomingMessage]:
    kept = {
        IncomingMessage.Status.PROCESSED: retention.processed_days,
        IncomingMessage.Status.CANCELLED: retention.cancelled_days,
        IncomingMessage.Status.DISCARDED: retention.discarded_days,
        IncomingMessage.Status.DEAD: retention.dead_days,
    }
    expired = Q()
    for status, days in kept.items():
        if days is not None:
            expired |= Q(status=status, finished_at__lt=now - dt.timedelta(days=days))
    return IncomingMessage.objects.filter(expired)


def _delete(rows: QuerySet[Any]) -> int:
    count, remaining = 0, rows
    while ids := list(remaining.order_by("pk").values_list("pk", flat=True)[:_ROWS_AT_ONCE]):
        # Through the filter again: a hash may have been renewed meanwhile.
        count += rows.filter(pk__in=ids).delete()[0]
        remaining = rows.filter(pk__gt=ids[-1])
    return count
