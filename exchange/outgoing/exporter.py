"""Holds a bus's lease and performs its runs. A button, a schedule and the worker differ only in who calls it."""

import copy
import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from django.db import Error, connection
from django.utils.translation import gettext_noop

from exchange import db
from exchange.capture import triggers
from exchange.db import connections
from exchange.db.outbox import SEQUENCE_BLOCK, Position
from exchange.db.snapshot import Rewritten
from exchange.errors import Cancelled, ExchangeError, FlowHeld, LeaseLost, TableUnavailable
from exchange.handlers import ExportHandler
from exchange.leases.holder import Holder, Role
from exchange.leases.lease import Lease
from exchange.models import Bus, ExportRun, Installation
from exchange.outgoing import backfill, history, queue, recovery
from exchange.outgoing.config import Config
from exchange.outgoing.headers import CloudEvents
from exchange.outgoing.hooks import call_hook, new_handler
from exchange.outgoing.pipeline import GaveWay, Pipeline
from exchange.outgoing.producers import ProducerCache
from exchange.outgoing.run import Pending, Reconfigured, Run, choose_sources
from exchange.outgoing.run_log import RunLog
from exchange.outgoing.short.feed import NeedsFullRun
from exchange.outgoing.short.policy import ShortRunPolicy
from exchange.outgoing.short.runs import ShortRuns
from exchange.plugins.changes import RunView, SourceView

_RESTARTS = 5
# When runs follow one another closely, they recover, store the position and check the triggers only at these intervals,
# in seconds.
_RECOVERY_EVERY, _POSITION_EVERY, _TRIGGERS_EVERY = 1, 10, 60


@dataclass
class Result:
    error: BaseException | None = None
    record: ExportRun | None = None
    found_work: bool = False
    #: Whether the handler skipped a source, whose changes are still in the queue.
    passed_over: bool = False
    #: Whether another run should follow at once, as for the next slice of a backfill or after giving way to other
    #: buses.
    goes_on: bool = False


def export(
    bus: Bus,
    *,
    started_by: str = "",
    queued: ExportRun | None = None,
    on_hang: Callable[[ExchangeError], None] | None = None,
) -> ExportRun | None:
    """Run the bus now, and again for as long as a backfill makes progress. Returns the last recorded run, if any.

    A run that a person started waits for the bus's lease; a scheduled run is skipped if the lease is taken. A run's
    failure is stored in its record. Only FlowHeld and interruptions are raised.
    """
    if any(not getattr(block, "_from_testcase", False) for block in connection.atomic_blocks):
        raise ExchangeError("A run cannot be inside a transaction: it would send changes that may roll back.")
    record = None
    with Holder(on_hang) as holder, closing(Exporter(bus, holder)) as exporter:
        for result in exporter.runs(started_by, queued):
            if result.error and not isinstance(result.error, Exception):
                raise result.error
            record = result.record or record
    return record and (ExportRun.objects.filter(pk=record.pk).first() or record)


