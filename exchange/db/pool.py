"""A worker's connections to PostgreSQL, lent to its flows in the order in which they ask."""

import threading
from collections import deque
from functools import cache
from time import monotonic
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal
from psycopg.pq import TransactionStatus

#: Sent in place of `connection_created` when a Django connection first gets an already open psycopg connection.
connection_reused = Signal()

# For this many seconds a borrower gets back the connection that it had, which has its statements prepared. After that
# it gets the latest, which a time-out of the server or of a firewall is least likely to have closed.
_FRESH_FOR = 1


class _FairSemaphore:
    """Serves waiters in order. threading.Semaphore lets a thread that has just released jump the queue."""

    def __init__(self, permits: int) -> None:
        self._free = permits
        self.waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def acquire(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self.waiting.append(turn := threading.Event())
        turn.wait()

    def release(self) -> None:
        with self._lock:
            if self.waiting:
                self.waiting.popleft().set()
            else:
                self._free += 1


class Pool:
    """Lends connections. psycopg's pool can neither ration snapshots nor write off what a hung thread has borrowed."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._connections = _FairSemaphore(size)
        #: A flow's threads and its snapshot together get at most half of the pool.
        self.threads_per_flow = max(size // 2 - 1, 1)
        # A run that holds a snapshot needs a second connection to commit. This leaves one free even if a flow is stuck.
        self._snapshots = _FairSemaphore(max(size - self.threads_per_flow - 1, 1))
        #: The idle psycopg connections, latest last, each with its last borrower's id and the time of its return.
        self._idle: dict[Any, tuple[int, float]] = {}
        self._lent: set[Pooled] = set()
        self._lock = threading.Lock()

    @property
    def is_short_of_snapshots(self) -> bool:
        return bool(self._snapshots.waiting)

    def connection(self, borrower: object, *, for_snapshots: bool = False) -> BaseDatabaseWrapper:
        """A Django connection that borrows from the pool at its first query, and gives back when it is closed."""
        model = connections[DEFAULT_DB_ALIAS]
        backend: type = type(model)
        connection = _pooled(backend)(model.settings_dict, DEFAULT_DB_ALIAS)
        connection.lender, connection.borrower, connection.for_snapshots = self, borrower, for_snapshots
        connection.inc_thread_sharing()
        return connection

    def borrow(self, connection: "Pooled") -> Any:
        """Wait for a free slot. Returns an idle psycopg connection, or None if the caller should open a new one."""
        if connection.for_snapshots:
            self._snapshots.acquire()
        self._connections.acquire()
        with self._lock:
            self._lent.add(connection)
            wanted, lately = id(connection.borrower), monotonic() - _FRESH_FOR
            own = (raw for raw, (last, since) in reversed(self._idle.items()) if last == wanted and since > lately)
            raw = next(own, None) or next(reversed(self._idle), None)
            self._idle.pop(raw, None)
            return raw

    def give_back(self, connection: "Pooled", raw: Any) -> None:
        if raw is not None and raw.broken:
            self.close()  # The server has probably dropped the idle ones too.
        with self._lock:
            is_lent = connection in self._lent
            self._lent.discard(connection)
            if is_lent and raw is not None and _is_reusable(connection, raw):
                self._idle[raw] = id(connection.borrower), monotonic()
            elif raw is not None:
                raw.close()
        if is_lent:
            self._connections.release()
            if connection.for_snapshots:
                self._snapshots.release()

    def write_off(self, borrower: object) -> None:
        """Free the slots of a flow that hangs. Call it once the server has ended the flow's sessions."""
        with self._lock:
            lost = [connection for connection in self._lent if connection.borrower is borrower]
        for connection in lost:
            self.give_back(connection, None)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.popitem()[0].close()


class Pooled(BaseDatabaseWrapper):
    lender: Pool
    borrower: object
    for_snapshots: bool
    _is_announced = False

    def connect(self) -> None:
        if (raw := self.lender.borrow(self)) is not None:
            # The connection is already set up, and the host's receivers of `connection_created` have seen it.
            self.connection, self.autocommit, self.health_check_done = raw, True, True
            self.closed_in_transaction = self.needs_rollback = self.errors_occurred = False
            if not self._is_announced:
                self._is_announced = True
                connection_reused.send(type(self), connection=self)
            return
        try:
            super().connect()
        except BaseException:
            self.lender.give_back(self, None)
            raise

    def _close(self) -> None:
        self.lender.give_back(self, self.connection)


def _is_reusable(connection: Pooled, raw: Any) -> bool:
    return not connection.in_atomic_block and raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE


@cache
def _pooled(backend: type[BaseDatabaseWrapper]) -> type[Pooled]:
    """A pooled subclass of the host's backend. It bypasses Django's own pool, which is left to the host's threads."""
    return backend if issubclass(backend, Pooled) else type("Pooled", (Pooled, backend), {"pool": None})
