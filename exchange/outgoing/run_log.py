"""A run's row: its status, counts and log."""

import logging
from collections import Counter
from typing import Any

from django.db.models import F, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.compiled import Statement
from exchange.errors import Cancelled, details
from exchange.leases.lease import Lease
from exchange.models import Bus, ExportRun
from exchange.outgoing import recovery
from exchange.outgoing.batch import Entry, MessageStatus

_COLUMNS = {
    MessageStatus.EXPORTED: "exported",
    MessageStatus.CANCELLED: "cancelled",
    MessageStatus.SKIPPED: "skipped",
    MessageStatus.FAILED: "failed",
}


class RunLog:
    """Writes a run's record. The run's threads share it."""

    def __init__(self, bus: Bus, record: ExportRun) -> None:
        self.bus = bus
        self.record = record
        self.logger = logging.getLogger(f"exchange.bus.{bus.name}")
        self.is_open = False
        self._started_at = timezone.now()

    def open(self) -> None:
        """Store the run as running. A scheduled run that finds nothing never gets here."""
        if self.is_open:
            return
        with db.database().transaction():
            if self.record.pk is None:
                self._create(self.record)
            elif not self._start():
                raise Cancelled(gettext_noop("The run was cancelled before it started."))
        self.is_open = True

    def log(self, text: str, level: int = logging.INFO) -> None:
        self.open()
        self.logger.log(level, "%s", text)
        with db.database().transaction():
            self._row().update(log=ExportRun.log_with(text))

    def select(self, count: int) -> None:
        """Add to the run's total of objects to send."""
        db.database().query(db.outbox().count(self.record.pk, {"total": count}))

    def commit(self, lease: Lease, statements: list[Statement], decided: list[Entry]) -> None:
        """Commit a batch's statements, and count its entries."""
        counting = [db.outbox().count(self.record.pk, counts_of(decided))] if decided else []
        lease.commit(*statements, *counting)

    def flush(self) -> None:
        """Write buffered counts to the record. Only a subclass buffers any."""

    def start_again(self, text: str, level: int) -> None:
        """Log a restart, and take the unsent objects out of the total, since they are about to be counted again."""
        self.log(text, level)
        self.flush()
        with db.database().transaction():
            self._row().update(total=F("exported") + F("cancelled") + F("skipped") + F("failed"))

    def close(self, error: BaseException | None) -> None:
        changes: dict[str, Any] = {"status": ExportRun.Status.FINISHED, "finished_at": timezone.now()}
        if isinstance(error, Cancelled):
            self.logger.info("%s", error)
            changes |= {"status": ExportRun.Status.CANCELLED, "log": ExportRun.log_with(str(error))}
        elif error:
            self.logger.error("The run failed: %s", error, exc_info=error)
            changes |= {"status": ExportRun.Status.FAILED, "error": details(error)}
        self.open()
        self.flush()
        with db.database().transaction():
            if error:
                recovery.start_deadlines(self.bus, [self.record.pk])
                if self.record.unconfirmed_sends.exists():
                    changes["status"] = ExportRun.Status.IN_DOUBT
            # A run that has lost its lease keeps the status that its successor gave it.
            self._row().filter(status=ExportRun.Status.RUNNING).update(**changes)

    def _create(self, record: ExportRun) -> None:
        """Raises Bus.DoesNotExist.

        A run has no foreign key constraint, so locking the bus guards against its deletion.
        """
        Bus.objects.select_for_update(no_key=True).values("pk").get(pk=self.bus.pk)
        record.status, record.started_at = ExportRun.Status.RUNNING, self._started_at
        record.save()
        self.record = record

    def _start(self) -> bool:
        queued = self._row().filter(status=ExportRun.Status.QUEUED)
        return bool(queued.update(status=ExportRun.Status.RUNNING, started_at=self._started_at))

    def _row(self) -> QuerySet[ExportRun]:
        return ExportRun.objects.filter(pk=self.record.pk)


def counts_of(decided: list[Entry]) -> dict[str, int]:
    return {_COLUMNS[status]: n for status, n in Counter([entry.status for entry in decided]).items()}