class Exporter:
    def __init__(
        self,
        bus: Bus,
        holder: Holder,
        producers: ProducerCache | None = None,
        stop: threading.Event | None = None,
        *,
        is_continuous: bool = False,
    ) -> None:
        """If `is_continuous`, `run` may perform a series of short runs instead of a full one."""
        self.bus = bus
        self.producers = producers or ProducerCache()
        #: The position up to which the queue is known to be sent. Valid only while the lease is held.
        self.position: Position | None = None
        #: When a poll last found nothing waiting, by `time.monotonic()`.
        self.found_empty_at = -math.inf
        self._holder = holder
        self._stop = stop or threading.Event()
        self._policy = ShortRunPolicy(is_allowed=is_continuous)
        self._snapshots = connections.another(for_snapshots=True)
        self._config: Config | None = None
        self._history: history.EarlierRuns | None = None
        self._sequences: Iterator[int] = iter(())
        self._due = dict.fromkeys(("recovery", "position", "triggers"), 0.0)

    def close(self) -> None:
        self.producers.close()
        self._snapshots.close()

    def runs(self, started_by: str, queued: ExportRun | None = None) -> Iterator[Result]:
        """Yield each run's result.

        Each run takes the lease anew, so others can run between the slices of a backfill.
        """
        while True:
            with self.turn(wait=bool(started_by)) as lease:
                if lease is None:
                    return
                log = RunLog(self.bus, queued or ExportRun(bus_id=self.bus.pk, started_by=started_by))
                result = self.run(lease, log, always_recorded=bool(started_by))
                if log.is_open:
                    log.close(result.error)
                    result.record = log.record
            yield result
            if result.error or not result.goes_on:
                return
            queued = None

    @contextmanager
    def turn(self, *, wait: bool) -> Iterator[Lease | None]:
        """Yield the bus's lease, or None if another process holds it and `wait` is off."""
        with self._holder.lease(Role.EXPORT, self.bus, wait=wait) as lease:
            if lease is None:
                yield None
                return
            # Other processes may have run the bus since we last held the lease.
            self._history, self._sequences = None, iter(())
            recovery.take_over(lease, self.bus)
            self.position = stored = queue.stored_position(self.bus.pk)
            try:
                yield lease
                with suppress(Error, ExchangeError):  # The stored position is only an optimisation.
                    if self.position != stored:
                        lease.commit(db.outbox().store_position(self.bus.pk, self.position))
            finally:
                self.position = None

    def run(self, lease: Lease, log: RunLog, *, always_recorded: bool = False) -> Result:
        """Perform one run.

        The caller closes the log if it is open. Raises FlowHeld and Bus.DoesNotExist, but only before the log is
        opened.
        """
        lease.on_hang["run"] = log.close
        result = Result()
        for restarts_left in reversed(range(_RESTARTS)):
            result = self._attempt(lease, log, always_recorded)
            if not isinstance(result.error, Reconfigured):
                break
            self._config = None
            result.error = (
                None
                if restarts_left
                else ExchangeError(gettext_noop("The bus keeps being edited. The next run goes on."))
            )
        if isinstance(result.error, FlowHeld | Bus.DoesNotExist):
            if not log.is_open:
                raise result.error
            result.error = Cancelled(str(result.error))
        if result.error:
            self._after_failure(lease, log, result)
        return result

    def _attempt(self, lease: Lease, log: RunLog, always_recorded: bool) -> Result:
        result, view, handler = Result(), RunView(log.record.started_by), None
        try:
            config = self._configure(lease, log)
            if always_recorded:
                log.open()
            self._repair_triggers(log)
            handler = new_handler(copy.copy(config.bus), {})  # A handler may change its bus.
            self._export(config, lease, log, handler, view, result)
        except BaseException as error:  # django-q2's time-out is a SystemExit.
            db.database().reconnect_if_broken()
            result.error = Reconfigured() if self._has_lost_column(error) else _explained(error, lease)
        if handler:
            try:
                is_restart = isinstance(result.error, Reconfigured)
                call_hook(lease, handler, "after_bus", view, None if is_restart else result.error)
            except BaseException as error:
                db.database().reconnect_if_broken()
                if result.error is None or isinstance(result.error, Cancelled | Reconfigured):
                    result.error = error
                else:
                    log.logger.exception("after_bus failed as well")
        return result

    def _export(
        self, config: Config, lease: Lease, log: RunLog, handler: ExportHandler, view: RunView, result: Result
    ) -> None:
        bus, past = handler.bus, self._recover(lease, handler.bus)
        sources = choose_sources(config, lease, handler)
        if call_hook(lease, handler, "before_bus", view) is False:
            if db.database().query(db.outbox().waiting_buses([bus.pk], {}))[0]:
                log.open()
            raise Cancelled(gettext_noop("Cancelled by the handler's before_bus."))
        if past.has_backfill:
            backfill.register_next(lease, bus)
        new_pipeline = partial(self._pipeline, config, lease, log, bus, past)
        busy = self._policy.sources(handler, sources, past) if log.is_open else []
        if busy and self._perform_short_runs(config, new_pipeline(), handler, busy, result):
            return
        for restarts_left in reversed(range(_RESTARTS)):
            with closing(db.database().take_snapshot(self._snapshots, lease.pk)) as snapshot:
                if not (pending := Pending(config, snapshot, self.position, has_log=past.has_log)):
                    break
                result.found_work = True
                log.open()
                self._policy.saw(pending.source_ids)
                pipeline = new_pipeline()
                pipeline.note_last_empty(self.position, pending.position, self.found_empty_at)
                try:
                    result.passed_over = not Run(pipeline, handler, snapshot, view).send(sources, pending)
                    break
                except GaveWay:
                    log.start_again(gettext_noop("Other buses are waiting, so the run starts again"), logging.INFO)
                    result.goes_on = True
                    return
                except Rewritten as table:
                    if not restarts_left:
                        text = gettext_noop("%(table)s keeps being rewritten. The next run goes on.")
                        raise ExchangeError(text % {"table": table}) from None
                    text = gettext_noop("%(table)s has changed, so the run starts again")
                    log.start_again(text % {"table": table}, logging.WARNING)
        # If the bus was switched from changes to state, sending its remaining logged changes has registered their
        # objects, which need another run.
        has_registered = bool(pending.first_changes) and not (bus.sends_changes or result.passed_over)
        result.goes_on = (past.has_backfill and backfill.finish(bus)) or has_registered
        if not result.passed_over:
            self._advance(lease, pending.position)
            if past.has_closable_runs:
                recovery.close_runs_in_doubt(bus.pk, log.record if log.is_open else None)

    def _perform_short_runs(
        self, config: Config, pipeline: Pipeline, handler: ExportHandler, sources: list[SourceView], result: Result
    ) -> bool:
        """Perform short runs until they find nothing, or recovery is due. Returns False if a full run is needed."""
        if not self.position:
            return False
        runs, lease = ShortRuns(config, pipeline, handler, sources, self.position), pipeline.lease
        try:
            new_headers = partial(self._cloud_events, config, lease, pipeline.bus)
            result.found_work = runs.perform(self._due["recovery"], self.found_empty_at, new_headers)
        except NeedsFullRun:
            self._policy.note(runs.source_ids, has_failed=True)
            self.position = runs.position
            return False
        self._policy.note(runs.source_ids, has_failed=False)
        self._advance(lease, runs.position)
        return True

    def _pipeline(self, config: Config, lease: Lease, log: RunLog, bus: Bus, past: history.EarlierRuns) -> Pipeline:
        return Pipeline(bus, lease, log, past, self._cloud_events(config, lease, bus), self.producers, self._stop)

    def _cloud_events(self, config: Config, lease: Lease, bus: Bus) -> CloudEvents:
        """The headers for one snapshot."""
        return CloudEvents(bus, config.ce_source, self._next_sequence(lease))

    def _recover(self, lease: Lease, bus: Bus) -> history.EarlierRuns:
        if self._history is None or self._history.has_backfill or self._is_due("recovery", _RECOVERY_EVERY):
            self._history = history.recover(lease, bus)
        return self._history

    def _configure(self, lease: Lease, log: RunLog) -> Config:
        if self._config is None:
            if log.is_open:  # The run is starting again, and a batch may have been left unconfirmed.
                with db.database().transaction():
                    recovery.start_deadlines(self.bus, [log.record.pk])
            self._config, self._history = Config.read(self.bus.pk), None
            if self._config.bus.fingerprint() != self.bus.fingerprint():
                self.producers.close()
            if self._config.tables.statements:  # A table that has changed may need other triggers.
                self._due["triggers"] = 0
            self.bus = self._config.bus
        log.bus, lease.time_limit = self.bus, self.bus.time_limit
        return self._config

    def _has_lost_column(self, error: BaseException) -> bool:
        """Whether a database error came from a table without a model whose columns changed during the run."""
        with suppress(Error):
            return isinstance(error, Error) and self._config is not None and not self._config.tables.are_current()
        return False

    def _repair_triggers(self, log: RunLog) -> None:
        if not self._is_due("triggers", _TRIGGERS_EVERY) or Installation.get().uninstalled:
            return
        try:
            for problem in triggers.repair(self.bus):
                log.log(gettext_noop("Repaired: %(problem)s") % {"problem": problem.text}, logging.WARNING)
        except TableUnavailable as error:
            log.log(str(error), logging.WARNING)

    def _next_sequence(self, lease: Lease) -> int:
        """The next `ce_sequence`. Reserving needs no durable commit: the write-ahead before any produce flushes it."""
        if (sequence := next(self._sequences, None)) is None:
            [[(last,)]] = lease.commit(db.outbox().reserve_sequence(self.bus.pk))
            sequence, self._sequences = last - SEQUENCE_BLOCK + 1, iter(range(last - SEQUENCE_BLOCK + 2, last + 1))
        return sequence

    def _advance(self, lease: Lease, position: Position | None) -> None:
        self.position = position
        if position and self._is_due("position", _POSITION_EVERY):
            lease.commit(db.outbox().store_position(self.bus.pk, position))

    def _after_failure(self, lease: Lease, log: RunLog, result: Result) -> None:
        self.producers.close()  # A producer may be broken for good, or still hold messages.
        self._config = None
        if not isinstance(result.error, Cancelled):
            log.open()
        if isinstance(result.error, Exception) and not self._stop.is_set():
            with suppress(Error, ExchangeError):
                queue.compact(lease, self.bus)

    def _is_due(self, task: str, every: float) -> bool:
        if is_due := monotonic() >= self._due[task]:
            self._due[task] = monotonic() + every
        return is_due


def _explained(error: BaseException, lease: Lease) -> BaseException:
    """Replace a database error with LeaseLost if the lease is gone.

    Losing a lease ends its sessions, and the database's own error would not say why.
    """
    if isinstance(error, Error):
        with suppress(Error):
            if not lease.is_held():
                lost = lease.error or LeaseLost()
                lost.__cause__ = error
                return lost
    return error
