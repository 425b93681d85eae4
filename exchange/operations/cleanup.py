"""Applies retention, in short transactions. Nothing unsent or unprocessed is ever removed."""

import datetime as dt
from collections.abc import Iterator
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from more_itertools import chunked

from exchange import db
from exchange.flows.purge import purge_orphans
from exchange.incoming.overtaking import mark_overtaken
from exchange.models import (
    Attempt,
    Dependency,
    ExportRun,
    IncomingMessage,
    JournalRow,
    MessageHash,
    OutgoingMessage,
    Retention,
    Subscription,
)
from exchange.models.entries import entries_in_row
from exchange.outgoing.upkeep import tidy_buses

_ROWS_AT_ONCE = 5000
# One row of the journal can hold a thousand messages, so deletions are limited by messages too.
_MESSAGES_AT_ONCE = 100_000


def clean_up() -> dict[str, int]:
    """Returns how many rows of each kind it removed."""
    tidy_buses()
    purge_orphans()
    retention, now = Retention.get(), db.database().clock()
    for subscription in Subscription.objects.all():
        mark_overtaken(subscription.messages.all())

    def older(rows: QuerySet[Any], days: int) -> QuerySet[Any]:
        return rows.filter(created_at__lt=now - dt.timedelta(days=days))

    ended_runs = ExportRun.objects.exclude(status__in=[*ExportRun.ACTIVE, ExportRun.Status.IN_DOUBT]).filter(
        ~Exists(JournalRow.objects.filter(run=OuterRef("pk")))
    )
    expired: dict[Any, QuerySet[Any]] = {
        MessageHash: older(MessageHash.objects.all(), retention.hash_days),
        OutgoingMessage: older(JournalRow.objects.all(), retention.outgoing_days),
        ExportRun: older(ended_runs, retention.run_days),
        IncomingMessage: _expired_incoming(retention, now),
    }
    removed = {str(model._meta.verbose_name_plural): _delete(rows) for model, rows in expired.items()}
    for model in (Attempt, Dependency):
        _delete(model.objects.filter(~Exists(IncomingMessage.objects.filter(pk=OuterRef("message_id")))))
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
    count = 0
    for part in _id_ranges(rows):
        found = list(part.order_by("pk").values_list("pk", entries_in_row(rows.model)))
        for some in chunked(found, max(_MESSAGES_AT_ONCE // max((size for _pk, size in found), default=1), 1)):
            # The filter is applied again, because a hash may have been renewed meanwhile.
            deleted = rows.filter(pk__range=(some[0][0], some[-1][0])).delete()[0]
            count += sum(size for _pk, size in some) if rows.model is JournalRow else deleted
    return count


def _id_ranges(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    """Splits the rows by ranges of the whole table's ids, so that each statement is short even if it finds nothing."""
    ids = rows.model.objects.order_by("pk").values_list("pk", flat=True)
    start, end = ids.first(), ids.last()
    while start is not None and start <= end:
        following = ids.filter(pk__gte=start)[_ROWS_AT_ONCE:].first()
        yield rows.filter(pk__range=(start, end if following is None else following - 1))
        start = following
