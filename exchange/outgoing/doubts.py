"""Messages that may be in Kafka, or may yet arrive, without anybody having stored the fact."""

import datetime as dt
import time

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet, Value
from django.db.models.functions import Concat, Now

from exchange.capture.registering import register_keys
from exchange.models import Bus, Doubt, ExportRun, MessageHash
from exchange.outgoing.addresses import neighbours

_DIED = "The run's process died or lost its database connection. Nothing is lost: later runs resend its batches."


def hand_over_deadline(bus: Bus) -> float:
    return time.monotonic() + bus.timeout


def record(bus: Bus, run_id: int, source_id: int, keys: list[str]) -> Doubt:
    # One time-out to hand the messages over, and one for the last of them to be delivered.
    deadline = Now() + dt.timedelta(seconds=2 * bus.timeout)
    return Doubt.objects.create(run_id=run_id, source_id=source_id, keys=keys, deadline=deadline)


def mark_dead_runs(bus_id: int) -> None:
    """Call it under the bus's lock: whoever else is still running has lost it, and may settle no more."""
    running = ExportRun.objects.filter(bus_id=bus_id, status=ExportRun.Status.RUNNING)
    running.update(status=ExportRun.Status.IN_DOUBT, error=_DIED, finished_at=Now())


def take_over(bus: Bus) -> bool:
    """Distrust the hashes of objects in doubt, and register those whose messages can no longer arrive.

    Returns whether any doubt remains.
    """
    remains = False
    for doubt in of_bus(bus.pk):
        affected = {doubt.source_id: set(doubt.keys)}
        for source_id, key in neighbours(doubt.source_id, doubt.keys):
            affected.setdefault(source_id, set()).add(key)
        with transaction.atomic():
            lapsed = Doubt.objects.filter(pk=doubt.pk, deadline__lte=Now()).delete()[0]
            for source_id, keys in affected.items():
                MessageHash.objects.filter(source_id=source_id, key__in=keys).delete()
                if lapsed:
                    register_keys(source_id, keys, forced=True)
        remains = remains or not lapsed
    return remains


def close_doubtful_runs(bus: Bus, settled_by: str) -> None:
    """Call it when a run has sent everything that `take_over` registered."""
    doubts = Doubt.objects.filter(run=OuterRef("pk"))
    ExportRun.objects.filter(~Exists(doubts), bus=bus, status=ExportRun.Status.IN_DOUBT).update(
        status=ExportRun.Status.FAILED,
        log=Concat("log", Value(f"No longer in doubt: settled by {settled_by}.\n")),
    )


def unsettled_runs(bus_id: int) -> QuerySet[ExportRun]:
    return ExportRun.objects.filter(bus_id=bus_id, status__in=(ExportRun.Status.RUNNING, ExportRun.Status.IN_DOUBT))


def of_bus(bus_id: int) -> QuerySet[Doubt]:
    return Doubt.objects.filter(source__bus_id=bus_id)
