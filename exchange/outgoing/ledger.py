"""A run's row: its status, counts and log, and the fence that shuts out a run without its lock."""

import logging
import threading
from collections import Counter
from operator import itemgetter
from typing import Any

from django.db.models import F, QuerySet, Value
from django.db.models.functions import Concat
from django.utils import timezone

from exchange import db
from exchange.db import bookkeeping
from exchange.errors import ExchangeError, details, storable
from exchange.models import Bus, ExportRun, JournalRow
from exchange.outgoing.outcome import Status

_JOURNAL = ("bus", "run", "model", "key", "status", "text", "topic", "partition", "offset", "message_id")


class Cancelled(ExchangeError):
    """A person or `before_bus` has stopped the run."""


class Superseded(ExchangeError):
    def __init__(self) -> None:
        super().__init__("The run lost its lock on the bus. Later runs send its objects again.")


class Ledger:
    def __init__(self, bus: Bus, record: ExportRun) -> None:
        self.bus = bus
        self.record = record
        self.logger = logging.getLogger(f"exchange.bus.{bus.name}")
        self.is_open = False
        #: Set to end the run before its next batch.
        self.stop = threading.Event()
        self._started_at = timezone.now()

    def open(self) -> None:
        """Store the run as running. A scheduled run that finds nothing never gets here."""
        if self.is_open:
            return
        if self.record.pk is None:
            self.record.status, self.record.started_at = ExportRun.Status.RUNNING, self._started_at
            self.record.save()
        elif not ExportRun.objects.filter(pk=self.record.pk, status=ExportRun.Status.QUEUED).update(
            status=ExportRun.Status.RUNNING, started_at=self._started_at
        ):
            raise Cancelled("The run was cancelled before it started.")
        self.is_open = True

    def log(self, text: str, level: int = logging.INFO) -> None:
        self.open()
        self.logger.log(level, "%s", text)
        self._row().update(log=_appended(text))

    def select(self, count: int) -> None:
        db.database().write(bookkeeping.SELECT, count, self.record.pk, durable=False)

    def start_again(self, reason: str) -> None:
        """What was selected and not done is about to be selected anew."""
        self.log(f"{reason}, so the run starts again", logging.WARNING)
        self._row().update(total=F("exported") + F("cancelled") + F("skipped") + F("failed"))

    def check(self) -> None:
        """Raise unless the run may go on. Inside a transaction, no successor can start before its end."""
        if self.stop.is_set():
            raise Cancelled("The worker stopped, or the bus was edited.")
        if not db.database().write(bookkeeping.FENCE, self.record.pk):
            by = self._running().values_list("cancelled_by", flat=True).first()
            raise Superseded if by is None else Cancelled(f"Cancelled by {by}.")

    def settle(self, journal: list[tuple[Any, ...]]) -> None:
        """Write rows of (model, key, status, text, topic, partition, offset, id), last in a transaction."""
        run = (self.bus.pk, self.record.pk)
        db.database().insert(JournalRow, _JOURNAL, map(run.__add__, journal))
        counts = Counter(map(itemgetter(2), journal))
        added = (counts[status] for status in (Status.EXPORTED, Status.CANCELLED, Status.SKIPPED, Status.FAILED))
        if not db.database().write(bookkeeping.COUNT, *added, self.record.pk):
            raise Superseded

    def close(self, error: BaseException | None) -> None:
        changes: dict[str, Any] = {"status": ExportRun.Status.FINISHED, "finished_at": timezone.now()}
        if isinstance(error, Cancelled):
            self.logger.info("%s", error)
            changes |= {"status": ExportRun.Status.CANCELLED, "log": _appended(str(error))}
        elif error:
            self.logger.error("The run failed: %s", error, exc_info=error)
            changes |= {"status": ExportRun.Status.FAILED, "error": details(error)}
        self.open()
        if error and self.record.doubts.exists():
            changes["status"] = ExportRun.Status.IN_DOUBT
        # A superseded run keeps the status that its successor gave it.
        self._running().update(**changes)

    def _row(self) -> QuerySet[ExportRun]:
        return ExportRun.objects.filter(pk=self.record.pk)

    def _running(self) -> QuerySet[ExportRun]:
        return self._row().filter(status=ExportRun.Status.RUNNING)


def _appended(text: str) -> Concat:
    return Concat("log", Value(f"{timezone.now():%H:%M:%S} {storable(text)}\n"))
