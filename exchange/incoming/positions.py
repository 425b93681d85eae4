"""Where a subscription stands in its partitions, and moving it."""

import datetime as dt
from contextlib import closing

from django.db.models import Max, QuerySet

from exchange import db
from exchange.db.locks import Space
from exchange.errors import ExchangeError
from exchange.kafka.consumer import GroupConsumer, Offsets, Partition
from exchange.models import Seek, Subscription, SubscriptionState


def state_of(subscription: Subscription) -> SubscriptionState:
    return SubscriptionState.objects.get_or_create(subscription=subscription)[0]


def note(subscription: Subscription, **fields: object) -> None:
    SubscriptionState.objects.filter(pk=state_of(subscription).pk).update(**fields)


def seeks(subscription: Subscription) -> dict[Partition, Seek]:
    return {Partition(seek.topic, seek.partition): seek for seek in _seeks(subscription)}


def group_offsets(consumer: GroupConsumer, partitions: list[Partition]) -> Offsets:
    """The group's commits. Kafka forgets them after a week without members, and then the stored lag tells."""
    offsets = consumer.committed(partitions)
    missing = set(partitions) - offsets.keys()
    if missing and _has_started(consumer.subscription):
        # A deleted topic takes its commits with it too, and its successor must be read whole.
        ids = consumer.topic_ids({partition.topic for partition in missing})
        for row in state_of(consumer.subscription).lag:
            partition = Partition(row["topic"], row["partition"])
            if partition in missing and (partition.topic, row.get("topic_id")) in ids.items():
                offsets[partition] = row["offset"]
    return offsets


def positions(consumer: GroupConsumer, ends: Offsets) -> Offsets:
    """The offset that is read next in each partition."""
    subscription, partitions = consumer.subscription, list(ends)
    lows = consumer.beginnings(partitions)
    # A seek goes only after a commit, so in this order one of the two is seen.
    sought = {partition: seek.offset for partition, seek in seeks(subscription).items()}
    known = group_offsets(consumer, partitions) | sought
    waits_for_start = subscription.start == Subscription.Start.LATEST and not _has_started(subscription)
    return {p: max(lows[p], known.get(p, ends[p] if waits_for_start else 0)) for p in partitions}


def apply_start(consumer: GroupConsumer) -> None:
    """Once for each cluster, group and topic. Partitions that appear later are read from their beginning."""
    subscription = consumer.subscription
    if _has_started(subscription):
        return
    with db.locks().turn(Space.RECEIVING, subscription.pk, may_idle=True):
        if _has_started(subscription):
            return
        _seeks(subscription).delete()
        if subscription.start == Subscription.Start.LATEST:
            partitions = consumer.partitions()
            ends = consumer.ends(sorted(set(partitions) - consumer.committed(partitions).keys()))
            _seek(subscription, ends, ends, rewind=0)
        note(subscription, started=_place(subscription), lag=[], lag_at=None)


def start_over(consumer: GroupConsumer, topics: set[str]) -> None:
    """For topics that were made again: the group may just have committed an offset of the old one."""
    zeros = {partition: 0 for partition in consumer.partitions() if partition.topic in topics}
    _seek(consumer.subscription, zeros, zeros, rewind=0)


def rewind(
    subscription: Subscription, to: int | dt.datetime = 0, *, topic: str = "", partition: int | None = None
) -> int:
    """Have messages received and processed again from an offset or a time. Returns about how many.

    Workers follow within a second: a group's offsets cannot be changed while it has members, so a Seek does it.
    """
    if subscription.is_local:
        raise ExchangeError('A local queue has no topic to rewind. Use "Process again" on its messages.')
    with closing(GroupConsumer(subscription)) as consumer:
        apply_start(consumer)
        chosen = [p for p in consumer.partitions() if topic in ("", p.topic) and partition in (None, p.number)]
        if not chosen:
            raise ExchangeError(f'"{subscription}" reads no such topic and partition.')
        if isinstance(to, int):
            targets = {p: max(to, low) for p, low in consumer.beginnings(chosen).items()}
        else:
            targets = consumer.offsets_at(chosen, max(int(to.timestamp() * 1000), 0))
        # No receiver stores meanwhile, so whatever the inbox holds lies before these ends.
        with db.locks().turn(Space.RECEIVING, subscription.pk, may_idle=True):
            ends = consumer.ends(chosen)
            starts = {p: min(targets.get(p, end), end) for p, end in ends.items()}
            number = state_of(subscription).rewinds + 1
            _seek(subscription, starts, _received_up_to(consumer, ends), rewind=number)
            note(subscription, rewinds=number)
    return sum(ends[p] - start for p, start in starts.items())


def _received_up_to(consumer: GroupConsumer, ends: Offsets) -> Offsets:
    """What lies beyond comes for the first time, and a resend of it must still be recognised."""
    subscription, read = consumer.subscription, positions(consumer, ends)
    reached = {partition: seek.end for partition, seek in seeks(subscription).items()}
    for partition in ends:
        # The inbox is ahead of the group between storing and committing.
        stored = subscription.messages.filter(topic=partition.topic, partition=partition.number)
        last = stored.aggregate(last=Max("offset", default=-1))["last"]
        reached[partition] = max(read[partition], last + 1, reached.get(partition, 0))
    return {partition: min(end, reached[partition]) for partition, end in ends.items()}


def _seek(subscription: Subscription, starts: Offsets, ends: Offsets, *, rewind: int) -> None:
    db.database().merge(
        Seek,
        ("subscription", "topic", "partition", "offset", "end", "rewind"),
        [(subscription.pk, *partition, start, ends[partition], rewind) for partition, start in starts.items()],
        unique=("subscription", "topic", "partition"),
    )


def _seeks(subscription: Subscription) -> QuerySet[Seek]:
    return Seek.objects.filter(subscription=subscription)


def _has_started(subscription: Subscription) -> bool:
    return state_of(subscription).started == _place(subscription)


def _place(subscription: Subscription) -> str:
    return f"{subscription.cluster_id} {subscription.group_id} {subscription.topic}"
