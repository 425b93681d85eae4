"""Failed messages that keep later ones waiting, and what that means for the inbox limit."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from exchange.models import IncomingMessage, Subscription

Status = IncomingMessage.Status

#: Held-back messages beyond this number do count against the inbox limit, to protect the host's disk.
MOST_HELD = 1_000_000


def holders(subscription: Subscription) -> QuerySet[IncomingMessage]:
    """The failed messages that hold later ones back, oldest first. A due retry counts, since it may fail again."""
    if subscription.mode == Subscription.Mode.SHARED:
        return subscription.messages.none()
    holds = Q(status=Status.RETRYING, attempts__gt=0)
    if subscription.dead_holds_key:
        holds |= Q(status=Status.DEAD)
    # The first filter repeats the partial index's condition. SQLite uses the index only if it is spelled out.
    failed = subscription.messages.filter(status__in=(Status.RETRYING, Status.DEAD), blocked=False)
    return failed.filter(holds).order_by("pk")


def holders_of(message: IncomingMessage) -> QuerySet[IncomingMessage]:
    """The failed messages that hold this message back, oldest first."""
    subscription = message.subscription
    earlier = holders(subscription).filter(pk__lt=message.pk)
    if message.status not in IncomingMessage.WAITING or message.blocked:
        return earlier.none()
    if subscription.is_serial:
        return earlier
    return earlier.filter(lane=message.lane) if message.lane else earlier.none()


def room(subscription: Subscription) -> int:
    """How many more messages the inbox takes.

    Messages behind a failed one do not count, so that one stuck key does not stop the other keys.
    """
    limit = subscription.max_backlog
    new = subscription.messages.filter(status__in=IncomingMessage.WAITING, blocked=False).filter(status=Status.NEW)
    count = _count(new, limit)
    if count and not subscription.is_serial and (failed := holders(subscription).order_by()).exists():
        free = new.filter(~Exists(failed.filter(lane=OuterRef("lane"), pk__lt=OuterRef("pk"))))
        count = max(_count(free, limit), _count(new, limit + MOST_HELD) - MOST_HELD)
    return limit - count


def _count(messages: QuerySet[IncomingMessage], cap: int) -> int:
    return messages.values("pk")[:cap].count()
