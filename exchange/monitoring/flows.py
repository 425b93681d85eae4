"""How each bus and subscription is doing, from the database alone."""

import datetime as dt
from dataclasses import dataclass, field
from functools import cached_property
from uuid import UUID

from django.db.models import TextChoices
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext_lazy

from exchange.flows import holds
from exchange.models import (
    Bus,
    CheckState,
    ExportRun,
    Heartbeat,
    Installation,
    LoggedChange,
    OutgoingMessage,
    Subscription,
    SubscriptionState,
)
from exchange.monitoring.backlog import COUNT_CAP, Backlog
from exchange.monitoring.check import Check, is_fresh
from exchange.monitoring.lookup import change_id_of
from exchange.monitoring.setup import setup_problem

_MOST_STOPPING = 100


class State(TextChoices):
    DISABLED = "disabled", pgettext_lazy("state of a flow", "Disabled")
    PAUSED = "paused", gettext_lazy("Paused")
    #: By its cluster's pause, the pause of everything, or the copy guard.
    HELD = "held", gettext_lazy("Held")
    FAILING = "failing", gettext_lazy("Failing")
    LATE = "late", gettext_lazy("Late")
    #: Receiving waits at the inbox limit.
    FULL = "full", gettext_lazy("Inbox full")
    #: It has no schedule and is not continuous.
    MANUAL = "manual", gettext_lazy("On request")
    UNATTENDED = "unattended", gettext_lazy("No worker")
    FLOWING = "flowing", gettext_lazy("Flowing")


class SharedState:
    """State that all flow reports of a page need. It is read once, and not for each flow."""

    @cached_property
    def installation(self) -> Installation:
        return Installation.get()

    @cached_property
    def has_scheduler(self) -> bool:
        return Heartbeat.alive(Heartbeat.QCLUSTER)

    @cached_property
    def has_worker(self) -> bool:
        return Heartbeat.alive(Heartbeat.WORKER)

    @cached_property
    def check_states(self) -> dict[str, CheckState]:
        return CheckState.objects.in_bulk()

    @cached_property
    def subscription_states(self) -> dict[int, SubscriptionState]:
        return {state.subscription_id: state for state in SubscriptionState.objects.all()}


