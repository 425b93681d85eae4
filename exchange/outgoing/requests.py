"""Runs that a person asks for in the admin, and django-q2 performs."""

from django.db import transaction
from django.utils import timezone

from exchange.errors import FlowHeld
from exchange.flows.holds import require_free
from exchange.flows.schedules import queue_task
from exchange.leases.holder import Holder, Role, live_leases
from exchange.models import Bus, ExportRun, LeaseRow
from exchange.outgoing import recovery
from exchange.outgoing.exporter import export

Status = ExportRun.Status


def request_run(bus: Bus, started_by: str) -> ExportRun:
    """Queue a run, or join the one that is queued already. Raises FlowHeld."""
    require_free(bus)
    run = bus.runs.filter(status=Status.QUEUED).first() or bus.runs.create(started_by=started_by)
    # Queue a task even for an existing run: its first task may have been lost, and a second one is harmless.
    transaction.on_commit(lambda: queue_task("exchange.tasks.perform_run", run.pk))
    return run


def perform_requested(run_id: int) -> None:
    queued = ExportRun.objects.filter(pk=run_id, status=Status.QUEUED)
    if run := queued.first():
        try:
            export(run.bus, started_by=run.started_by, queued=run)
        except FlowHeld as held:
            queued.update(status=Status.CANCELLED, error=str(held), finished_at=timezone.now())


def cancel_run(run: ExportRun, by: str) -> None:
    """A running run stops before its next batch, or within seconds if its handler hangs."""
    row = ExportRun.objects.filter(pk=run.pk)
    row.filter(status=Status.QUEUED).update(status=Status.CANCELLED, cancelled_by=by, finished_at=timezone.now())
    if row.filter(status=Status.RUNNING).update(cancelled_by=by):
        LeaseRow.objects.filter(role__in=(Role.EXPORT, Role.HELPER), flow_id=run.bus_id).update(cancelled_by=by)


def notice_dead_runs() -> None:
    """Put runs in doubt that are marked as running although their bus has no live lease."""
    for bus in Bus.objects.filter(pk__in=ExportRun.objects.filter(status=Status.RUNNING).values("bus")):
        if not live_leases(Role.EXPORT, bus.pk):
            with Holder() as holder, holder.lease(Role.EXPORT, bus) as lease:
                if lease:
                    recovery.take_over(lease, bus)
