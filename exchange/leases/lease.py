"""One process's right to work on one flow. Whatever it writes through the lease fails once it has lost it."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from exchange import db
from exchange.db.compiled import Statement
from exchange.errors import Cancelled, ExchangeError, LeaseLost
from exchange.models import LeaseRow


class Lease:
    """Threads share it. `Holder.lease` gives one, and renews it."""

    def __init__(self, pk: int, slot: int, time_limit: float) -> None:
        self.pk = pk
        self.slot = slot
        self.time_limit = time_limit
        #: By our own clock. It is always earlier than the row's expiry.
        self.valid_until = math.inf
        #: Why it may be used no more.
        self.error: ExchangeError | None = None
        #: Whether another process waits for it.
        self.is_wanted = False
        #: Called with `error`, in another thread, if a handler hangs and so cannot report that itself.
        self.on_hang: dict[str, Callable[[ExchangeError], None]] = {}
        self.has_hung = False
        self._calls: dict[int, float] = {}

    def check(self) -> None:
        """Raise if it is known to be lost. It asks no database."""
        if self.error:
            raise self.error
        if monotonic() > self.valid_until:
            raise LeaseLost

    def is_held(self) -> bool:
        return db.locks().write_fenced(self.pk, [], durable=False, unless_cancelled=False) is not None

    def commit(self, *statements: Statement) -> list[list[Any]]:
        """One transaction, which does not wait for the disk. Gives each statement's rows. Raises LeaseLost."""
        results = db.locks().write_fenced(self.pk, list(statements), durable=False, unless_cancelled=False)
        if results is None:
            raise self.error or LeaseLost()
        return results

    def write_ahead(self, *statements: Statement) -> list[list[Any]]:
        """Likewise, before a produce: this and all that was read is on disk when it returns. Also raises Cancelled."""
        results = db.locks().write_fenced(self.pk, list(statements), durable=True, unless_cancelled=True)
        if results is None:
            by = LeaseRow.objects.filter(pk=self.pk).values_list("cancelled_by", flat=True).first()
            raise self.error or (LeaseLost() if by is None else cancellation(by))
        self.check()
        return results

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Like `commit`, for writes through the ORM."""
        with db.database().transaction():
            self.fence()
            yield

    def fence(self) -> None:
        if not db.locks().fence(self.pk):
            raise self.error or LeaseLost()

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Around calls of a handler. If the block outlasts the time limit, the lease is taken away."""
        self.progress()
        try:
            yield
        except Exception as error:
            if self.error and error is not self.error:
                raise self.error from error  # Its session was ended, and the database's words explain nothing.
            raise
        finally:
            del self._calls[threading.get_ident()]
        self.check()

    def progress(self) -> None:
        """Inside `timed`: a call has returned, so the time starts again."""
        if self.error:
            raise self.error
        self._calls[threading.get_ident()] = monotonic()

    def longest_call(self) -> float:
        now = monotonic()
        return now - min(self._calls.copy().values(), default=now)


def cancellation(by: str) -> Cancelled:
    return Cancelled(f"Cancelled by {by}.")
