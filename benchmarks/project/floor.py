"""The least that an exporter in Python can do: select JSON and produce it."""

import psycopg
from confluent_kafka import Producer
from django.conf import settings
from django.db import connection

from benchmarks.project.stopwatch import stopwatch

_SELECT = "SELECT convert_to(id::text, 'UTF8'), convert_to(row_to_json(item)::text, 'UTF8') FROM item"


def export_table(topic: str, select: str = _SELECT) -> dict[str, float]:
    config = {"bootstrap.servers": settings.KAFKA_BOOTSTRAP_SERVERS, "acks": "all", "queue.buffering.max.messages": 0}
    with stopwatch() as figures:
        producer = Producer(config)
        # Otherwise the client may look the topic up only at its next one-second scan.
        producer.list_topics(topic)
        for key, value in psycopg.Cursor(connection.connection).stream(select, binary=True, size=5000):
            producer.produce(topic, value, key)
        producer.flush()
    return figures
