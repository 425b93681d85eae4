"""The live part of a subscription's page."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

from django.db.models import Count
from django.utils import timezone
from django.utils.translation import gettext as _

from exchange.admin.shared import display
from exchange.admin.shared.flow_status import FlowStatus
from exchange.flows.holds import processing_hold, receiving_hold
from exchange.incoming.decisions import OPEN
from exchange.incoming.holding import holders
from exchange.models import Heartbeat, IncomingMessage, Subscription, SubscriptionState
from exchange.monitoring.awaited import Awaited, awaited_by
from exchange.monitoring.backlog import capped_count

Status = IncomingMessage.Status

#: Finished messages are counted only among this many of the newest rows of the inbox.
NEWEST_COUNTED = 50_000
_ENDED = (Status.PROCESSED, Status.CANCELLED, Status.DISCARDED)
_PARTITIONS_SHOWN = 12
_SLOW_AFTER = dt.timedelta(minutes=1)


@dataclass(frozen=True)
class Import:
    """The last "Import now"."""

    state: SubscriptionState

    @property
    def active(self) -> bool:
        return self.state.finished_at is None

    @property
    def duration(self) -> dt.timedelta:
        assert self.state.requested_at
        return (self.state.finished_at or timezone.now()) - self.state.requested_at

    @property
    def counts(self) -> list[tuple[IncomingMessage.Status, str]]:
        counts = self.state.result.get("counts", {})
        return [(status, display.number(counts[status])) for status in Status if counts.get(status)]

    @cached_property
    def is_unserved(self) -> bool:
        return self.active and not Heartbeat.alive(Heartbeat.QCLUSTER)

    @property
    def obstacle(self) -> str:
        if self.is_unserved and Heartbeat.alive(Heartbeat.WORKER):
            return _(
                "exchange_worker is running, but an import that you ask for here needs a django-q2 worker. Start "
                "one with: manage.py qcluster"
            )
        if self.is_unserved:
            return _("No worker is running, so this import has to wait. Start one with: manage.py qcluster")
        if self.active and self.duration > _SLOW_AFTER:
            return _(
                "There is no result yet. If the numbers above do not move, the workers are busy or have stopped: "
                "check that manage.py qcluster is running, and press Import now again."
            )
        return ""


class SubscriptionStatus(FlowStatus):
    flow: Subscription

    @cached_property
    def state(self) -> SubscriptionState:
        # Looking at a page writes nothing.
        return SubscriptionState.objects.filter(subscription=self.flow).first() or SubscriptionState()

    @cached_property
    def _stage_holds(self) -> list[str]:
        """Why receiving and processing are held, each "" if it is not. A local queue has no receiving."""
        return [*([] if self.flow.is_local else [receiving_hold(self.flow)]), processing_hold(self.flow)]

    @property
    def holds(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self._stage_holds)))

    @property
    def refusal(self) -> str:
        """Why an import could do nothing at all."""
        return " ".join(self.holds) if all(self._stage_holds) else ""

    @cached_property
    def holder(self) -> IncomingMessage | None:
        """The oldest failed message that holds others back, and so may be keeping the inbox full."""
        return holders(self.flow).only("topic", "key", "message_id", "subscription").first()

    @cached_property
    def counts(self) -> list[tuple[IncomingMessage.Status, str]]:
        """Each status with its number as text, which is empty where the number is unknown."""
        messages = self.flow.messages
        shown = {status: display.capped(capped_count(messages.filter(status=status))) for status in OPEN}
        # Only the newest rows are counted: an exact count of finished messages could read the whole table.
        ids = IncomingMessage.objects.order_by("pk").values_list("pk", flat=True)
        edge = (ids.last() or 0) - NEWEST_COUNTED
        is_partial = (ids.first() or 0) <= edge
        ended = dict(messages.filter(pk__gt=edge).values_list("status").annotate(Count("pk")))
        for status in _ENDED:
            count = ended.get(status, 0)
            at_least = f"{display.capped(count).removesuffix('+')}+" if count else ""
            shown[status] = at_least if is_partial else display.capped(count)
        return list(shown.items())

    @cached_property
    def awaited(self) -> list[Awaited]:
        return awaited_by(self.flow)

    @cached_property
    def last_import(self) -> Import | None:
        return Import(self.state) if self.state.requested_at else None

    @property
    def lacks_worker(self) -> bool:
        """Whether the schedule has no worker to run it. A waiting import shows its own warning instead."""
        return not (self.refusal or (self.last_import and self.last_import.active)) and self.schedule_is_unserved

    @property
    def partitions(self) -> list[dict[str, Any]]:
        return sorted(self.state.lag, key=itemgetter("topic", "partition"))

    @property
    def furthest_behind(self) -> list[dict[str, Any]]:
        return sorted(self.partitions, key=itemgetter("lag"), reverse=True)[:_PARTITIONS_SHOWN]
