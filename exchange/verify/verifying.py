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
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.replica_scratch import ReplicaScratch
from exchange.db.scratch import Scratch
from exchange.db.snapshot import Rewritten
from exchange.errors import ExchangeError, FlowHeld, details
from exchange.flows import copy_guard
from exchange.flows.holds import export_hold, processing_hold
from exchange.flows.schedules import queue_task
from exchange.formats import kinds
from exchange.incoming.replica.handler import ModelsHandler
from exchange.incoming.replica.replica import Replica
from exchange.kafka.consumer import GroupConsumer
from exchange.models import Bus, Subscription, Verification
from exchange.verify import report
from exchange.verify.comparison import BusComparison, settings_of
from exchange.verify.contents import BusContents
from exchange.verify.repair import repair as repair_bus
from exchange.verify.replica import comparison as replicas
from exchange.verify.replica.contents import ReplicaContents
from exchange.verify.replica.repair import Repair
from exchange.verify.replica.tables import Tables

Status, Kind = Verification.Status, Verification.Kind

#: Verifications that each flow keeps.
KEPT = 10
_PROGRESS_SECONDS = 1


def verify(flow: Bus | Subscription, started_by: str, *, repair: bool = False, unnamed: str = "") -> Verification:
    """Verify now. Raises ExchangeError if it cannot start; a later failure is in the record.

    `unnamed` is the kind of finding for a bus's stray keys, or for a replica's rows that no message names. If it is
    "orphaned", a repair deletes them. By default they are left, and the verification ends as incomplete.
    """
    _require_verifiable(flow, repair)
    record = _create(flow, started_by, repair)
    perform(record, unnamed)
    return record


def request_verification(flow: Bus | Subscription, started_by: str, *, repair: bool = False) -> Verification:
    """Queue a verification for django-q2, or reuse an equal one that is still queued. Raises ExchangeError."""
    _require_verifiable(flow, repair)
    record = flow.verifications.order_by("pk").last()
    if record is None or (record.status, record.repair) != (Status.QUEUED, repair):
        record = _create(flow, started_by, repair)
    pk = record.pk
    transaction.on_commit(lambda: queue_task("exchange.verify.tasks.perform_verification", pk))
    return record


def request_stray_removal(bus: Bus, started_by: str) -> Verification:
    """Queue a repair that also removes the keys which belong to no object and no other bus. Raises ExchangeError."""
    _require_verifiable(bus, repair=True)
    record = _create(bus, started_by, repair=True)
    task = "exchange.verify.tasks.perform_verification"
    transaction.on_commit(lambda: queue_task(task, record.pk, Kind.ORPHANED.value, cluster_and_topic(bus)))
    return record


def cluster_and_topic(bus: Bus) -> str:
    return f"{bus.cluster.bootstrap_servers} {bus.topic}"


def perform(record: Verification, unnamed: str = "") -> None:
    """Run the verification if it is still queued. Errors are stored in the record; only interruptions are raised."""
    if not Verification.objects.filter(pk=record.pk, status=Status.QUEUED).update(status=Status.RUNNING):
        return
    notes = _Notes(record)
    notes.write(status=Status.RUNNING, started_at=timezone.now())
    try:
        if record.bus_id:
            _compare_bus(record, notes, unnamed or Kind.STRAY)
        else:
            _compare_replica(record, notes, unnamed or Kind.UNNAMED)
    except BaseException as error:  # django-q2's time-out is a SystemExit.
        logging.getLogger("exchange.verify").error("Verification %s failed: %s", record, error, exc_info=error)
        db.database().reconnect_if_broken()
        notes.write(status=Status.FAILED, error=_explained(error), finished_at=timezone.now())
        if not isinstance(error, Exception):
            raise
    else:
        notes.write(status=_status(record), finished_at=timezone.now())


def is_replica(subscription: Subscription) -> bool:
    """Whether the subscription can be verified. Only for the `models` handler is it known what a message writes."""
    return not subscription.is_local and subscription.handler.implementation == "models"


def repair_hold(flow: Bus | Subscription) -> str:
    """Why the flow cannot be repaired now, or ""."""
    return export_hold(flow) if isinstance(flow, Bus) else processing_hold(flow)


def _require_verifiable(flow: Bus | Subscription, repair: bool) -> None:
    if reason := (repair and repair_hold(flow)) or copy_guard.mismatch():
        raise FlowHeld(reason)
    if isinstance(flow, Bus):
        _require_keys(flow)
    elif not is_replica(flow):
        text = _('"%(flow)s" cannot be verified: only a subscription that reads Kafka with the handler "models" can.')
        raise ExchangeError(text % {"flow": flow})


