"""Sets failed objects aside for a retry, and tells a few bad objects from a bad deploy."""

import datetime as dt
import threading
from itertools import groupby
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from exchange import db
from exchange.capture.registering import register_keys
from exchange.db.compiled import Statement
from exchange.leases.lease import Lease
from exchange.models import Bus, RetryRow
from exchange.models.outgoing import KEYS_PER_ROW, registration_id
from exchange.outgoing.batch import Entry, KeyBatch, MessageStatus


def next_attempt(bus: Bus, attempts: int) -> dt.datetime:
    if attempts >= bus.max_attempts:
        return RetryRow.NEVER
    return db.database().clock() + bus.backoff(attempts)


def set_aside(bus: Bus, source_id: int, batch: KeyBatch, failed: list[Entry]) -> list[Statement]:
    attempts = batch.attempts + 1
    due_at = next_attempt(bus, attempts)
    rows = [(registration_id().hex, source_id, entry.object_key, batch.forced, attempts, due_at) for entry in failed]
    return db.outbox().set_aside(rows)


def due_retries() -> QuerySet[RetryRow]:
    """Retries that are due, and rows without a time: a first release's trigger writes those until it is replaced."""
    return RetryRow.objects.filter(Q(due_at=None) | Q(due_at__lte=Now()))


def queue_due_retries(lease: Lease, bus_id: int) -> None:
    for source_id in Bus(pk=bus_id).sources.values_list("pk", flat=True):
        due = later = due_retries().filter(source_id=source_id).order_by("pk")
        while len(rows := _queue(lease, source_id, later)) == KEYS_PER_ROW:
            later = due.filter(pk__gt=rows[-1].pk)


def _queue(lease: Lease, source_id: int, due: QuerySet[RetryRow]) -> list[Any]:
    with lease.transaction():
        columns = ("pk", "key", "via", "forced", "attempts", "created_at")
        rows = list(due.values_list(*columns, named=True)[:KEYS_PER_ROW])
        for (via, forced, attempts), group in groupby(rows, lambda row: (row.via, row.forced, row.attempts)):
            alike = list(group)
            keys, created_at = [row.key for row in alike], min(row.created_at for row in alike)
            register_keys(source_id, keys, via=via, forced=forced, attempts=attempts, created_at=created_at)
        RetryRow.objects.filter(pk__in=[row.pk for row in rows]).delete()
    return rows


class CircuitBreaker:
    """Counts consecutive new failures across batches and runs. Too many stop the run instead of being set aside."""

    def __init__(self, bus: Bus, failures: int) -> None:
        self._bus = bus
        self._failures = failures
        self._counting = threading.Lock()

    def count(self, batch: KeyBatch, entries: list[Entry]) -> tuple[bool, list[Statement]]:
        """Returns whether this batch's failures may be set aside, and what its commit has to store."""
        with self._counting:
            failures, is_tripped, was_reset = self._failures, False, False
            for entry in entries:
                # Retries do not count, as they naturally fail in a row. A tombstone does not show that the handler
                # works.
                if entry.status == MessageStatus.FAILED and not batch.attempts:
                    failures += 1
                    is_tripped = is_tripped or failures >= self._bus.failure_streak
                elif entry.status in (MessageStatus.EXPORTED, MessageStatus.CANCELLED) and not entry.deleted:
                    failures, was_reset = 0, True
            if is_tripped:
                # These failures stay in the queue and are counted when they come again, so do not count them now.
                failures = 0 if was_reset else self._failures
            has_changed, self._failures = failures != self._failures, failures
            return not is_tripped, [db.outbox().store_failures_in_a_row(self._bus.pk, failures)] if has_changed else []
