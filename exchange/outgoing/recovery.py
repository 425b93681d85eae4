"""What earlier runs have left: dead runs, and messages that may be in Kafka, or may yet arrive, unconfirmed."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable

from django.db.models import Exists, Expression, OuterRef, QuerySet, Value
from django.db.models.functions import Concat, Now

from exchange import db
from exchange.capture import matches
from exchange.capture.registering import register_keys
from exchange.db.compiled import any_of
from exchange.leases.holder import Role, evict
from exchange.leases.lease import Lease
from exchange.models import Bus, ExportRun, LeaseRow, SharedBatch, UnconfirmedSend
from exchange.outgoing.sent_keys import neighbours

Status = ExportRun.Status

_DIED = "The run's process died, froze or lost its database connection. Nothing is lost: later runs resend its batches."


def take_over(lease: Lease, bus: Bus) -> None:
    """Call it with a new lease: a run that is still running has lost its own, and can commit no more."""
    if not any(db.database().query(any_of(_open, bus.pk), any_of(_helpers, bus.pk))):
        return
    dismiss_helpers(bus.pk)
    with lease.transaction():
        start_deadlines(bus, _open(bus.pk).values_list("pk", flat=True))
        _open(bus.pk).filter(status=Status.RUNNING).update(status=Status.IN_DOUBT, error=_DIED, finished_at=Now())


def dismiss_helpers(bus_id: int) -> None:
    """In this order, a helper that comes later finds nothing to send."""
    with db.database().transaction():
        SharedBatch.objects.filter(bus_id=bus_id).delete()
        helpers = list(_helpers(bus_id).values_list("pk", flat=True))
    for lease_id in helpers:
        evict(lease_id)


def start_deadlines(bus: Bus, run_ids: Iterable[int]) -> None:
    """For runs that wait for their messages no longer."""
    UnconfirmedSend.objects.filter(run_id__in=list(run_ids), deadline=None).update(deadline=_deadline(bus))


def send_again(bus: Bus, run_id: int, source_id: int, keys: list[str], *, of_log: bool) -> None:
    """For a run that finds its lease gone. Its messages may have landed after all that its successor has sent."""
    with db.database().transaction():
        # While the run's own note stands, the last change of each key is still to be sent again.
        if of_log and UnconfirmedSend.objects.filter(run_id=run_id, source_id=source_id).update(
            deadline=_deadline(bus)
        ):
            return
        if bus.sources.filter(pk=source_id).exists():
            UnconfirmedSend.objects.create(run_id=run_id, source_id=source_id, keys=keys, deadline=_deadline(bus))
            register_keys(source_id, keys, forced=True)


def resolve(lease: Lease, bus_id: int, *, sends_changes: bool) -> dict[int, set[str]]:
    """Drop the hashes of unconfirmed objects, and register those whose messages can no longer arrive.

    Returns the others, by source. Logged changes are sent again themselves: see `log.holding`.
    """
    remaining: dict[int, set[str]] = defaultdict(set)
    for send in unconfirmed(bus_id):
        affected = {send.source_id: set(send.keys)}
        with lease.transaction():
            for source_id, key in neighbours(send.source_id, send.keys):
                affected.setdefault(source_id, set()).add(key)
            # Its tombstone may be acknowledged, and a value may still land after it.
            matches.remember(send.source_id, send.keys)
            has_lapsed = UnconfirmedSend.objects.filter(pk=send.pk, deadline__lte=Now()).delete()[0]
            for source_id, keys in affected.items():
                db.database().query(db.outbox().drop_hashes(source_id, list(keys)))
                if not has_lapsed:
                    remaining[source_id] |= keys
                elif not (send.of_log and sends_changes):
                    register_keys(source_id, keys, forced=True)
    return dict(remaining)


def close_doubtful_runs(bus_id: int, settled_by: str) -> None:
    """Call it when a run has sent everything that `resolve` registered."""
    with db.database().transaction():
        closable_runs().filter(bus_id=bus_id).update(
            status=Status.FAILED, log=Concat("log", Value(f"No longer in doubt: settled by {settled_by}.\n"))
        )


def unconfirmed(bus_id: int) -> QuerySet[UnconfirmedSend]:
    return UnconfirmedSend.objects.filter(source__bus_id=bus_id, deadline__isnull=False)


def closable_runs() -> QuerySet[ExportRun]:
    sends = UnconfirmedSend.objects.filter(run=OuterRef("pk"))
    return ExportRun.objects.filter(~Exists(sends), status=Status.IN_DOUBT)


def _open(bus_id: int) -> QuerySet[ExportRun]:
    """A process of the first release marks a live run as in doubt, which must not hide what it has in flight."""
    return ExportRun.objects.filter(bus_id=bus_id, status__in=(Status.RUNNING, Status.IN_DOUBT))


def _helpers(bus_id: int) -> QuerySet[LeaseRow]:
    return LeaseRow.objects.filter(role=Role.HELPER, flow_id=bus_id)


def _deadline(bus: Bus) -> Expression:
    # One time-out to hand the messages over, and one for the last of them to be delivered.
    return Now() + dt.timedelta(seconds=2 * bus.timeout)
