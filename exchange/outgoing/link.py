import threading

from exchange.kafka.config import client_config
from exchange.kafka.producer import Producer
from exchange.models import Bus


class Link:
    """A bus's producer, made at its first use, for any number of threads and runs."""

    def __init__(self) -> None:
        self._producer: Producer | None = None
        self._made_for: object = None
        self._making = threading.Lock()

    def producer(self, bus: Bus, *, overlapping: bool = False) -> Producer:
        # A lone thread would sit out the linger. Where stages overlap, it spares the broker many small requests.
        linger_ms = 5 if overlapping or bus.threads > 1 else 0
        wanted = (client_config(bus.cluster, bus.kafka_options), bus.timeout, linger_ms)
        with self._making:
            if self._made_for != wanted:
                self.close()
            if self._producer is None:
                self._producer = Producer(
                    bus.cluster, timeout=bus.timeout, linger_ms=linger_ms, options=bus.kafka_options
                )
                self._made_for = wanted
            return self._producer

    def close(self) -> None:
        if self._producer is not None:
            self._producer.close()
            self._producer = None
