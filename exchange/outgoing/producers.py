"""Keeps a bus's Kafka producers open between batches and runs."""

import threading

from exchange.kafka.producer import Producer
from exchange.models import Bus


class ProducerCache:
    """A bus's producers, created on first use and shared by threads and runs. Close it when the bus changes."""

    def __init__(self) -> None:
        self._producers: dict[bool, Producer] = {}
        self._making = threading.Lock()

    def get(self, bus: Bus, *, ordered: bool = False) -> Producer:
        with self._making:
            if ordered not in self._producers:
                self._producers[ordered] = Producer(
                    bus.cluster, timeout=bus.timeout, options=bus.kafka_options, ordered=ordered
                )
            return self._producers[ordered]

    def close(self) -> None:
        while self._producers:
            self._producers.popitem()[1].close()
