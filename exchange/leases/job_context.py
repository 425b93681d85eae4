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
    """Whoever waits for it holds no connection of the pool."""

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
    #: Has the thread replaced. For `Lease.on_hang`.
    abandon: Callable[[ExchangeError], None] = lambda _error: None
    #: Set when something waits.
    wanted: Signal = field(default_factory=Signal)
    #: Whoever sets it sets `wanted` as well.
    stop: Signal = field(default_factory=Signal)
    #: When the supervisor last began a poll that found nothing for this bus, by `time.monotonic()`.
    found_empty_at: float = -math.inf
