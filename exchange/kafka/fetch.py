"""Fetches single messages from Kafka by topic, partition and offset."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from django.utils.translation import gettext as _

from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
from exchange.kafka.consumer import headers_of
from exchange.models import Cluster

TIMEOUT = 5.0
_SETTINGS = {
    # The client demands a name, but assign() never joins the group.
    "group.id": "kafkabus-reader",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    # Someone else's open transaction must not hide a message of ours, which is in none.
    "isolation.level": "read_uncommitted",
    "fetch.wait.max.ms": 10,
    "queued.min.messages": 1,
    "fetch.queue.backoff.ms": 10,
    "log_level": 0,
}
_GONE = (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET)
# If the next wanted offset is further ahead than this, seeking is quicker than reading on.
_READ_ON = 1000

#: A topic, a partition and an offset.
Position = tuple[str, int, int]


@dataclass(frozen=True)
class Fetched:
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def fetch(cluster: Cluster, topic: str, partition: int, offset: int) -> Fetched | None:
    """The message, or None if retention, compaction or the topic's deletion has removed it. Raises KafkaUnavailable."""
    position = (topic, partition, offset)
    return dict(fetch_all(cluster, [position], time.monotonic() + TIMEOUT)).get(position)


def fetch_all(cluster: Cluster, positions: Iterable[Position], deadline: float) -> Iterator[tuple[Position, Fetched]]:
    """Yield the messages that Kafka still has.

    Raises KafkaUnavailable on a failure, and about a second after `deadline` (monotonic).
    """
    wanted = defaultdict(list)
    for topic, partition, offset in sorted(set(positions)):
        wanted[topic, partition].append(offset)
    with _consumer(cluster) as consumer:
        for (topic, partition), offsets in wanted.items():
            found = consumer.list_topics(topic, max(deadline - time.monotonic(), 0.1)).topics[topic]
            if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(found.error)
            if partition in found.partitions:
                yield from _read(consumer, topic, partition, offsets, deadline + 1)


def _read(
    consumer: Consumer, topic: str, partition: int, offsets: list[int], deadline: float
) -> Iterator[tuple[Position, Fetched]]:
    reached: int | None = None
    for offset in offsets:
        if reached is None or offset - reached > _READ_ON:
            consumer.assign([TopicPartition(topic, partition, offset)])
            reached = -1
        # In a compacted topic, the answer to a removed offset is the next message.
        while reached is not None and reached < offset:
            message = _next_message(consumer, deadline) if time.monotonic() < deadline else None
            error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
            if error and error.code() not in _GONE:
                raise KafkaException(error)
            reached = None if error or message is None else message.offset()
            if message is not None and reached is not None and reached in offsets:
                yield (topic, partition, reached), Fetched(message.key(), message.value(), headers_of(message) or [])


def _next_message(consumer: Consumer, deadline: float) -> Message | None:
    """Poll, ignoring a refused group. The client looks the group up but can read without it, so no ACL is needed."""
    while True:
        message = consumer.poll(max(deadline - time.monotonic(), 0))
        error = None if message is None else message.error()
        if error is None or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            return message


@contextmanager
def _consumer(cluster: Cluster) -> Iterator[Consumer]:
    try:
        with closing(Consumer(client_config(cluster) | _SETTINGS)) as consumer:
            yield consumer
    except KafkaException as error:
        text = _('Could not read from "%(cluster)s": %(cause)s. Test the connection on its page.')
        raise KafkaUnavailable(text % {"cluster": cluster, "cause": error.args[0].str()}) from None
