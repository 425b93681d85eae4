"""Shares messages out among workers. A claim is committed before its batch begins, so a crash leaves a trace."""

from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Length, Now
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.locks import Space
from exchange.incoming.failures import record_failure
from exchange.incoming.replica import dependencies
from exchange.leases.holder import Role, live_leases
from exchange.leases.lease import Lease
from exchange.models import Claim, IncomingMessage, Subscription

Status = IncomingMessage.Status

_BATCH_BYTES = 16 * 2**20
_LOOK_AHEAD = 32
_DIED = gettext_noop("The process died, froze or lost its database connection, while it handled this message.")


class _Candidate(NamedTuple):
    pk: int
    lane: UUID | None
    sequenced: bool
    suspect: bool
    size: int | None


def due_messages() -> QuerySet[IncomingMessage]:
    waiting = IncomingMessage.objects.filter(status__in=IncomingMessage.WAITING, blocked=False)
    return waiting.filter(Q(due_at=None) | Q(due_at__lte=Now()))


def claim_batch(
    subscription: Subscription, lease: Lease, size: int, up_to: int | None = None, *, past_hot_keys: bool = False
) -> Claim | None:
    """Claim up to `size` messages that may be processed now, in their order. Returns None if there are none.

    With `past_hot_keys`, if a few keys fill the head of the queue, the messages behind them are claimed instead.
    """
    with db.locks().turn(Space.CLAIMING, subscription.pk):
        lease.fence()
        db.database().avoid_sorting()
        dependencies.look_again(dependencies.overdue().filter(subscription=subscription))
        # Read the claims before the messages: if a claim is gone by now, its messages' statuses are committed.
        others = _live_claims(subscription, lease.slot)
        if others and subscription.is_serial:
            return None
        free = _not_held_back(subscription).exclude(pk__any=[pk for claim in others for pk in claim.messages])
        if up_to is not None:
            free = free.filter(pk__lte=up_to)
        busy = [lane for claim in others for lane in claim.lanes]
        window = max(size, _LOOK_AHEAD)
        batch = _candidates(free, window, busy)
        lanes = {one.lane.hex for one in batch if one.lane}
        are_hot = len(batch) == window and 2 * len(lanes) < sum(bool(one.lane) for one in batch)
        if past_hot_keys and are_hot and not subscription.is_serial:
            batch = _candidates(free, size, [*busy, *lanes]) or batch
        if not (batch := _cut(batch[:size])):
            return None
        return Claim.objects.create(
            subscription=subscription,
            slot=lease.slot,
            messages=[one.pk for one in batch],
            lanes=list({one.lane.hex for one in batch if one.lane and _needs_key_lock(subscription, one)}),
        )


def abandon(subscription: Subscription, claim: Claim, cause: str) -> None:
    """Drop a claim whose whole transaction failed.

    If it is unclear which message was at fault, all are marked as suspects, and each is then tried alone.
    """
    if not Claim.objects.filter(pk=claim.pk).delete()[0]:
        return
    messages = IncomingMessage.objects.filter(pk__any=claim.messages, status__in=IncomingMessage.WAITING)
    alone = messages.first() if len(claim.messages) == 1 else None
    # A process can be killed for many reasons, so the first crash costs the message no attempt.
    if alone and (alone.suspect or cause != _DIED):
        record_failure(subscription, alone.pk, alone.attempts, cause)
    else:
        messages.update(suspect=True)


def _live_claims(subscription: Subscription, own_slot: int) -> list[Claim]:
    """The claims of other running workers. Claims that dead workers have left are abandoned on the way."""
    live: list[Claim] = []
    claims = list(Claim.objects.filter(subscription=subscription))
    others = live_leases(Role.PROCESSING, subscription.pk).keys() - {own_slot} if claims else set()
    for claim in claims:
        # A worker that has only just lost its lease may still have its claim locked.
        if claim.slot not in others and Claim.objects.filter(pk=claim.pk).select_for_update(skip_locked=True):
            abandon(subscription, claim, _DIED)
        else:
            live.append(claim)
    return live


def _not_held_back(subscription: Subscription) -> QuerySet[IncomingMessage]:
    """The due messages that no earlier failed message keeps waiting."""
    due = due_messages().filter(subscription=subscription)
    if subscription.mode == Subscription.Mode.SHARED:
        return due
    holds = Q(status=Status.RETRYING, due_at__gt=Now())
    if subscription.dead_holds_key:
        holds |= Q(status=Status.DEAD)
    # The first filter repeats the partial index's condition. SQLite uses the index only if it is spelled out.
    holders = subscription.messages.filter(status__in=(Status.RETRYING, Status.DEAD), blocked=False).filter(holds)
    if subscription.is_serial:
        first = min(holders.values_list("pk", flat=True), default=None)
        return due if first is None else due.filter(pk__lt=first)
    if not holders.exists():
        return due
    return due.filter(~Exists(holders.filter(lane=OuterRef("lane"), pk__lt=OuterRef("pk"))))


def _candidates(messages: QuerySet[IncomingMessage], size: int, without: list[str]) -> list[_Candidate]:
    rows = messages.exclude(lane__any=without).order_by("pk")
    return list(
        map(_Candidate._make, rows.values_list("pk", "lane", "sequenced", "suspect", Length("raw_value"))[:size])
    )


def _cut(batch: list[_Candidate]) -> list[_Candidate]:
    """Shorten the batch so that it fits in memory, and so that a suspect message is processed alone."""
    total = 0
    for count, one in enumerate(batch):
        total += one.size or 0
        if one.suspect or total > _BATCH_BYTES:
            return batch[: max(count, 1)]
    return batch


def _needs_key_lock(subscription: Subscription, message: _Candidate) -> bool:
    """Whether only one worker at a time may process messages with this ordering key.

    Even in the unordered mode, two workers must not both compare with the same stored hash or version.
    """
    return subscription.mode != Subscription.Mode.SHARED or subscription.idempotent or message.sequenced