@dataclass
class FlowReport:
    flow: Bus | Subscription
    shared: SharedState = field(default_factory=SharedState, compare=False)

    @property
    def kind(self) -> str:
        return "bus" if isinstance(self.flow, Bus) else "subscription"

    @property
    def slug(self) -> str:
        return f"{self.kind}-{self.flow.pk}"

    @cached_property
    def backlog(self) -> Backlog:
        return Backlog.of(self.flow)

    @cached_property
    def hold(self) -> str:
        """Why the flow may not run. For a subscription, why it may not receive or may not process."""
        flow, installation = self.flow, self.shared.installation
        if isinstance(flow, Bus):
            return holds.export_hold(flow, installation)
        processing = holds.processing_hold(flow, installation)
        return processing or ("" if flow.is_local else holds.receiving_hold(flow, installation))

    @property
    def is_paused(self) -> bool:
        flow = self.flow
        return flow.paused if isinstance(flow, Bus) else flow.receiving_paused or flow.processing_paused

    @property
    def is_late(self) -> bool:
        return (self.backlog.age or dt.timedelta()) > dt.timedelta(minutes=self.flow.max_age)

    @property
    def is_full(self) -> bool:
        if not (isinstance(self.flow, Subscription) and self._stored_state and self._stored_state.is_full):
            return False
        # The stored flag stays set until the receiver next runs, so check that the inbox is still full.
        return self.backlog.waiting >= min(self.flow.max_backlog, COUNT_CAP)

    @cached_property
    def state(self) -> State:
        if not self.flow.enabled:
            return State.DISABLED
        if self.hold:
            return State.PAUSED if self.is_paused else State.HELD
        if self.cause:
            return State.FAILING
        if self.is_late or self.is_full:
            return State.LATE if self.is_late else State.FULL
        scheduled = self.flow.schedule_minutes or self.flow.schedule_cron
        if (scheduled and self.shared.has_scheduler) or self.is_continuous:
            return State.FLOWING
        return State.UNATTENDED if scheduled or self.flow.continuous else State.MANUAL

    @cached_property
    def is_continuous(self) -> bool:
        return self.flow.continuous and self.shared.has_worker

    @cached_property
    def failed_run(self) -> ExportRun | None:
        """The last run, if it failed and its changes still wait.

        An idle bus records no runs. Without the second condition, it could show an old failure for ever.
        """
        if not (isinstance(self.flow, Bus) and self.backlog.oldest):
            return None
        run = self.last_failure
        return run if run and self.backlog.oldest <= (run.finished_at or timezone.now()) else None

    @cached_property
    def last_failure(self) -> ExportRun | None:
        """The last run, if it failed."""
        runs = ExportRun.objects.filter(bus=self.flow.pk).exclude(status__in=ExportRun.ACTIVE)
        run = runs.defer("log").order_by("-pk").first() if isinstance(self.flow, Bus) else None
        return run if run and run.status in (ExportRun.Status.FAILED, ExportRun.Status.IN_DOUBT) else None

    @cached_property
    def stopping_changes(self) -> list[UUID]:
        """The ids of the logged changes at which the last run failed, and which are not set aside."""
        if not (self.failed_run and self.backlog.queue is LoggedChange._meta):
            return []
        failures = OutgoingMessage.objects.filter(run=self.failed_run, status=OutgoingMessage.Status.FAILED)
        sent_as = failures.exclude(message_id=None).values_list("message_id", flat=True)[:_MOST_STOPPING]
        waiting = LoggedChange.objects.filter(pk__in=[change_id_of(one) for one in sent_as if one], due_at=None)
        return list(waiting.values_list("pk", flat=True))

    @property
    def error(self) -> str:
        """The first line of why the last run, or receiving, failed."""
        if self.failed_run:
            text = self.failed_run.error or _("The run ended without learning what reached Kafka.")
        else:
            text = self._stored_state.error if self._stored_state else ""
        return text.partition("\n")[0][:1000]

    @cached_property
    def start_error(self) -> str:
        """Why the flow cannot start."""
        return setup_problem(self.flow)

    @cached_property
    def setup_error(self) -> str:
        """Why the flow cannot start, or why a subscription cannot process what it receives."""
        text = self.start_error or (self._stored_state.processing_error if self._stored_state else "")
        return text.partition("\n")[0][:1000]

    @cached_property
    def cause(self) -> str:
        """Why the flow is failing. An idle flow never meets a lost cluster or topic, so the slow checks count too."""
        if text := self.setup_error or self.error:
            return text
        if self.flow.cluster is None or self.hold:
            return ""
        checks = [Check("cluster", self.flow.cluster), Check("topic", self.flow), Check("triggers", self.flow)]
        states = self.shared.check_states
        return next(filter(None, (check.as_stored(states).problem for check in checks)), "")

    @property
    def lag(self) -> int | None:
        """Messages in Kafka that were not yet received, if that was measured lately."""
        if not (self._stored_state and self._stored_state.lag_at and is_fresh(self._stored_state.lag_at)):
            return None
        return sum(partition["lag"] or 0 for partition in self._stored_state.lag)

    @property
    def lag_at(self) -> dt.datetime | None:
        return self._stored_state.lag_at if self._stored_state else None

    @cached_property
    def _stored_state(self) -> SubscriptionState | None:
        if isinstance(self.flow, Bus):
            return None
        state = self.shared.subscription_states.get(self.flow.pk)
        # A subscription that has become a local queue no longer receives, so its stored lag and error are stale.
        return SubscriptionState(processing_error=state.processing_error) if state and self.flow.is_local else state


def flow_reports() -> list[FlowReport]:
    buses = Bus.objects.select_related("cluster", "handler").prefetch_related("sources")
    flows: list[Bus | Subscription] = [*buses, *Subscription.objects.select_related("cluster", "handler")]
    shared = SharedState()
    return [FlowReport(flow, shared) for flow in flows]
