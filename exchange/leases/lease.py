"""One process's right to work on one flow. Writes through a lease fail once the lease is lost."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.compiled import Statement
from exchange.errors import Cancelled, ExchangeError, LeaseLost
from exchange.models import LeaseRow


class Lease:
    """`Holder.lease` creates and renews it. Threads may share it."""

    def __init__(self, pk: int, slot: int, time_limit: float) -> None:
        self.pk = pk
        self.slot = slot
        self.time_limit = time_limit
        #: When the lease ends by this process's monotonic clock. That is always before its row expires.
        self.valid_until = math.inf
        #: Why the lease can no longer be used.
        self.error: ExchangeError | None = None
        #: Whether another process is waiting for this lease.
        self.is_wanted = False
        #: Called with `error`, in another thread, if a handler hangs and so cannot report that itself.
        self.on_hang: dict[str, Callable[[ExchangeError], None]] = {}
        self.has_hung = False
        self._calls: dict[int, float] = {}

    def check(self) -> None:
        """Raise if the lease is known to be lost, without asking the database."""
        if self.error:
            raise self.error
        if monotonic() > self.valid_until:
            raise LeaseLost

    def is_held(self) -> bool:
        return db.locks().write_fenced(self.pk, [], durable=False, unless_cancelled=False) is not None

    def commit(self, *statements: Statement) -> list[list[Any]]:
        """Run the statements in one transaction that does not wait for the disk.

        Returns their rows. Raises LeaseLost.
        """
        results = db.locks().write_fenced(self.pk, list(statements), durable=False, unless_cancelled=False)
        if results is None:
            raise self.error or LeaseLost()
        return results

    def write_ahead(self, *statements: Statement) -> list[list[Any]]:
        """Like `commit`, but durable, for use before a produce.

        Also raises Cancelled. When it returns, these writes and all that was read before are on disk.
        """
        return self._write_unless_cancelled(list(statements), durable=True)

    def confirm(self) -> None:
        """Ask the database whether the run may go on. Raises LeaseLost and Cancelled."""
        self._write_unless_cancelled([], durable=False)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Like `commit`, for writes through the ORM."""
        with db.database().transaction():
            self.fence()
            yield

    def fence(self) -> None:
        """Raise LeaseLost, or keep the lease from passing to another process until the caller's transaction ends."""
        if not db.locks().fence(self.pk):
            raise self.error or LeaseLost()

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Wrap calls of a handler in this. If the block outlasts the time limit, the lease is revoked."""
        self.progress()
        try:
            yield
        except Exception as error:
            if self.error and error is not self.error:
                # The revocation ended our session, and the database's error does not say why.
                raise self.error from error
            raise
        finally:
            del self._calls[threading.get_ident()]
        self.check()

    def progress(self) -> None:
        """Inside `timed`: report that a call has returned, which restarts the time limit."""
        if self.error:
            raise self.error
        self._calls[threading.get_ident()] = monotonic()

    def longest_call(self) -> float:
        now = monotonic()
        return now - min(self._calls.copy().values(), default=now)

    def _write_unless_cancelled(self, statements: list[Statement], *, durable: bool) -> list[list[Any]]:
        results = db.locks().write_fenced(self.pk, statements, durable=durable, unless_cancelled=True)
        if results is None:
            by = LeaseRow.objects.filter(pk=self.pk).values_list("cancelled_by", flat=True).first()
            raise self.error or (LeaseLost() if by is None else cancellation(by))
        self.check()
        return results


def cancellation(by: str) -> Cancelled:
    return Cancelled(gettext_noop("Cancelled by %(user)s.") % {"user": by})
