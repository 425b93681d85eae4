"""Extra connections and threads for a flow. In a worker, the connections come from its pool."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from exchange.db.pool import Pooled


def current() -> BaseDatabaseWrapper:
    return connections[DEFAULT_DB_ALIAS]


def another(*, for_snapshots: bool = False) -> BaseDatabaseWrapper:
    """A new connection like this thread's. It connects on first use, and any thread may close it."""
    own = current()
    if isinstance(own, Pooled):
        return own.lender.connection(own.borrower, for_snapshots=for_snapshots)
    other = connections.create_connection(DEFAULT_DB_ALIAS)
    other.inc_thread_sharing()
    return other


def release(connection: BaseDatabaseWrapper | None = None) -> None:
    """Call it before waiting. A pooled connection returns to the pool, and the next query borrows one again."""
    connection = connection or current()
    if isinstance(connection, Pooled) and connection.connection is not None and not connection.in_atomic_block:
        connection.close()


def others_wait() -> bool:
    """Whether another flow of this worker waits to take a snapshot."""
    own = current()
    return isinstance(own, Pooled) and own.lender.is_short_of_snapshots


def allowed_threads(wanted: int) -> int:
    own = current()
    return min(wanted, own.lender.threads_per_flow) if isinstance(own, Pooled) else wanted


@contextmanager
def as_default(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """The ORM uses this connection in this thread, for the block."""
    own = current()
    connections[DEFAULT_DB_ALIAS] = connection
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = own


def start_thread(
    name: str, work: Callable[[], None], connection: BaseDatabaseWrapper | None = None
) -> threading.Thread:
    """Start a thread with its own connection. It is a daemon, so a hung handler cannot keep the process alive."""
    own = connection or another()

    def run() -> None:
        connections[DEFAULT_DB_ALIAS] = own
        try:
            work()
        finally:
            connections.close_all()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
