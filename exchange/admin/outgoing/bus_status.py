"""The live part of a bus's page."""

from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _

from exchange.admin.outgoing.progress import RunProgress
from exchange.admin.shared.flow_status import FlowStatus
from exchange.models import Backfill, Bus, ExportRun, Heartbeat, LoggedChange, Registration
from exchange.monitoring.backlog import capped_count, set_aside_among
from exchange.outgoing.backfill import ROWS_PER_RUN
from exchange.outgoing.backfill_filter import filter_fault
from exchange.transfer.writing import cell_text


class BusStatus(FlowStatus):
    def __init__(self, bus: Bus) -> None:
        super().__init__(bus)
        self.bus = bus

    @property
    def hold(self) -> str:
        """Why the bus sends nothing."""
        return self.report.hold

    @cached_property
    def queues(self) -> list[tuple[Any, str, int, int]]:
        """For each queue: its model's `_meta`, a title, and how many rows wait and are set aside.

        The bus's main queue comes first.
        """
        sources = [source.pk for source in self.bus.sources.all()]
        logged, registered = (model.objects.filter(source__in=sources) for model in (LoggedChange, Registration))
        queues: list[tuple[Any, str]] = (
            [(logged, _("Waiting")), (registered, _("Objects waiting"))]
            if self.bus.sends_changes
            else [(registered, _("Waiting")), (logged, _("Logged changes waiting"))]
        )
        return [
            (rows.model._meta, title, capped_count(rows), capped_count(set_aside_among(rows)))
            for rows, title in (*queues, (self.bus.events.all(), _("Events waiting")))
        ]

    @cached_property
    def runs(self) -> list[RunProgress]:
        """The runs that are queued or running, or else the last run."""
        runs = ExportRun.objects.filter(bus=self.bus).defer("log")
        shown = runs.filter(status__in=ExportRun.ACTIVE).order_by("pk")[:5] or runs.order_by("-pk")[:1]
        return [RunProgress(run) for run in shown]

    @property
    def active(self) -> bool:
        return any(progress.active for progress in self.runs)

    @property
    def earlier_run_in_doubt(self) -> ExportRun | None:
        """The newest run in doubt that is not among `runs`, because a later run has taken its place there."""
        runs = ExportRun.objects.filter(bus=self.bus, status=ExportRun.Status.IN_DOUBT)
        return runs.exclude(pk__in=[progress.run.pk for progress in self.runs]).order_by("-pk").first()

    @property
    def lacks_worker(self) -> bool:
        """Whether the schedule has no worker to run it. An active run shows its own warning instead."""
        scheduled = bool(self.bus.schedule_cron or self.bus.schedule_minutes)
        return scheduled and not (
            self.hold or self.active or self.report.is_continuous or Heartbeat.alive(Heartbeat.QCLUSTER)
        )

    @cached_property
    def backfills(self) -> list[tuple[Backfill, str, int, str]]:
        """For each backfill: its filter, how many rows it has sent, and why it waits.

        Empty once all backfills have finished.
        """
        rows = Backfill.objects.filter(source__bus=self.bus).select_related("source")
        backfills = list(rows.order_by("source__order", "source__pk", "pk"))
        if all(backfill.finished_at for backfill in backfills):
            return []
        sent = _sent(backfills)
        return [(one, cell_text(one.filter or None), sent[one], filter_fault(one)) for one in backfills]


def _sent(backfills: list[Backfill]) -> dict[Backfill, int]:
    """Estimates how many rows each backfill has sent: those it registered, less those still in the queue.

    A queue row does not name its backfill, so a source's waiting rows are put down to its partial backfills first.
    """
    sent = {backfill: backfill.registered for backfill in backfills}
    under_way = [backfill for backfill in backfills if backfill.registered and not backfill.finished_at]
    forced = Registration.objects.filter(forced=True, attempts=0)
    waiting = {pk: forced.filter(source_id=pk)[:ROWS_PER_RUN].count() for pk in {one.source_id for one in under_way}}
    for backfill in sorted(under_way, key=lambda one: not one.filter):
        own = min(backfill.registered, waiting[backfill.source_id])
        sent[backfill] -= own
        waiting[backfill.source_id] -= own
    return sent
