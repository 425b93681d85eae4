"""django-kafka's model sink as a contender."""

import json
import threading
import time
from typing import Any

from confluent_kafka import Message
from django.conf import settings
from django_kafka.consumer import Consumer, Topics
from django_kafka.topic.model import ModelTopicConsumer

from benchmarks.project.models import Item


def import_topic(topic: str, rows: int) -> dict[str, float]:
    """Apply the topic's first `rows` messages. Timing starts at the first, so joining the group is not counted."""
    starts: list[float] = []
    done = threading.Event()
    figures = {}

    class Items(ModelTopicConsumer):
        name = topic
        model = Item

        def deserialize(self, value: bytes, *_: Any) -> Any:
            return json.loads(value)

        def consume(self, msg: Message) -> None:
            starts.append(time.perf_counter())
            super().consume(msg)
            if len(starts) == rows:
                figures["seconds"] = time.perf_counter() - starts[0]
                done.set()

    class Sink(Consumer):
        topics = Topics(Items())
        config = {
            "bootstrap.servers": settings.KAFKA_BOOTSTRAP_SERVERS,
            "group.id": f"sink-{time.time_ns()}",
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
        }

        def handle_exception(self, msg: Message, exc: Exception) -> bool:
            raise exc

    Sink().start(done)
    return figures