def _require_keys(bus: Bus) -> None:
    if not bus.sources.exists():
        raise ExchangeError(_('"%(bus)s" has no sources, and events cannot be verified. Add a source.') % {"bus": bus})
    if kinds.is_null(bus.key_serde):
        raise ExchangeError(
            _('The messages of "%(bus)s" have no keys to compare by. Pick a key serde other than "null".')
            % {"bus": bus}
        )


def _create(flow: Bus | Subscription, started_by: str, repair: bool) -> Verification:
    record = flow.verifications.create(started_by=started_by, repair=repair)
    flow.verifications.filter(
        pk__in=list(flow.verifications.order_by("-pk").values_list("pk", flat=True)[KEPT:])
    ).delete()
    return record


def _compare_bus(record: Verification, notes: "_Notes", strays: str) -> None:
    assert record.bus_id
    settings = settings_of(record.bus_id)  # Before the bus is read, so that no edit falls between.
    bus = Bus.objects.select_related("cluster", "handler").get(pk=record.bus_id)
    _require_verifiable(bus, record.repair)
    sources = list(bus.sources.all())
    bus.check_sources(sources)
    with closing(Scratch()) as scratch, closing(BusContents(bus, sources, scratch)) as contents:
        comparison = BusComparison(contents, sources, settings, notes.progress, strays)
        comparison.perform()
        notes.findings(bus, comparison, {source.pk: source.model for source in sources})
        if record.repair and record.differences:
            repaired, error = repair_bus(comparison, record.differences, record.started_by or "verify")
            notes.write(repaired=repaired, error=error)


def _compare_replica(record: Verification, notes: "_Notes", unnamed: str) -> None:
    assert record.subscription_id
    settings = replicas.settings_of(record.subscription_id)
    subscription = Subscription.objects.select_related("cluster", "handler").get(pk=record.subscription_id)
    _require_verifiable(subscription, record.repair)
    try:
        tables = Tables(Replica(subscription, subscription.handler.parameters, ModelsHandler), subscription.topic)
    except ValidationError as error:
        raise ExchangeError(
            gettext_noop("Correct the handler's parameters: %(error)s") % {"error": " ".join(error.messages)}
        ) from None
    with (
        closing(ReplicaScratch()) as scratch,
        closing(ReplicaContents(subscription, tables, scratch)) as contents,
        closing(GroupConsumer(subscription)) as consumer,
    ):
        comparison = replicas.ReplicaComparison(contents, consumer, settings, notes.progress, unnamed)
        comparison.perform()
        notes.findings(subscription, comparison, tables.labels)
        if record.repair and record.differences:
            repaired, cause = Repair(comparison, record.started_by).perform(record.differences)
            notes.findings(subscription, comparison, tables.labels)
            notes.write(repaired=repaired, error=cause)


def _status(record: Verification) -> str:
    if record.differences > record.repaired:
        return Status.DIFFERENT
    if record.unconfirmed_counts:
        return Status.INCOMPLETE
    return Status.REPAIRED if record.repaired else Status.MATCHED


def _explained(error: BaseException) -> str:
    match error:
        case ValidationError():
            return gettext_noop("Correct the bus's sources: %(error)s") % {"error": " ".join(error.messages)}
        case Rewritten():
            return gettext_noop("The table %(table)s was rewritten meanwhile, as by a migration. Verify again.") % {
                "table": error
            }
        case sqlite3.OperationalError():
            return gettext_noop("The scratch file failed: %(error)s. Set TMPDIR to a folder with room for it.") % {
                "error": error
            }
        case SystemExit() | KeyboardInterrupt():
            return gettext_noop(
                "The verification was interrupted, or ran longer than django-q2's time-out. "
                "Run the command exchange_verify, which has no time-out."
            )
    return details(error)


class _Notes:
    """Updates the record, and its row if that still exists: it may have been deleted with its flow."""

    def __init__(self, record: Verification) -> None:
        self.record = record
        self._due = 0.0

    def write(self, **fields: Any) -> None:
        fields["seen_at"] = timezone.now()
        for name, value in fields.items():
            setattr(self.record, name, value)
        Verification.objects.filter(pk=self.record.pk).update(**fields)

    def findings(
        self, flow: Bus | Subscription, comparison: BusComparison | replicas.ReplicaComparison, models: dict[int, str]
    ) -> None:
        counts = comparison.scratch.counts()
        self.write(
            messages_read=comparison.contents.messages_read,
            objects_read=comparison.objects_read,
            counts=counts,
            samples={kind: report.sample(flow, models, comparison.scratch, kind) for kind in counts},
        )

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != self.record.stage or time.monotonic() > self._due:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            self.write(stage=stage, done=done, total=total)
