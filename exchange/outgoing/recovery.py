"""Recovers from earlier runs: dead runs, and unconfirmed messages that may be in Kafka or may still arrive."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable

from django.db.models import Exists, Expression, OuterRef, QuerySet
from django.db.models.functions import Now
from django.utils.translation import gettext_noop

from exchange import db
from exchange.capture import matches
from exchange.capture.registering import register_keys
from exchange.db.compiled import any_of
from exchange.leases.holder import Role, evict
from exchange.leases.lease import Lease
from exchange.models import Bus, ExportRun, LeaseRow, SharedBatch, UnconfirmedSend
from exchange.outgoing.sent_keys import neighbours

Status = ExportRun.Status

_DIED = gettext_noop(
    "The run's process died, froze or lost its database connection. Nothing is lost: later runs resend its batches."
)


def take_over(lease: Lease, bus: Bus) -> None:
    """Call it after taking the lease. Any run still marked as running has lost its lease, and is put in doubt."""
    if not any(db.database().query(any_of(_open, bus.pk), any_of(_helpers, bus.pk))):
        return
    dismiss_helpers(bus.pk)
    with lease.transaction():
        start_deadlines(bus, _open(bus.pk).values_list("pk", flat=True))
        _open(bus.pk).filter(status=Status.RUNNING).update(status=Status.IN_DOUBT, error=_DIED, finished_at=Now())


def dismiss_helpers(bus_id: int) -> None:
    """Delete the shared batches first and then evict the helpers, so that a late helper finds nothing to send."""
    with db.database().transaction():
        SharedBatch.objects.filter(bus_id=bus_id).delete()
        helpers = list(_helpers(bus_id).values_list("pk", flat=True))
    for lease_id in helpers:
        evict(lease_id)


def start_deadlines(bus: Bus, run_ids: Iterable[int]) -> None:
    """These runs no longer wait for Kafka's answer, so set the time after which their messages cannot arrive."""
    UnconfirmedSend.objects.filter(run_id__in=list(run_ids), deadline=None).update(deadline=_deadline(bus))


def send_again(bus: Bus, run_id: int, source_id: int, keys: list[str], *, of_log: bool) -> None:
    """For a run that has lost its lease: have these keys sent again.

    Its messages may have landed after those of the lease's next holder.
    """
    with db.database().transaction():
        # While this run's UnconfirmedSend exists, each key's last change is kept for a resend. Extending it is enough.
        if of_log and UnconfirmedSend.objects.filter(run_id=run_id, source_id=source_id).update(
            deadline=_deadline(bus)
        ):
            return
        if bus.sources.filter(pk=source_id).exists():
            UnconfirmedSend.objects.create(run_id=run_id, source_id=source_id, keys=keys, deadline=_deadline(bus))
            register_keys(source_id, keys, forced=True)


def resolve(lease: Lease, bus_id: int, *, sends_changes: bool) -> dict[int, set[str]]:
    """Drop the hashes of unconfirmed objects, and register again those whose messages can no longer arrive.

    Returns the keys that are still unconfirmed, by source id. Logged changes are not registered: `holding` has them
    sent again.
    """
    remaining: dict[int, set[str]] = defaultdict(set)
    for send in unconfirmed(bus_id):
        affected = {send.source_id: set(send.keys)}
        with lease.transaction():
            for source_id, key in neighbours(send.source_id, send.keys):
                affected.setdefault(source_id, set()).add(key)
            # Even if the object's tombstone was acknowledged, a late value may land after it and need another.
            matches.remember(send.source_id, send.keys)
            has_lapsed = UnconfirmedSend.objects.filter(pk=send.pk, deadline__lte=Now()).delete()[0]
            for source_id, keys in affected.items():
                db.database().query(db.outbox().drop_hashes(source_id, list(keys)))
                if not has_lapsed:
                    remaining[source_id] |= keys
                elif not (send.of_log and sends_changes):
                    register_keys(source_id, keys, forced=True)
    return dict(remaining)


def close_runs_in_doubt(bus_id: int, resent_by: ExportRun | None) -> None:
    """Mark runs in doubt as failed. Call it once a run has sent everything that `resolve` registered."""
    if resent_by:
        text = gettext_noop("No longer in doubt: run %(run)s has resent any unconfirmed messages.") % {"run": resent_by}
    else:
        text = gettext_noop("No longer in doubt: a later run has resent any unconfirmed messages.")
    with db.database().transaction():
        closable_runs().filter(bus_id=bus_id).update(status=Status.FAILED, log=ExportRun.log_with(text))


def unconfirmed(bus_id: int) -> QuerySet[UnconfirmedSend]:
    return UnconfirmedSend.objects.filter(source__bus_id=bus_id, deadline__isnull=False)


def closable_runs() -> QuerySet[ExportRun]:
    sends = UnconfirmedSend.objects.filter(run=OuterRef("pk"))
    return ExportRun.objects.filter(~Exists(sends), status=Status.IN_DOUBT)


def _open(bus_id: int) -> QuerySet[ExportRun]:
    """Runs that may have messages in flight. A process of the first release marks even a live run as in doubt."""
    return ExportRun.objects.filter(bus_id=bus_id, status__in=(Status.RUNNING, Status.IN_DOUBT))


def _helpers(bus_id: int) -> QuerySet[LeaseRow]:
    return LeaseRow.objects.filter(role=Role.HELPER, flow_id=bus_id)


def _deadline(bus: Bus) -> Expression:
    # One time-out to hand the messages over, and one for the last of them to be delivered.
    return Now() + dt.timedelta(seconds=2 * bus.timeout)
