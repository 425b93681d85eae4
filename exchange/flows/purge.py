"""Removes rows whose bus, source or subscription is gone, in short statements that lock none of the host's tables."""

from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.db.models import Max, Min, Model, QuerySet

from exchange import db
from exchange.models import (
    Attempt,
    Backfill,
    Bus,
    BusState,
    Claim,
    Dependency,
    Event,
    ExportRun,
    IncomingMessage,
    JournalRow,
    KeptDecision,
    LoggedChange,
    Match,
    MatchScan,
    MessageHash,
    QueueRow,
    RetryRow,
    Seek,
    SentKey,
    SharedBatch,
    Source,
    Subscription,
    SubscriptionState,
    UnconfirmedSend,
    Verification,
    Version,
)

_ROWS_AT_ONCE = 2000
_IDS_AT_ONCE = 50_000

#: For each kind of owner, the models with a column `<owner>_id`. Each large table has an index that begins with it.
OWNED: dict[type[Model], tuple[type[Model], ...]] = {
    Source: (QueueRow, RetryRow, LoggedChange, MessageHash, SentKey, UnconfirmedSend, Backfill, Match, MatchScan),
    Bus: (Event, SharedBatch, BusState, Verification, ExportRun),
    Subscription: (Claim, Seek, SubscriptionState, IncomingMessage, KeptDecision, MessageHash, Version, Verification),
}


def purge_orphans(*owners: type[Model]) -> int:
    """Removes the rows of deleted owners of these kinds, by default of all kinds. Returns how many it removed."""
    count = 0
    for owner in owners or OWNED:
        if owner is Bus:
            count += _purge_journal()
        column = f"{owner._meta.model_name}_id"
        for model in OWNED[owner]:
            for pk in _owners_in(model, column):
                if not owner._default_manager.filter(pk=pk).exists():
                    count += purge(model._default_manager.filter(**{column: pk}))
    return count


def purge_on_commit(owner: type[Model]) -> None:
    """Purges after the commit. The hourly clean-up removes whatever a crash or an error leaves behind."""
    transaction.on_commit(lambda: purge_orphans(owner), robust=True)


def _owners_in(model: type[Model], column: str) -> Iterator[int]:
    """Yields each owner's id with one index lookup apiece. DISTINCT would read the whole table."""
    ordered = model._default_manager.order_by(column).values_list(column, flat=True)
    pk = ordered.filter(**{f"{column}__isnull": False}).first()
    while pk is not None:
        yield pk
        pk = ordered.filter(**{f"{column}__gt": pk}).first()


def _purge_journal() -> int:
    """The journal has no index by bus, so it is searched in ranges of ids."""
    count, last = 0, JournalRow.objects.aggregate(id=Max("pk"))["id"]
    orphans, start = JournalRow.objects.exclude(bus__in=Bus.objects.all()), 0
    while last and (start := JournalRow.objects.filter(pk__range=(start, last)).aggregate(id=Min("pk"))["id"]):
        count += purge(orphans.filter(pk__gte=start, pk__lt=start + _IDS_AT_ONCE))
        start += _IDS_AT_ONCE
    return count


def purge(rows: QuerySet[Any]) -> int:
    count = 0
    while ids := list(rows.order_by().values_list("pk", flat=True)[:_ROWS_AT_ONCE]):
        with db.triggers().atomic():
            if rows.model is IncomingMessage:
                Attempt.objects.filter(message__in=ids).delete()
                Dependency.objects.filter(message__in=ids).delete()
            count += rows.model._default_manager.filter(pk__in=ids).delete()[0]
    return count
