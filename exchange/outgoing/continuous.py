"""Exports a bus as its changes arrive, keeping the lease, the producer and the settings between runs."""

from collections.abc import Collection, Mapping, MutableMapping
from contextlib import closing
from time import monotonic
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from exchange import db
from exchange.db.compiled import rows_of
from exchange.db.outbox import Position
from exchange.handlers import RUN_HOOKS, overrides
from exchange.leases.holder import Role, live_leases
from exchange.leases.job_context import JobContext
from exchange.leases.lease import Lease
from exchange.models import Backfill, Bus, ExportRun, UnconfirmedSend
from exchange.outgoing import holding, recovery
from exchange.outgoing.exporter import Exporter, Result
from exchange.outgoing.retries import due_retries
from exchange.outgoing.shared_log import STARTED_BY, SharedLog

# Runs follow one another many times a second, so all runs within this many seconds share one ExportRun.
_SHARED_FOR = 60
# Seconds for which an idle bus keeps its lease.
_LINGER = 1
# After a run, the bus polls for changes itself after each of these pauses. Then the supervisor polls for it.
_OWN_POLLS = (0, 0.001, 0.002)
_LONGEST_PAUSE = 30
_HELD_PAUSE = 0.2
# Changes that a handler skips stay in the queue. Without this pause they would start one run after another.
_REFUSED_PAUSE = 1


def buses_with_changes(bus_ids: Collection[int], positions: Mapping[int, Position]) -> set[int]:
    return {pk for (pk,) in db.database().query(db.outbox().waiting_buses(bus_ids, positions))[0]}


def buses_with_leftovers() -> set[int]:
    """The ids of buses that have a due retry or resend, an unfinished backfill, or a run whose process has died."""
    due, running = db.database().query(rows_of(_with_leftovers, 0), rows_of(_with_running_run, 0))
    return {pk for (pk,) in due} | {pk for (pk,) in running if not live_leases(Role.EXPORT, pk)}


def export_continuously(bus: Bus, job: JobContext, positions: MutableMapping[int, Position]) -> None:
    """Run the bus whenever the job is woken, until it is stopped. Keeps the bus's entry in `positions` up to date."""
    with closing(Exporter(bus, job.holder, stop=job.stop, is_continuous=True)) as exporter:
        series = _Series(exporter, job, positions)
        while not job.stop.is_set():
            if not job.wanted.wait(bus.idle_timeout or None):
                exporter.producers.close()
            elif not job.stop.wait(bus.batch_interval / 1000):
                with exporter.turn(wait=False) as lease:
                    pause = series.serve(lease) if lease else _HELD_PAUSE
                job.stop.wait(pause)
                # The changes that woke the job during the pause may have been sent by now.
                job.wanted.clear()


class _Series:
    """Performs one run after another for a continuous bus."""

    def __init__(self, exporter: Exporter, job: JobContext, positions: MutableMapping[int, Position]) -> None:
        self._exporter = exporter
        self._job = job
        self._positions = positions
        self._record = ExportRun()
        self._shared_until = 0.0
        self._failures = 0

    def serve(self, lease: Lease) -> float:
        """Run until the bus is idle or fails, or another process wants the lease. Returns the seconds to pause."""
        bus_id = self._exporter.bus.pk
        lease.on_hang["job"] = self._job.abandon
        try:
            while (result := self._share_record(lease)) is None:
                pass
        finally:
            self._positions.pop(bus_id, None)
        if result.error:
            self._failures += 1
            if not isinstance(result.error, Exception):
                raise result.error
            return min(2 ** (self._failures - 1), _LONGEST_PAUSE)
        if result.passed_over:
            return _REFUSED_PAUSE
        return _HELD_PAUSE if lease.is_wanted else 0

    def _share_record(self, lease: Lease) -> Result | None:
        """Perform runs that share one ExportRun.

        Returns the last result, or None if the record's minute is over and there is more to send.
        """
        exporter = self._exporter
        if monotonic() > self._shared_until:
            self._record = ExportRun(bus_id=exporter.bus.pk, started_by=STARTED_BY)
            self._shared_until = monotonic() + _SHARED_FOR
        log = SharedLog(exporter.bus, self._record)
        while True:
            exporter.found_empty_at = self._job.found_empty_at
            result = exporter.run(lease, log)
            if exporter.position:
                self._positions[exporter.bus.pk] = exporter.position
            if not result.error:
                self._failures = 0
            ends = bool(result.error) or result.passed_over or not self._more_comes(lease, result)
            if ends or monotonic() > self._shared_until:
                if log.is_open:
                    log.close(result.error)
                self._record = log.record
                return result if ends else None

    def _more_comes(self, lease: Lease, result: Result) -> bool:
        """Whether to start another run under this lease. It may wait a moment for new changes."""
        bus, job = self._exporter.bus, self._job
        if lease.is_wanted or job.stop.is_set() or bus.batch_interval > _LINGER * 1000:
            return False
        # More changes are likely, and a poll would delay them. So we run at once, unless hooks could see an empty run.
        if result.goes_on or (result.found_work and not bus.batch_interval and not _has_run_hooks(bus)):
            return True
        if not any(not job.stop.wait(pause) and self._has_changes() for pause in _OWN_POLLS):
            job.wanted.clear()
            if job.stop.is_set() or not job.wanted.wait(_LINGER):
                return False
        return not job.stop.wait(bus.batch_interval / 1000)

    def _has_changes(self) -> bool:
        pk = self._exporter.bus.pk
        own = {pk: self._positions[pk]} if pk in self._positions else {}
        return bool(buses_with_changes([pk], own))


def _has_run_hooks(bus: Bus) -> bool:
    return overrides(bus.handler_class(), *RUN_HOOKS)


def _with_leftovers(_: int) -> QuerySet[Any]:
    of_bus, bus = Q(source__bus=OuterRef("pk")), Q(bus=OuterRef("pk"))
    waiting = (
        Exists(due_retries().filter(of_bus))
        | Exists(holding.due().filter(of_bus))
        | Exists(UnconfirmedSend.objects.filter(of_bus, deadline__lte=Now()))
        | Exists(Backfill.objects.filter(of_bus, finished_at=None))
        | Exists(recovery.closable_runs().filter(bus))
    )
    return Bus.objects.filter(waiting, continuous=True).order_by().values("pk")


def _with_running_run(_: int) -> QuerySet[Any]:
    return ExportRun.objects.filter(status=ExportRun.Status.RUNNING).values("bus")
