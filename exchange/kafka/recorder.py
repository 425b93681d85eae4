"""A producer that keeps its messages in a list, for `exchange.testing`."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from exchange.kafka.producer import DEFAULT_BYTES, Record


class Recorder:
    """Has the methods of Producer. Every topic exists, and only a message that is too large is refused."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.records: list[Record] = []
        self.ordered = False
        self._largest = int(options.get("message.max.bytes", DEFAULT_BYTES))
        self._appending = threading.Lock()

    def require_topic(self, topic: str) -> None:
        pass

    def send(
        self, records: Sequence[Record], deadline: float, on_handed_over: Callable[[], None] | None = None
    ) -> None:
        refused = set()
        with self._appending:
            for record in records:
                if record.key is not None and (record.topic, record.key) in refused and self.ordered:
                    continue
                if record.size() > self._largest:
                    record.refusal = f"it is larger than message.max.bytes, which is {self._largest}"
                    refused.add((record.topic, record.key))
                else:
                    record.partition, record.offset, record.milliseconds = 0, len(self.records), time.time_ns() // 10**6
                    self.records.append(record)

    def close(self) -> None:
        pass
