"""One run of a bus, from taking its lock to recording how it ended."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

from django.core.exceptions import ValidationError
from django.db import Error, connection
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from exchange import db
from exchange.capture import triggers
from exchange.changes import RunView, SourceView
from exchange.db.base import BusLock, Rewritten
from exchange.db.compiled import Statement, any_of, rows_of
from exchange.errors import ExchangeError, TableBusy
from exchange.handlers import ExportHandler
from exchange.models import Bus, ExportRun, Installation, Source
from exchange.outgoing import backfill, backlog, doubts
from exchange.outgoing.events import EventExport, due_events
from exchange.outgoing.hooks import call_hook, new_handler, source_view
from exchange.outgoing.ledger import Cancelled, Ledger, Superseded
from exchange.outgoing.link import Link
from exchange.outgoing.moment import Moment
from exchange.outgoing.setup import Setup, take_bus

_RESTARTS = 5


def export(bus: Bus, *, started_by: str = "", queued: ExportRun | None = None) -> ExportRun | None:
    """Run the bus now, and again for as long as a backfill moves on. Returns the last run, if one was recorded.

    A run that a person started waits for the bus's lock; a scheduled one skips. A run's failure is in its
    record; only FlowHeld and interruptions are raised.
    """
    if any(not getattr(block, "_from_testcase", False) for block in connection.atomic_blocks):
        raise ExchangeError("A run cannot be inside a transaction: it would send changes that may roll back.")
    record = None
    with closing(Link()) as link:
        while True:
            with db.database().bus_lock(bus.pk, wait=bool(started_by)) as lock:
                if lock is None:
                    return record
                setup = take_bus(bus.pk)
                ledger = Ledger(setup.bus, queued or ExportRun(bus_id=bus.pk, started_by=started_by))
                if started_by:
                    try:
                        ledger.open()
                    except Cancelled:
                        return record
                run = Run(setup, ledger, lock, link)
                run.perform()
                if ledger.is_open:
                    record = ExportRun.objects.get(pk=ledger.record.pk)
            queued = None
            if run.error or not run.backfill_goes_on:
                return record


class Run:
    def __init__(self, setup: Setup, ledger: Ledger, lock: BusLock, link: Link, *, mend: bool = True) -> None:
        self.setup = setup
        self.ledger = ledger
        self.bus = ledger.bus
        self.lock = lock
        self.link = link
        self.mend = mend
        self.view = RunView(ledger.record.started_by)
        self.error: BaseException | None = None
        #: Whether everything that was due has been dealt with.
        self.complete = False
        self.backfill_goes_on = False
        self._handler: ExportHandler | None = None

    def perform(self) -> None:
        error = self._attempt(self._export)
        if error:
            self.link.close()  # It may be broken for good, or still hold messages.
        if isinstance(error, Error) and not self._has_lock():
            # The snapshot went with the lock, and the database's own words for that explain nothing.
            cause, error = error, Superseded()
            error.__cause__ = cause
        if handler := self._handler:
            error = self._attempt(lambda: call_hook(handler, "after_bus", self.view, error), error)
        self.error = error
        if self.ledger.is_open or (error and not isinstance(error, Cancelled)):
            self.ledger.close(error)
        if error and not isinstance(error, Exception):
            raise error
        if error and not self.ledger.stop.is_set() and self._has_lock():
            backlog.compact(self.bus)

    def _has_lock(self) -> bool:
        try:
            self.lock.snapshot()
        except Error:
            return False
        return True

    def _attempt(self, step: Callable[[], object], earlier: BaseException | None = None) -> BaseException | None:
        try:
            step()
        except BaseException as error:  # django-q2's time-out is a SystemExit.
            db.database().reconnect_if_broken()
            if earlier is None or isinstance(earlier, Cancelled):
                return error
            self.ledger.logger.exception("after_bus failed as well")
        return earlier

    def _export(self) -> None:
        self._mend_triggers()
        has_chores, stored = self.setup.has_chores, self.setup.sources
        doubts_remain = has_chores and doubts.take_over(self.bus)
        self._handler = handler = new_handler(self.bus, {})
        chosen = self._choose_sources(handler, stored)
        if call_hook(handler, "before_bus", self.view) is False:
            if backlog.sources_with_changes(self.bus.pk).exists():
                self.ledger.open()
            raise Cancelled("Cancelled by the handler's before_bus.")
        if has_chores:
            backfill.register_next(self.bus)
        for restarts_left in reversed(range(_RESTARTS)):
            try:
                self.complete = self._send_moment(handler, stored, chosen, doubts_remain)
                break
            except Rewritten as rewritten:
                if not restarts_left:
                    raise ExchangeError(f"{rewritten} keeps being rewritten. The next run goes on.") from None
                self.ledger.start_again(f"{rewritten} has changed")
                stored = list(self.bus.sources.all())
                chosen = self._choose_sources(handler, stored)
        self.backfill_goes_on = has_chores and backfill.finish(self.bus)
        if has_chores and self.complete:
            doubts.close_doubtful_runs(self.bus, f"run {self.ledger.record}" if self.ledger.is_open else "a later run")

    def _mend_triggers(self) -> None:
        if not self.mend or Installation.get().uninstalled:
            return
        try:
            for problem in triggers.mend(self.bus):
                self.ledger.log(f"Mended: {problem.text}", logging.WARNING)
        except TableBusy as error:
            self.ledger.log(str(error), logging.WARNING)

    def _choose_sources(self, handler: ExportHandler, stored: list[Source]) -> list[SourceView]:
        views, usable = [], []
        for source in stored:
            try:
                views.append(source_view(source))
                usable.append(source)
            except ValidationError as error:
                # Until it has changes, a source that a deploy has broken holds nothing back.
                if source.registrations.exists():
                    raise ExchangeError(f"Correct the source {source}: {' '.join(error.messages)}") from None
        try:
            self.bus.check_sources(usable)
        except ValidationError as error:
            raise ExchangeError(" ".join(error.messages)) from None
        handler._sources = views
        chosen = [source_view(s) if isinstance(s, Source) else s for s in call_hook(handler, "sources")]
        if any(not isinstance(source.batch_size, int) or source.batch_size < 1 for source in chosen):
            raise ExchangeError("The handler's sources() gave a batch size below 1.")
        return sorted(chosen, key=lambda source: source.order)

    def _send_moment(
        self, handler: ExportHandler, stored: list[Source], chosen: list[SourceView], doubts_remain: bool
    ) -> bool:
        """Returns whether nothing that was due was left out."""
        snapshot = self.lock.snapshot()
        sources, has_events, keys = db.database().read_as_of(
            snapshot, *due_work(self.bus.pk), rows_of(_key_fields, self.bus.pk)
        )
        if {pk: json.loads(fields) for pk, fields in keys} != {source.pk: source.key_fields for source in stored}:
            raise Rewritten("The list of sources")
        changed = {pk for (pk,) in sources}
        if not changed and not has_events:
            return True
        self.ledger.open()
        moment = Moment(self.setup, self.ledger, handler, snapshot, self.link, doubts_remain=doubts_remain)
        for source in chosen:
            if source.pk in changed:
                source.headers = self.view.headers | source.headers
                if moment.send_source(source):
                    changed.remove(source.pk)
        if has_events:
            EventExport(moment).send()
        return not changed


def due_work(bus_id: int) -> tuple[Statement, Statement]:
    """Asks for the sources that have changes, and whether any event waits."""
    return rows_of(backlog.sources_with_changes, bus_id), any_of(_due_events, bus_id)


def _due_events(bus_id: int) -> QuerySet[Any]:
    return due_events().filter(bus_id=bus_id)


def _key_fields(bus_id: int) -> QuerySet[Any]:
    return Source.objects.filter(bus_id=bus_id).values_list("pk", Cast("key_fields", TextField()))
