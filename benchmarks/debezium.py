"""Debezium as a contender."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import psycopg

from benchmarks import items
from benchmarks.topics import Topic
from scripts.servers.connect import Connect, Debezium

FOR_THROUGHPUT = {
    "max.batch.size": 8192,
    "max.queue.size": 32768,
    "poll.interval.ms": 5,
    "producer.override.batch.size": 1_000_000,
    "producer.override.linger.ms": 20,
    "producer.override.compression.type": "lz4",
}
FOR_LATENCY = {"poll.interval.ms": 5, "producer.override.linger.ms": 0}
_ALWAYS = {"snapshot.mode": "no_data", "decimal.handling.mode": "string", "extended.headers.enabled": "false"}


class WarmConnect(Connect):
    """One JVM for the whole benchmark, so that it stays warm. It is suspended while other contenders run."""

    def __init__(self, bootstrap_servers: str) -> None:
        settings = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}
        super().__init__(bootstrap_servers, settings, jvm=["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"])

    @contextmanager
    def connector(
        self, database: psycopg.Connection, topic: Topic, tuning: Mapping[str, object]
    ) -> Iterator["ItemConnector"]:
        """A connector that is streaming the table."""
        os.kill(self.pid, signal.SIGCONT)
        try:
            with ItemConnector(self, database, topic, tuning) as connector:
                # This also gives the connector an offset, from which to resume.
                items.insert(database, 0, 0)
                connector.wait_for(1)
                yield connector
        finally:
            os.kill(self.pid, signal.SIGSTOP)


class ItemConnector(Debezium):
    def __init__(
        self, connect: Connect, database: psycopg.Connection, topic: Topic, tuning: Mapping[str, object]
    ) -> None:
        super().__init__(connect, database, topic.name.partition(".")[0], ["public.item"], {**_ALWAYS, **tuning})
        self.topic = topic

    def wait_for(self, messages: int) -> None:
        """Polls seldom, to leave the processors to the connector. The timing comes from the broker's timestamps."""
        what = f"Debezium to send {messages} messages"
        self.wait_until(lambda: self.topic.size() >= messages, what, timeout=600, every=0.5)
