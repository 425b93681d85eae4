"""Rewinds a subscription: moves it to other offsets in its partitions."""

import datetime as dt
from contextlib import closing

from django.db.models import Max
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.locks import Space
from exchange.errors import ExchangeError
from exchange.incoming.positions import apply_start, note, positions, seek, seeks, state_of
from exchange.kafka.consumer import GroupConsumer, Offsets, Partition
from exchange.models import Subscription


class WouldSkip(ExchangeError):
    def __init__(self, count: int) -> None:
        super().__init__(
            gettext_noop("This rewind would skip about %(count)s messages that are not yet received.")
            % {"count": count}
        )
        self.count = count


def rewind(
    subscription: Subscription,
    to: int | dt.datetime = 0,
    *,
    topic: str = "",
    partition: int | None = None,
    may_skip: int = 0,
) -> int:
    """Have messages received and processed again from an offset or a time. Returns about how many.

    Raises WouldSkip, and moves nothing, if more than `may_skip` messages would be left out.
    Workers follow within a second: a group's offsets cannot be changed while it has members, so a Seek does it.
    """
    if subscription.is_local:
        raise ExchangeError(_('A local queue has no topic to rewind. Use "Process again" on its messages.'))
    with closing(GroupConsumer(subscription)) as consumer:
        apply_start(consumer)
        chosen = [p for p in consumer.partitions() if topic in ("", p.topic) and partition in (None, p.number)]
        if not chosen:
            raise ExchangeError(_('"%(flow)s" reads no such topic and partition.') % {"flow": subscription})
        starts = _at_offset(consumer, chosen, to) if isinstance(to, int) else _at_time(consumer, chosen, to)
        # The lock stops receivers from storing, so every message in the inbox lies before these ends.
        with db.locks().turn(Space.RECEIVING, subscription.pk, may_idle=True):
            ends = consumer.ends(chosen)
            read = positions(consumer, ends)
            if (skipped := sum(max(start - read[p], 0) for p, start in starts.items())) > may_skip:
                raise WouldSkip(skipped)
            number = state_of(subscription).rewinds + 1
            seek(subscription, starts, _received_up_to(subscription, read, ends), rewind=number)
            note(subscription, rewinds=number)
    return sum(ends[p] - start for p, start in starts.items())


def _at_offset(consumer: GroupConsumer, chosen: list[Partition], offset: int) -> Offsets:
    ends = consumer.ends(chosen)
    if offset > (highest := max(ends.values())):
        raise ExchangeError(_("There is no such offset yet. The end is at %(end)d.") % {"end": highest})
    return {p: min(max(offset, low), ends[p]) for p, low in consumer.beginnings(chosen).items()}


def _at_time(consumer: GroupConsumer, chosen: list[Partition], time: dt.datetime) -> Offsets:
    if time.timestamp() > db.database().clock().timestamp():
        raise ExchangeError(_("That time is in the future. Check it, and its time zone."))
    # The ends first, or a message that arrives between the two answers would be left out.
    ends = consumer.ends(chosen)
    found = consumer.offsets_at(chosen, max(int(time.timestamp() * 1000), 0))
    # A broker that cannot search by time also answers "nothing found". Searching from 1970 tells the two apart.
    if not found and not consumer.offsets_at(chosen, 0) and consumer.beginnings(chosen) != ends:
        raise ExchangeError(
            _("This broker cannot find these messages by their time. Rewind to an offset, or to the oldest message.")
        )
    return {p: min(found.get(p, end), end) for p, end in ends.items()}


def _received_up_to(subscription: Subscription, read: Offsets, ends: Offsets) -> Offsets:
    """How far each partition has been received.

    Later messages are not part of the rewind: they come for the first time, so their duplicates must still be dropped.
    """
    reached = {partition: sought.end for partition, sought in seeks(subscription).items()}
    for partition in ends:
        # The inbox is ahead of the group between storing and committing.
        stored = subscription.messages.filter(topic=partition.topic, partition=partition.number)
        last = stored.aggregate(last=Max("offset", default=-1))["last"]
        reached[partition] = max(read[partition], last + 1, reached.get(partition, 0))
    return {partition: min(end, reached[partition]) for partition, end in ends.items()}
