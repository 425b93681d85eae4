"""Recovery before a run takes its snapshot, and what the run learns from it.

A continuous bus does this once a second.
"""

import datetime as dt
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from exchange import db
from exchange.capture import matches
from exchange.db.compiled import any_of, rows_of
from exchange.leases.lease import Lease
from exchange.models import Bus, BusState, Retention, RetryRow
from exchange.outgoing import backfill, holding, recovery, retries
from exchange.outgoing.repeats import RepeatCheck, sources_with_hashes
from exchange.outgoing.retries import CircuitBreaker


@dataclass(frozen=True)
class EarlierRuns:
    """The state that earlier runs have left, as far as sending a batch depends on it."""

    repeats: RepeatCheck
    breaker: CircuitBreaker
    #: Whether an unconfirmed message may still arrive in Kafka.
    has_unconfirmed: bool
    has_set_aside: bool
    has_backfill: bool = False
    #: Whether a run is in doubt although it has no unconfirmed sends left, and so can be closed.
    has_closable_runs: bool = False
    #: By source, the keys whose messages may still arrive late.
    unconfirmed: Mapping[int, Set[str]] = field(default_factory=dict)
    #: Whether the change log may have rows for this bus. It can for a while after a switch to sending state.
    has_log: bool = False
    retained: holding.Retained = field(default_factory=holding.Retained)
    #: Whether recovery found changes retained in the log. It may have released them for this run.
    found_retained: bool = False


def recover(lease: Lease, bus: Bus) -> EarlierRuns:
    """Put due retries and resends into the queue, and return what the run must know of earlier runs."""
    questions = (
        recovery.unconfirmed,
        _closable_runs,
        _due_retries,
        _set_aside,
        backfill.unfinished,
        sources_with_hashes,
        matches.scans,
        holding.retained_changes if bus.sends_changes else holding.sources_with_log,
    )
    *answers, failures = db.database().query(
        *(any_of(query, bus.pk) for query in questions), rows_of(_failures_in_a_row, bus.pk)
    )
    any_unconfirmed, any_closable, any_due, any_set_aside, any_backfill, any_hashes, any_scans, any_logged = map(
        bool, answers
    )
    if any_scans:
        matches.finish_scans(lease, bus.pk)
    unconfirmed = recovery.resolve(lease, bus.pk, sends_changes=bus.sends_changes) if any_unconfirmed else {}
    retained = holding.resume(lease, bus.pk, unconfirmed) if any_logged else holding.Retained()
    any_closable = any_closable or (any_unconfirmed and _closable_runs(bus.pk).exists())
    if any_due:
        retries.queue_due_retries(lease, bus.pk)
    repeats = RepeatCheck(bus, valid_since=_oldest_hash(bus), any_stored=any_hashes, unconfirmed=unconfirmed)
    breaker = CircuitBreaker(bus, failures[0][0] if failures else 0)
    has_log = bus.sends_changes or any_logged
    return EarlierRuns(
        repeats,
        breaker,
        bool(unconfirmed),
        any_set_aside,
        any_backfill,
        any_closable,
        unconfirmed,
        has_log,
        retained,
        found_retained=any_logged,
    )


def of_helper(bus: Bus) -> EarlierRuns:
    """A helper leaves recovery to the run, which has already dropped the hashes of unconfirmed objects."""
    repeats = RepeatCheck(bus, valid_since=_oldest_hash(bus), any_stored=True, unconfirmed={})
    breaker = CircuitBreaker(bus, _failures_in_a_row(bus.pk).get()[0])
    retained = holding.Retained(holding.held_keys(bus.pk))
    return EarlierRuns(repeats, breaker, has_unconfirmed=True, has_set_aside=True, retained=retained)


def _oldest_hash(bus: Bus) -> dt.datetime | None:
    return db.database().clock() - dt.timedelta(days=Retention.get().hash_days) if bus.cancels_repeats else None


def _closable_runs(bus_id: int) -> QuerySet[Any]:
    return recovery.closable_runs().filter(bus_id=bus_id)


def _due_retries(bus_id: int) -> QuerySet[Any]:
    return retries.due_retries().filter(source__bus_id=bus_id)


def _set_aside(bus_id: int) -> QuerySet[Any]:
    return RetryRow.objects.filter(source__bus_id=bus_id, attempts__gt=0)


def _failures_in_a_row(bus_id: int) -> QuerySet[Any]:
    return BusState.objects.filter(bus_id=bus_id).values_list("streak")
