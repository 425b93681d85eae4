"""Keeps batches in order when several threads send them."""

import threading

from exchange.db import connections
from exchange.leases.lease import Lease

_POLL = 0.5


class Turn:
    """A batch's turn to be handed to Kafka, which comes when the previous batch's turn has ended."""

    def __init__(self, lease: Lease, previous: threading.Event | None) -> None:
        self.ended = threading.Event()
        self._lease = lease
        self._previous = previous

    def wait(self) -> None:
        if self._previous and not self._previous.is_set():
            connections.release()
            # A thread that hangs never ends its turn. But the hang revokes the lease, which ends this wait.
            while not self._previous.wait(_POLL):
                self._lease.check()

    def end(self) -> None:
        self.wait()
        self.ended.set()

    def part(self) -> "Turn":
        """A turn for one part of the batch. Ending it does not let the next batch go."""
        return Turn(self._lease, self._previous)
