"""Sends a bus's existing objects, a slice in each run, so that live changes keep flowing."""

import logging
from functools import lru_cache
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from exchange import db
from exchange.capture import matches
from exchange.capture.paging import checked, page_after
from exchange.capture.registering import register_keys
from exchange.leases.lease import Lease
from exchange.mapping.names import unknown
from exchange.mapping.parents import parents_first
from exchange.models import Backfill, Bus, QueueRow, Source
from exchange.outgoing.backfill_filter import check_backfill_filter, filter_fault, rows_to_send

ROWS_PER_RUN = 20_000
#: The most partial backfills that one bus can have under way.
MAX_PARTIAL = 100

logger = logging.getLogger("exchange")


def start_backfill(bus: Bus, started_by: str, *, source: str = "", filter: Any = None, may_edit: bool = True) -> int:
    """Start a backfill of every source, or only of the model `source`. Returns an estimate of its rows.

    A full backfill (no filter) replaces those sources' running backfills, and sends tombstones for objects that no
    longer match the source's own filter. A partial one runs beside the others, and replaces only a backfill with the
    same filter. Unless the user `may_edit` the source, the filter can read no more than the source does.

    Raises ValidationError, keyed "source" or "filter", and ExchangeError for a source that a deploy has broken.
    """
    given = {} if filter is None else filter
    is_partial = given != {}
    backfills = []
    for chosen in _chosen(bus, source, is_partial=is_partial):
        document = chosen.usable_document()
        if is_partial:
            check_backfill_filter(chosen, given, may_edit=may_edit)
        total = db.database().estimate(rows_to_send(document, given))
        backfills.append(Backfill(source=chosen, started_by=started_by, filter=given, total=total))
    with transaction.atomic():
        _make_room(bus, [backfill.source for backfill in backfills], given)
        for backfill in Backfill.objects.bulk_create(backfills):
            if not is_partial:
                matches.withdraw(backfill.source)
    return sum(backfill.total for backfill in backfills)


def register_next(lease: Lease, bus: Bus) -> None:
    """Register the next slice of rows, in source order, unless the previous slice is still in the queue."""
    backfills = list(unfinished(bus.pk).select_related("source").order_by("source__order", "source_id", "pk"))
    if _unsent(backfills):
        return
    room, sources = ROWS_PER_RUN, list(parents_first(dict.fromkeys(backfill.source for backfill in backfills)))
    # A partial backfill goes before the full one of its source, which may take hours.
    for backfill in sorted(backfills, key=lambda one: (sources.index(one.source), not one.filter)):
        if room and not backfill.exhausted and not _is_blocked(backfill):
            room -= _register(lease, backfill, room)


def finish(bus: Bus) -> bool:
    """Close the backfills whose rows have all been sent. Returns whether another run would make progress."""
    backfills = list(unfinished(bus.pk))
    done = [backfill.pk for backfill in backfills if backfill.exhausted and not _unsent([backfill])]
    if done:
        with db.database().transaction():
            Backfill.objects.filter(pk__in=done).update(finished_at=timezone.now())
    return any(one.pk not in done and not _is_blocked(one) for one in backfills) and not _unsent(backfills)


def unfinished(bus_id: int) -> QuerySet[Backfill]:
    return Backfill.objects.filter(source__bus_id=bus_id, finished_at=None)


def _chosen(bus: Bus, label: str, *, is_partial: bool) -> list[Source]:
    sources = list(bus.sources.all())
    chosen = [one for one in sources if one.model == label] or [
        one for one in sources if label.lower() in ("", one.model.lower())
    ]
    if label and not chosen:
        raise ValidationError({"source": unknown(f'"{bus}"', label, [one.model for one in sources])})
    if is_partial and len(chosen) != 1:
        text = _("A filter is about one model. Choose its source: %(known)s.")
        raise ValidationError({"source": text % {"known": ", ".join(one.model for one in sources) or "—"}})
    return chosen


def _make_room(bus: Bus, sources: list[Source], given: dict[str, Any]) -> None:
    """Delete the backfills that the new ones replace, and finished ones. Raises ValidationError at the limit."""
    replaced = Backfill.objects.filter(source__in=sources)
    (replaced.filter(filter=given) if given else replaced).delete()
    # While a full backfill runs, its finished sources are kept, because they are part of its progress.
    finished = Backfill.objects.filter(source__bus=bus).exclude(finished_at=None)
    (finished.exclude(filter={}) if unfinished(bus.pk).filter(filter={}).exists() else finished).delete()
    if given and unfinished(bus.pk).exclude(filter={}).count() >= MAX_PARTIAL:
        text = _("%(most)d partial backfills of this bus are under way. Wait for them, or start a whole one.")
        raise ValidationError({"filter": text % {"most": MAX_PARTIAL}})


def _unsent(backfills: list[Backfill]) -> bool:
    sources = [backfill.source_id for backfill in backfills]
    with db.database().transaction():
        return QueueRow.objects.filter(source__in=sources, forced=True, attempts=0).exists()


def _is_blocked(backfill: Backfill) -> bool:
    """Whether this process cannot read the backfill's filter, as during a deploy.

    The backfill is then skipped, so that live changes keep flowing.
    """
    if fault := filter_fault(backfill):
        _warn_once(backfill.pk, backfill.source.model, fault)
    return bool(fault)


@lru_cache(maxsize=MAX_PARTIAL)
def _warn_once(pk: int, model: str, fault: str) -> None:
    logger.warning("The partial backfill %s of %s waits, as this process cannot read its filter. %s", pk, model, fault)


def _register(lease: Lease, backfill: Backfill, limit: int) -> int:
    document = backfill.source.usable_document()
    rows = rows_to_send(document, backfill.filter)
    with lease.timed(), checked(db.database().join_snapshot(lease_id=lease.pk))():
        page = page_after(backfill.cursor, rows, document.key, limit)
    with lease.transaction():
        register_keys(backfill.source_id, page.keys, forced=True)
        Backfill.objects.filter(pk=backfill.pk).update(
            cursor=page.cursor, registered=backfill.registered + page.rows, exhausted=page.rows < limit
        )
    return page.rows
