"""How far a subscription is behind its topics. Stored, so that no page waits for Kafka."""

from contextlib import closing
from typing import Any

from django.db.models.functions import Now

from exchange.incoming.kept_decisions import forget_before, kept_for
from exchange.incoming.positions import lag_rows, note, positions, reset_outdated_seeks
from exchange.kafka.consumer import GroupConsumer
from exchange.models import Subscription


def measure_lag(subscription: Subscription) -> list[dict[str, Any]]:
    """Raises KafkaUnavailable."""
    if subscription.is_local:
        return []
    with closing(GroupConsumer(subscription)) as consumer:
        return store_lag(consumer)


def store_lag(consumer: GroupConsumer) -> list[dict[str, Any]]:
    ends = consumer.ends(consumer.partitions())
    reset_outdated_seeks(consumer)  # First, while the stored lag still has the ids of the old topics.
    lag = lag_rows(consumer, positions(consumer, ends), ends)
    note(consumer.subscription, lag=lag, lag_at=Now())
    if decided := set(kept_for(consumer.subscription).values_list("topic", "partition").distinct()):
        forget_before(consumer.subscription, consumer.beginnings([p for p in ends if p in decided]))
    return lag
