"""Who processes what. A claim is committed before its batch is processed, so a crash leaves a trace."""

from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Length, Now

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
_DIED = "The process died, froze or lost its database connection, while it handled this message."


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
    """Up to `size` messages that may be processed now, in their order. None if there are none.

    With `past_hot_keys`, where a few keys fill the head of the queue, those behind them get their turn.
    """
    with db.locks().turn(Space.CLAIMING, subscription.pk):
        lease.fence()
        db.database().avoid_sorting()
        dependencies.look_again(dependencies.overdue().filter(subscription=subscription))
        # Claims first: one that is gone by now has committed its statuses.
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
            lanes=list({one.lane.hex for one in batch if one.lane and _takes_turns(subscription, one)}),
        )


def abandon(subscription: Subscription, claim: Claim, cause: str) -> None:
    """Its transaction failed as a whole. Where that may be another message's fault, each is tried alone."""
    if not Claim.objects.filter(pk=claim.pk).delete()[0]:
        return
    messages = IncomingMessage.objects.filter(pk__any=claim.messages, status__in=IncomingMessage.WAITING)
    alone = messages.first() if len(claim.messages) == 1 else None
    # A process may be killed for many reasons, so a message's first death is not held against it.
    if alone and (alone.suspect or cause != _DIED):
        record_failure(subscription, alone.pk, alone.attempts, cause)
    else:
        messages.update(suspect=True)


def _live_claims(subscription: Subscription, own_slot: int) -> list[Claim]:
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
    due = due_messages().filter(subscription=subscription)
    if subscription.mode == Subscription.Mode.SHARED:
        return due
    holds = Q(status=Status.RETRYING, due_at__gt=Now())
    if subscription.dead_holds_key:
        holds |= Q(status=Status.DEAD)
    # The first condition is the index's own, which SQLite must see spelled out.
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
    """A suspect goes alone, and a batch has to fit in memory."""
    total = 0
    for count, one in enumerate(batch):
        total += one.size or 0
        if one.suspect or total > _BATCH_BYTES:
            return batch[: max(count, 1)]
    return batch


def _takes_turns(subscription: Subscription, message: _Candidate) -> bool:
    """Even in no order, two workers must not both find a key's hash or version to be the latest."""
    return subscription.mode != Subscription.Mode.SHARED or subscription.idempotent or message.sequenced
