"""Reads a topic with a plain consumer."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import Consumer, TopicPartition

from scripts.chaos_run.site import PARTITIONS, STEP_TIMEOUT, ChaosError


class Message(NamedTuple):
    key: str
    #: None for a tombstone.
    value: Any
    id: Any


def read(bootstrap_servers: str, topic: str) -> Iterator[Message]:
    config = {"bootstrap.servers": bootstrap_servers, "group.id": "checker", "enable.auto.commit": False}
    with closing(Consumer(config)) as consumer:
        starts = [TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)]
        total = sum(consumer.get_watermark_offsets(start, STEP_TIMEOUT)[1] for start in starts)
        consumer.assign(starts)
        for _ in range(total):
            message = consumer.poll(STEP_TIMEOUT)
            if message is None or message.error():
                raise ChaosError(f"{topic} could not be read to its end: {message and message.error()}")
            key, value = message.key() or b"", message.value()
            message_id = dict(message.headers() or ()).get("ce_id")
            yield Message(key.decode(), None if value is None else json.loads(value), message_id)
