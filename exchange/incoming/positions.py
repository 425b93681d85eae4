"""Where a subscription stands in its partitions."""

from typing import Any

from django.db.models import QuerySet

from exchange import db
from exchange.db.locks import Space
from exchange.kafka.consumer import GroupConsumer, Offsets, Partition
from exchange.models import Seek, Subscription, SubscriptionState

_SAVED = " on saving"


def state_of(subscription: Subscription) -> SubscriptionState:
    return SubscriptionState.objects.get_or_create(subscription=subscription)[0]


def note(subscription: Subscription, **fields: object) -> None:
    """Update these fields of the subscription's state row."""
    SubscriptionState.objects.filter(pk=state_of(subscription).pk).update(**fields)


def seeks(subscription: Subscription) -> dict[Partition, Seek]:
    return {Partition(one.topic, one.partition): one for one in _seeks(subscription)}


def group_offsets(consumer: GroupConsumer, partitions: list[Partition]) -> Offsets:
    """The group's committed offsets. Kafka drops them after a week without members; the stored lag then stands in."""
    offsets = consumer.committed(partitions)
    missing = set(partitions) - offsets.keys()
    if missing and has_started(consumer.subscription):
        # Deleting a topic also drops its offsets. A recreated topic has a new id, and must be read from the start.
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
    started = has_started(subscription)
    # A seek is deleted only after its offset is committed, so reading the seeks first misses neither.
    sought = {partition: one.offset for partition, one in seeks(subscription).items()} if started else {}
    known = group_offsets(consumer, partitions) | sought
    waits_for_start = subscription.start == Subscription.Start.LATEST and not started
    return {p: max(lows[p], known.get(p, ends[p] if waits_for_start else 0)) for p in partitions}


def apply_start(consumer: GroupConsumer, *, on_saving: bool = False) -> None:
    """Apply the subscription's `start` setting, once for each cluster, group and topic.

    Partitions that appear later are read from their beginning. A start that is applied `on_saving` is provisional:
    changing `start` before the first connection cancels it.
    """
    subscription = consumer.subscription
    reset_outdated_seeks(consumer)
    while (started := state_of(subscription).started) != _start_marker(subscription):
        # Kafka is asked first: a process that froze while it waited under the lock would keep all others out.
        is_new, ends, lag = not has_started(subscription), {}, []
        if is_new and subscription.start == Subscription.Start.LATEST:
            partitions = consumer.partitions(missing_ok=True)
            ends = consumer.ends(sorted(set(partitions) - consumer.committed(partitions).keys()))
            lag = lag_rows(consumer, ends, ends)
        with db.locks().turn(Space.RECEIVING, subscription.pk):
            if state_of(subscription).started != started:
                continue  # Another process was faster.
            if is_new:
                _seeks(subscription).delete()
                seek(subscription, ends, ends, rewind=0)
                note(subscription, started=_start_marker(subscription) + _SAVED, lag=lag, lag_at=None)
            if not on_saving:
                note(subscription, started=_start_marker(subscription))
            return


def lag_rows(consumer: GroupConsumer, offsets: Offsets, ends: Offsets) -> list[dict[str, Any]]:
    ids = consumer.topic_ids({partition.topic for partition in offsets})
    return [
        {"topic": p.topic, "partition": p.number, "offset": offset, "end": ends[p], "lag": max(ends[p] - offset, 0)}
        | {"topic_id": ids.get(p.topic)}
        for p, offset in offsets.items()
    ]


def reset_outdated_seeks(consumer: GroupConsumer) -> None:
    """Reset the seeks of recreated topics. An offset of the old topic would skip messages of the new one."""
    subscription = consumer.subscription
    if not (sought := set(_seeks(subscription).values_list("topic", flat=True))) or not has_started(subscription):
        return
    lag = state_of(subscription).lag
    known = {row["topic"]: row["topic_id"] for row in lag if row["topic"] in sought and row.get("topic_id")}
    present = consumer.topic_ids(known.keys() & {partition.topic for partition in consumer.partitions(missing_ok=True)})
    if recreated := [topic for topic, topic_id in present.items() if topic_id != known[topic]]:
        with db.locks().turn(Space.RECEIVING, subscription.pk):
            _seeks(subscription).filter(topic__in=recreated).update(offset=0, end=0, rewind=0)
            note(subscription, lag=[row for row in lag if row["topic"] not in recreated])


def has_started(subscription: Subscription) -> bool:
    started, marker = state_of(subscription).started, _start_marker(subscription)
    return started == marker or (started == marker + _SAVED and subscription.start == Subscription.Start.LATEST)


def start_over(consumer: GroupConsumer, topics: set[str]) -> None:
    """Read recreated topics from offset 0. The group may just have committed an offset of the old topic."""
    zeros = {partition: 0 for partition in consumer.partitions() if partition.topic in topics}
    seek(consumer.subscription, zeros, zeros, rewind=0)


def seek(subscription: Subscription, starts: Offsets, ends: Offsets, *, rewind: int) -> None:
    db.database().merge(
        Seek,
        ("subscription", "topic", "partition", "offset", "end", "rewind"),
        [(subscription.pk, *partition, start, ends[partition], rewind) for partition, start in starts.items()],
        unique=("subscription", "topic", "partition"),
    )


def _seeks(subscription: Subscription) -> QuerySet[Seek]:
    return Seek.objects.filter(subscription=subscription)


def _start_marker(subscription: Subscription) -> str:
    return f"{subscription.cluster_id} {subscription.group_id} {subscription.topic}"
