import threading

from exchange.db import connections
from exchange.leases.lease import Lease

_LOOK = 0.5


class Turn:
    """Where batches go through several threads and must stay in order, each is handed to Kafka after the one before."""

    def __init__(self, lease: Lease, previous: threading.Event | None) -> None:
        self.ended = threading.Event()
        self._lease = lease
        self._previous = previous

    def wait(self) -> None:
        if self._previous and not self._previous.is_set():
            connections.release()
            # A thread that hangs never ends its turn, but it costs the lease.
            while not self._previous.wait(_LOOK):
                self._lease.check()

    def end(self) -> None:
        self.wait()
        self.ended.set()

    def part(self) -> "Turn":
        """For a part of the batch, whose end lets nobody pass."""
        return Turn(self._lease, self._previous)
