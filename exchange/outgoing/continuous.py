"""Exports a bus as its changes arrive, keeping the producer and the connections between runs."""

import copy
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from django.db import connection
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now
from django.utils import timezone

from exchange import db
from exchange.db import bookkeeping
from exchange.db.base import BusLock
from exchange.db.compiled import statement
from exchange.models import Backfill, Bus, Doubt, ExportRun
from exchange.outgoing.backlog import due_registrations
from exchange.outgoing.events import due_events
from exchange.outgoing.ledger import Ledger
from exchange.outgoing.link import Link
from exchange.outgoing.run import Run, due_work
from exchange.outgoing.setup import Setup, take_bus

STARTED_BY = "worker"
# Runs follow one another many times a second. Those of one minute share a record, and a look at the triggers.
_SHARED_FOR = 60
_LONGEST_PAUSE = 30
_HELD_PAUSE = 0.1
# Changes that a handler passes over stay due, and would start one run after another.
_REFUSED_PAUSE = 1


def work_finder() -> Callable[[], set[int]]:
    """Gives a function that says, in one query, for which continuous buses something waits."""
    of_bus = Q(source__bus=OuterRef("pk"))
    waiting = (
        Exists(due_registrations().filter(of_bus))
        | Exists(due_events().filter(bus=OuterRef("pk")))
        | Exists(Doubt.objects.filter(of_bus, deadline__lte=Now()))
        | Exists(Backfill.objects.filter(of_bus, finished_at=None))
    )
    query = statement(Bus.objects.filter(waiting, continuous=True).order_by().values_list("pk"))
    return lambda: {pk for (pk,) in db.database().read(query)[0]}


def export_continuously(bus: Bus, wanted: threading.Event, stop: threading.Event) -> None:
    """Run whenever `wanted` is set, until `stop` is. Whoever sets `stop` sets `wanted` as well."""
    while wanted.wait() and not stop.is_set():
        with closing(Link()) as link, db.database().lock_holder() as holder:
            series = _Series(bus.pk, link, stop)
            while not stop.is_set() and wanted.wait(bus.idle_timeout or None):
                if stop.wait(bus.batch_interval / 1000):
                    return
                with holder.bus_lock(bus.pk, wait=False) as lock:
                    pause = series.run(lock) if lock else _HELD_PAUSE
                if not pause and any(db.database().read(*due_work(bus.pk))):
                    wanted.set()  # Sooner than the supervisor would, which learns that changes keep coming.
                    continue
                stop.wait(pause)
                # What was seen waiting during the run may have gone with it.
                wanted.clear()
                if stop.is_set():
                    return


class _SharedLedger(Ledger):
    """Adds to the record of the runs before it, and keeps routine lines out of the log."""

    def open(self) -> None:
        if not self.is_open and self.record.pk is not None:
            self.is_open = bool(db.database().write(bookkeeping.REOPEN, self.record.pk, durable=False))
            if not self.is_open:
                self.record = ExportRun(bus_id=self.bus.pk, started_by=STARTED_BY)
        super().open()

    def close(self, error: BaseException | None) -> None:
        if error:
            super().close(error)
        else:
            now = connection.ops.adapt_datetimefield_value(timezone.now())
            db.database().write(bookkeeping.FINISH, now, self.record.pk, durable=False)

    def log(self, text: str, level: int = logging.INFO) -> None:
        if level > logging.INFO:
            super().log(text, level)
        else:
            self.logger.debug("%s", text)


class _Series:
    """Runs that follow one another."""

    def __init__(self, bus_id: int, link: Link, stop: threading.Event) -> None:
        self.bus_id = bus_id
        self.link = link
        self.stop = stop
        self._record = ExportRun()
        self._setup: Setup | None = None
        self._shared_until = 0.0
        self._failures = 0

    def run(self, lock: BusLock) -> float:
        """Returns how long to pause before the next."""
        renew = time.monotonic() > self._shared_until
        if renew:
            self._record = ExportRun(bus_id=self.bus_id, started_by=STARTED_BY)
            self._shared_until = time.monotonic() + _SHARED_FOR
        self._setup = setup = take_bus(self.bus_id, None if renew else self._setup)
        ledger = _SharedLedger(copy.copy(setup.bus), self._record)  # A handler may change its bus.
        ledger.stop = self.stop
        run = Run(setup, ledger, lock, self.link, mend=renew)
        run.perform()
        self._record = ledger.record
        self._failures = self._failures + 1 if run.error else 0
        if run.error:
            return min(2 ** (self._failures - 1), _LONGEST_PAUSE)
        return 0 if run.complete else _REFUSED_PAUSE
