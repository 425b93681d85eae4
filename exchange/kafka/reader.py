"""Reading a topic as it stands, without joining a group or committing an offset."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from django.utils.translation import gettext_noop

from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
from exchange.kafka.consumer import headers_of
from exchange.models import Cluster

_BATCH = 1000
_POLL_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class ReadRecord:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    #: Where a name repeats, its last value.
    headers: dict[str, bytes | None]
    #: Milliseconds since the epoch.
    timestamp: int


class Watermarks(NamedTuple):
    #: Above 0 once retention has dropped the partition's oldest messages.
    low: int
    #: The offset after the last readable message. An open transaction holds it back.
    high: int


class TopicReader:
    """Reads a topic's messages; each `read()` goes on where the last one of that topic stopped.

    Set `topic` to turn to another. With `committed` off, no open transaction hides what was written after it.
    Its methods raise KafkaUnavailable if the topic is missing or Kafka is silent for `timeout` seconds.
    """

    def __init__(self, cluster: Cluster, topic: str, timeout: float = 30, *, committed: bool = True) -> None:
        self.cluster = cluster
        self.topic = topic
        self.timeout = timeout
        #: By partition, as of the start of the last `read()` or `skip_to_end()`.
        self.watermarks: dict[int, Watermarks] = {}
        self._positions: dict[str, dict[int, int]] = defaultdict(dict)
        try:
            self._consumer = Consumer(
                client_config(cluster)
                | {
                    # The client demands a name, but assign() never joins the group.
                    "group.id": "kafkabus-reader",
                    "enable.auto.commit": False,
                    "enable.auto.offset.store": False,
                    "auto.offset.reset": "earliest",
                    "isolation.level": "read_committed" if committed else "read_uncommitted",
                    # A partition may end in a transaction's marker, which is never handed over.
                    "enable.partition.eof": True,
                    # An idle fetch holds up every other request on its connection for this long.
                    "fetch.wait.max.ms": 10,
                    # By default a full local queue stops fetching for a whole second.
                    "fetch.queue.backoff.ms": 10,
                    # By default it fetches 100,000 messages ahead.
                    "queued.min.messages": 10 * _BATCH,
                }
            )
        except KafkaException as error:
            raise self._unavailable(error.args[0].str()) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def topics(self) -> set[str]:
        """The names of all the cluster's topics that this client may see."""
        try:
            return set(self._consumer.list_topics(timeout=self.timeout).topics)
        except KafkaException as error:
            raise self._unavailable(error.args[0].str()) from error

    def skip_to_end(self) -> None:
        """Have the next `read()` give only what arrives from now on."""
        self._fetch_watermarks()
        self._positions[self.topic] = {partition: marks.high for partition, marks in self.watermarks.items()}

    def read(self) -> Iterator[ReadRecord]:
        """The unread messages up to the present end, in order within each partition. Memory stays flat."""
        self._fetch_watermarks()
        positions, ends = self._positions[self.topic], {}
        for partition, (low, high) in self.watermarks.items():
            positions[partition] = max(low, positions.get(partition, 0))
            if positions[partition] < high:
                ends[partition] = high
        if not ends:
            return
        self._consumer.assign([TopicPartition(self.topic, p, positions[p]) for p in ends])
        while ends:
            for message in self._next_messages(ends):
                partition, offset = message.partition(), message.offset()
                if partition not in ends:
                    continue
                # The only error left here is the end of the partition, whose offset is the next one.
                wanted = message.error() is None and offset < ends[partition]
                positions[partition] = offset + 1 if wanted else min(offset, ends[partition])
                if not wanted or offset + 1 == ends[partition]:
                    del ends[partition]
                if wanted:
                    yield _record(message)
        self._consumer.unassign()

    def _next_messages(self, ends: dict[int, int]) -> list[Any]:
        """Block until a partition in `ends` gives a message or its end. The client retries errors itself."""
        deadline = time.monotonic() + self.timeout
        cause = gettext_noop("no message arrived within %(seconds)s s") % {"seconds": f"{self.timeout:g}"}
        while time.monotonic() < deadline:
            messages = []
            for message in self._consumer.consume(_BATCH, _POLL_SECONDS):
                error = message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    cause = error.str()
                elif message.partition() in ends:
                    messages.append(message)
            if messages:
                return messages
        raise self._unavailable(cause)

    def _fetch_watermarks(self) -> None:
        try:
            metadata = self._consumer.list_topics(self.topic, self.timeout).topics[self.topic]
            if metadata.error is not None:
                raise KafkaException(metadata.error)
            self.watermarks = {
                partition: Watermarks(
                    *self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), self.timeout)
                )
                for partition in sorted(metadata.partitions)
            }
        except KafkaException as error:
            raise self._unavailable(error.args[0].str()) from error

    def _unavailable(self, cause: str) -> KafkaUnavailable:
        return KafkaUnavailable(
            gettext_noop(
                'Cannot read the topic "%(topic)s" at %(address)s: %(cause)s. Check that the brokers are up, and '
                "that the topic exists and may be read."
            )
            % {"topic": self.topic, "address": self.cluster.bootstrap_servers, "cause": cause}
        )


def _record(message: Any) -> ReadRecord:
    return ReadRecord(
        topic=message.topic(),
        partition=message.partition(),
        offset=message.offset(),
        key=message.key(),
        value=message.value(),
        headers=dict(headers_of(message) or ()),
        timestamp=message.timestamp()[1],
    )
