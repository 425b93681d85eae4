"""Topics, and what a contender has really put in them."""

import json
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from benchmarks import items
from benchmarks.errors import BenchmarkError
from benchmarks.waiting import wait_until

PARTITIONS = 3
_SAMPLE = 1000
_TIMEOUT = 60


def item_id(message: Message) -> int:
    """Debezium's key is {"id":7}; everybody else's is 7."""
    return int(message.key().strip(b'{"id:}'))


@dataclass
class Topic:
    admin: AdminClient
    servers: str
    name: str

    def size(self) -> int:
        ends = self.admin.list_offsets({TopicPartition(self.name, p): OffsetSpec.latest() for p in range(PARTITIONS)})
        return sum(end.result(_TIMEOUT).offset for end in ends.values())

    def reader(self) -> closing[Consumer]:
        config = {"group.id": "unused", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        consumer = Consumer({"bootstrap.servers": self.servers, **config})
        consumer.assign([TopicPartition(self.name, p, OFFSET_BEGINNING) for p in range(PARTITIONS)])
        return closing(consumer)

    def check(self, connection: psycopg.Connection, rows: int) -> dict[str, float]:
        """Read everything. Raise BenchmarkError unless the keys are 1 to `rows`, and a sample of values is right."""
        ids, append_times, sample = set(), [], {}
        step = max(rows // _SAMPLE, 1)
        for message in self.messages():
            if not (key := item_id(message)):
                continue  # Row 0 is written only to see that a contender is ready.
            ids.add(key)
            append_times.append(message.timestamp()[1])
            if key % step == 0:
                sample[key] = message.value()
        if ids != set(range(1, rows + 1)):
            raise BenchmarkError(f"The topic should have the keys 1 to {rows}. It has {len(ids)} distinct keys.")
        items.check_values(connection, {key: _row(value) for key, value in sample.items()})
        append_times.sort()
        return {
            "append_seconds": max(append_times[-1] - append_times[0], 1) / 1000,
            # If this is far above the overall rate, the overall rate includes a slow start.
            "second_half_rate": rows / 2 / max(append_times[-1] - append_times[rows // 2], 1) * 1000,
            "value_bytes": sum(map(len, sample.values())) / len(sample),
        }

    def messages(self) -> Iterator[Message]:
        left = self.size()
        with self.reader() as consumer:
            while left:
                messages = consumer.consume(min(left, 10_000), _TIMEOUT)
                if not messages or any(message.error() for message in messages):
                    raise BenchmarkError(f"The topic {self.name} could not be read to its end.")
                left -= len(messages)
                yield from messages


def _row(data: bytes) -> dict[str, Any]:
    value = json.loads(data)
    return value.get("after", value)  # A change log wraps the row.


@contextmanager
def new_topic(servers: str) -> Iterator[Topic]:
    # Debezium names a topic prefix.schema.table.
    topic = Topic(AdminClient({"bootstrap.servers": servers}), servers, f"t{uuid.uuid4().hex[:8]}.public.item")
    wanted = NewTopic(topic.name, PARTITIONS, 1, config={"message.timestamp.type": "LogAppendTime"})
    topic.admin.create_topics([wanted])[topic.name].result(_TIMEOUT)
    wait_until(lambda: _is_served(topic), "the new topic's leader")
    try:
        yield topic
    finally:
        topic.admin.delete_topics([topic.name])[topic.name].result(_TIMEOUT)


def _is_served(topic: Topic) -> bool:
    try:
        return topic.size() == 0
    except KafkaException:
        return False
