"""One verification, from the request to the stored report."""

import logging
import sqlite3
import time
from contextlib import closing
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from exchange import db
from exchange.db.scratch import Scratch
from exchange.db.snapshot import Rewritten
from exchange.errors import ExchangeError, FlowHeld, details
from exchange.models import Bus, Verification
from exchange.operations import copy_guard
from exchange.operations.holds import require_free
from exchange.operations.schedules import queue_task
from exchange.verify import report
from exchange.verify.comparison import Comparison, settings_of
from exchange.verify.contents import Contents
from exchange.verify.repair import repair as mend

Status = Verification.Status

#: Verifications that each bus keeps.
KEPT = 10
_PROGRESS_SECONDS = 1


def verify(bus: Bus, started_by: str, *, repair: bool = False) -> Verification:
    """Verify now. Raises ExchangeError if it cannot start; a later failure is in the record."""
    _require_verifiable(bus, repair)
    record = _create(bus, started_by, repair)
    perform(record)
    return record


def request_verification(bus: Bus, started_by: str, *, repair: bool = False) -> Verification:
    """Queue one for django-q2, or join the like one that is queued already. Raises ExchangeError."""
    _require_verifiable(bus, repair)
    record = bus.verifications.order_by("pk").last()
    if record is None or (record.status, record.repair) != (Status.QUEUED, repair):
        record = _create(bus, started_by, repair)
    pk = record.pk
    transaction.on_commit(lambda: queue_task("exchange.verify.tasks.perform_verification", pk))
    return record


def perform(record: Verification) -> None:
    """Does nothing unless it is still queued. Only interruptions are raised."""
    if not Verification.objects.filter(pk=record.pk, status=Status.QUEUED).update(status=Status.RUNNING):
        return
    notes = _Notes(record)
    notes.write(status=Status.RUNNING, started_at=timezone.now())
    try:
        _compare(record, notes)
    except BaseException as error:  # django-q2's time-out is a SystemExit.
        logging.getLogger("exchange.verify").error("Verification %s failed: %s", record, error, exc_info=error)
        db.database().reconnect_if_broken()
        notes.write(status=Status.FAILED, error=_explained(error), finished_at=timezone.now())
        if not isinstance(error, Exception):
            raise
    else:
        notes.write(status=_status(record), finished_at=timezone.now())


def _require_verifiable(bus: Bus, repair: bool) -> None:
    if repair:
        require_free(bus)
    if reason := copy_guard.mismatch():
        raise FlowHeld(reason)
    if not bus.sources.exists():
        raise ExchangeError(_('"%(bus)s" has no sources, and events cannot be verified. Add a source.') % {"bus": bus})
    if bus.key_serde == "null":
        raise ExchangeError(
            _('The messages of "%(bus)s" have no keys to compare by. Pick a key serde other than "null".')
            % {"bus": bus}
        )


def _create(bus: Bus, started_by: str, repair: bool) -> Verification:
    record = bus.verifications.create(started_by=started_by, repair=repair)
    bus.verifications.filter(
        pk__in=list(bus.verifications.order_by("-pk").values_list("pk", flat=True)[KEPT:])
    ).delete()
    return record


def _compare(record: Verification, notes: "_Notes") -> None:
    settings = settings_of(record.bus_id)  # Before the bus is read, so that no edit falls between.
    bus = Bus.objects.select_related("cluster", "handler").get(pk=record.bus_id)
    _require_verifiable(bus, record.repair)
    sources = list(bus.sources.all())
    bus.check_sources(sources)
    with closing(Scratch()) as scratch, closing(Contents(bus, sources, scratch)) as contents:
        comparison = Comparison(contents, sources, settings, notes.progress)
        comparison.perform()
        counts = scratch.counts()
        notes.write(
            messages_read=contents.messages_read,
            objects_read=comparison.objects_read,
            counts=counts,
            samples={kind: report.sample(bus, sources, scratch, kind) for kind in counts},
        )
        if record.repair and record.differences:
            repaired, error = mend(comparison, record.differences, record.started_by or "verify")
            notes.write(repaired=repaired, error=error)


def _status(record: Verification) -> str:
    if record.differences > record.repaired:
        return Status.DIFFERENT
    if record.counts.get(Verification.Kind.UNCHECKED):
        return Status.INCOMPLETE
    return Status.REPAIRED if record.repaired else Status.MATCHED


def _explained(error: BaseException) -> str:
    match error:
        case ValidationError():
            return f"Correct the bus's sources: {' '.join(error.messages)}"
        case Rewritten():
            return f"The table {error} was rewritten meanwhile, as by a migration. Verify again."
        case sqlite3.OperationalError():
            return f"The scratch file failed: {error}. Set TMPDIR to a folder with room for it."
        case SystemExit() | KeyboardInterrupt():
            return "It was interrupted, or outlasted django-q2's time-out. The command exchange_verify has none."
    return details(error)


class _Notes:
    """Writes to the record and to its row, which may have gone with its bus."""

    def __init__(self, record: Verification) -> None:
        self.record = record
        self._due = 0.0

    def write(self, **fields: Any) -> None:
        fields["seen_at"] = timezone.now()
        for name, value in fields.items():
            setattr(self.record, name, value)
        Verification.objects.filter(pk=self.record.pk).update(**fields)

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != self.record.stage or time.monotonic() > self._due:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            self.write(stage=stage, done=done, total=total)
