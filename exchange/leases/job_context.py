"""What a worker gives to the thread that serves one flow."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from exchange.db import connections
from exchange.errors import ExchangeError
from exchange.leases.holder import Holder


class Signal(threading.Event):
    """An event that returns the waiting thread's connection to the pool first."""

    #: When it was last set.
    since = -math.inf

    def set(self) -> None:
        self.since = monotonic()
        super().set()

    def wait(self, timeout: float | None = None) -> bool:
        connections.release()
        return super().wait(timeout)


@dataclass(eq=False)
class JobContext:
    holder: Holder
    #: Replaces the job's thread with a new one. Meant for `Lease.on_hang`.
    abandon: Callable[[ExchangeError], None] = lambda _error: None
    #: Set when the flow has work waiting.
    wanted: Signal = field(default_factory=Signal)
    #: Set to end the job. Set `wanted` as well, to wake a thread that waits for work.
    stop: Signal = field(default_factory=Signal)
    #: When the supervisor last began a poll that found nothing for this bus, by `time.monotonic()`.
    found_empty_at: float = -math.inf
