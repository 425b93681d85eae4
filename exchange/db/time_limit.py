"""Read-only access to the host's tables with a short time limit, for pages that query while someone types."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError, connection

from exchange import db
from exchange.db import routing
from exchange.db.base import fetch

_QUERY_CANCELED, _SQLITE_INTERRUPT = "57014", 9
_SQLITE_STEPS = 1000


@contextmanager
def brief_reading(seconds: float) -> Iterator[None]:
    """The block cannot write. Raises TimeoutError if a statement takes longer, a wait for a lock included."""
    try:
        with routing.primary_only(), db.database().join_snapshot().reading(), _limit(seconds):
            yield
    except OperationalError as error:
        cause = error.__cause__
        if getattr(cause, "sqlstate", getattr(cause, "sqlite_errorcode", None)) in (_QUERY_CANCELED, _SQLITE_INTERRUPT):
            raise TimeoutError from error
        raise


@contextmanager
def _limit(seconds: float) -> Iterator[None]:
    if connection.vendor == "postgresql":
        fetch("SELECT set_config('statement_timeout', %s, true)", [f"{seconds * 1000:.0f}"])
        yield
        return
    # SQLite cannot limit one statement, so the time is for the whole block.
    deadline = time.monotonic() + seconds
    connection.connection.set_progress_handler(lambda: time.monotonic() > deadline, _SQLITE_STEPS)
    try:
        yield
    finally:
        connection.connection.set_progress_handler(None, 0)
