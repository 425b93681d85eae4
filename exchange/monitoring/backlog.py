"""A flow's backlog. Counts are capped, so that a page stays fast however much waits."""

import datetime as dt
from dataclasses import dataclass
from typing import Any, Self

from django.db.models import Avg, Min, QuerySet, Sum
from django.utils import timezone

from exchange import db
from exchange.models import Bus, Event, IncomingMessage, LoggedChange, QueueRow, Registration, RetryRow, Subscription
from exchange.models.entries import entries_in_row
from exchange.outgoing import holding

COUNT_CAP = 10_000
# An estimate counts the keys in this many rows of the queue, and assumes the same average in the rest.
_ROWS_SUMMED = 100_000


def capped_count(rows: QuerySet[Any], cap: int | None = None) -> int:
    """Count up to `cap`, by default COUNT_CAP. A result of `cap + 1` means "more than `cap`"."""
    return rows.order_by().values("pk")[: (cap or COUNT_CAP) + 1].count()


def _oldest_first(model: Any, owner: str, pk: int) -> QuerySet[Any]:
    # Given an equality, the planner may walk the primary key instead of (owner, id), past millions of other rows.
    order = (owner, *{QueueRow: ("xid", "pk"), LoggedChange: ("xid",)}.get(model, ("pk",)))
    return model.objects.filter(**{f"{owner}__gte": pk, f"{owner}__lte": pk}).order_by(*order)


def _estimate(rows: QuerySet[Any]) -> int:
    count = db.database().estimate(rows)
    if rows.model is not QueueRow:
        return count
    return round(count * rows[:_ROWS_SUMMED].aggregate(size=Avg("size", default=0))["size"])


def set_aside_among(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Narrow registrations, events or logged changes to the ones that are set aside."""
    if rows.model is LoggedChange:
        return rows & holding.set_aside()
    # Both conditions, since each table's partial index has one of them.
    return rows.filter(attempts__gt=0, due_at__isnull=False)


def _listed_as(rows: QuerySet[Any]) -> Any:
    return (Registration if rows.model in Registration.STORED_IN else rows.model)._meta


@dataclass(frozen=True)
class Backlog:
    """Each number is a `capped_count`, or a sum of several."""

    #: A query set for each queue that is not empty.
    queues: list[QuerySet[Any]]
    waiting: int
    #: How many items have failed, and will be tried again.
    retrying: int
    #: How many items need a person: dead letters, and objects or events that are out of attempts.
    dead: int
    oldest: dt.datetime | None

    @classmethod
    def of(cls, flow: Bus | Subscription) -> Self:
        if isinstance(flow, Subscription):
            status = IncomingMessage.Status
            inbox = IncomingMessage.objects.filter(subscription=flow)
            waiting = _oldest_first(IncomingMessage, "subscription_id", flow.pk).filter(
                status__in=IncomingMessage.WAITING, blocked=False
            )
            # The longer a blocked message has waited, the later it is due.
            queues = [waiting, inbox.filter(blocked=True).order_by("-due_at")]
            return cls._measure(queues, [inbox.filter(status=status.RETRYING)], [inbox.filter(status=status.DEAD)])
        sources = [source.pk for source in flow.sources.all()]
        failed: list[QuerySet[Any]] = [RetryRow.objects.filter(source__in=sources, attempts__gt=0), flow.events.all()]
        # A bus that sends state has logged changes too, if it sent changes before.
        logging = list(holding.sources_with_log(flow.pk).values_list("pk", flat=True))
        failed += [holding.set_aside().filter(source__in=logging)] if logging else []
        return cls._measure(
            [
                *(_oldest_first(LoggedChange, "source_id", pk) for pk in logging),
                *(_oldest_first(model, "source_id", pk) for pk in sources for model in Registration.STORED_IN),
                _oldest_first(Event, "bus_id", flow.pk),
            ],
            [rows.filter(due_at__lt=Registration.NEVER) for rows in failed],
            [rows.filter(due_at=Registration.NEVER) for rows in failed],
        )

    @classmethod
    def _measure(cls, queues: list[QuerySet[Any]], retrying: list[QuerySet[Any]], dead: list[QuerySet[Any]]) -> Self:
        starts, waiting = {}, 0
        for rows in queues:
            first = rows[: COUNT_CAP + 1].aggregate(start=Min("created_at"), count=Sum(entries_in_row(rows.model)))
            if first["start"]:
                starts[rows] = first["start"]
                waiting += min(first["count"], COUNT_CAP + 1)
        return cls(
            queues=list(starts),
            waiting=waiting,
            retrying=sum(map(capped_count, retrying)) if starts else 0,
            dead=sum(map(capped_count, dead)),
            oldest=min(starts.values(), default=None),
        )

    @property
    def age(self) -> dt.timedelta | None:
        return max(timezone.now() - self.oldest, dt.timedelta()) if self.oldest else None

    @property
    def failed(self) -> int:
        return self.retrying + self.dead

    @property
    def queue(self) -> Any:
        """The `_meta` of the model whose admin list shows the backlog, or None if nothing waits."""
        return _listed_as(self.queues[0]) if self.queues else None

    @property
    def failed_queue(self) -> Any:
        """The `_meta` of the model whose admin list shows what a bus has set aside."""
        queues = (rows for rows in self.queues if rows.model is not QueueRow)
        failed = (rows for rows in queues if set_aside_among(rows).exists())
        return _listed_as(next(failed, self.queues[0]))

    def estimate(self) -> int:
        """`waiting` without the cap. Too slow for a page."""
        return self.waiting if self.waiting <= COUNT_CAP else sum(map(_estimate, self.queues))
