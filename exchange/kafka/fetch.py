"""One message, by its position."""

import time
from collections.abc import Iterator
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
    "log_level": 0,
}
_GONE = (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET)


@dataclass(frozen=True)
class Fetched:
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def fetch(cluster: Cluster, topic: str, partition: int, offset: int) -> Fetched | None:
    """None once retention, compaction or the topic's deletion has removed it. Raises KafkaUnavailable."""
    deadline = time.monotonic() + TIMEOUT
    with _consumer(cluster) as consumer:
        found = consumer.list_topics(topic, TIMEOUT).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(found.error)
        if partition not in found.partitions:
            return None
        consumer.assign([TopicPartition(topic, partition, offset)])
        message = _next_message(consumer, max(deadline, time.monotonic() + 1))
        error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
        if error and error.code() not in _GONE:
            raise KafkaException(error)
        # In a compacted topic, the answer to a removed offset is the next message.
        if error or message is None or message.offset() != offset:
            return None
        return Fetched(message.key(), message.value(), headers_of(message) or [])


def _next_message(consumer: Consumer, deadline: float) -> Message | None:
    """The client looks up its group's coordinator all the same. It reads without one, so that needs no ACL."""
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
