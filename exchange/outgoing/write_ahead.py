"""The durable commit before a batch is produced. It stores the batch's keys as an unconfirmed send."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from django.db import Error

from exchange import db
from exchange.db.compiled import Statement
from exchange.handlers import ExportHandler
from exchange.leases.lease import Lease
from exchange.models import UnconfirmedSend
from exchange.outgoing.encoder import is_built_in
from exchange.plugins.changes import SourceView

# The commit also checks that the run still has its lease and is not cancelled. A check that is older than this many
# seconds is made again.
_FRESH_FOR = 0.1


def may_write_early(source: SourceView, handler: ExportHandler) -> bool:
    """Whether a batch's keys may be stored before it is read.

    Not with a filter, since a crash would then send tombstones for keys that never matched. Nor with hooks, which
    would keep the second connection waiting.
    """
    return not source.document.filter and is_built_in(type(handler))


class WriteAhead:
    """Belongs to one batch. Close it, whether or not the batch was sent."""

    def __init__(self, lease: Lease, run_id: int, source_id: int, *, of_log: bool = False) -> None:
        self._lease = lease
        self._run_id = run_id
        self._source_id = source_id
        self._of_log = of_log
        #: When the last commit began, by `time.monotonic()`.
        self.began = 0.0
        self._send_id: int | None = None
        self._in_flight: Callable[[], list[Any] | None] | None = None
        self._may_be_produced = False

    @contextmanager
    def early(self, keys: Sequence[str]) -> Iterator[None]:
        """Commit on another connection while the block reads the batch, so that the two waits overlap.

        It is not yet known which keys get a message, so all are stored. A crash then resends a few too many.
        """
        self.began = monotonic()
        self._in_flight = self._lease.start_write_ahead(self._adding(keys)) if keys else None
        yield
        self._wait()

    def commit(self, keys: Sequence[str], *statements: Statement) -> None:
        """Call it just before the produce. It commits nothing if the early commit was enough."""
        if self._send_id is None or statements:
            adding = [self._adding(keys)] if keys and self._send_id is None else []
            self.began = monotonic()
            rows = self._lease.write_ahead(*adding, *statements)
            if adding:
                [(self._send_id,)] = rows[0]
        elif monotonic() > self.began + _FRESH_FOR:
            self._lease.confirm()
        self._lease.check()
        self._may_be_produced = True

    def resolving(self, unconfirmed: Sequence[str]) -> list[Statement]:
        """Statements for the batch's commit. They leave only the keys that Kafka has not answered for."""
        return [*self._dropping(), *([self._adding(unconfirmed)] if unconfirmed else [])]

    def close(self) -> None:
        """Delete the unconfirmed send if the batch was never produced, or the run would end in doubt."""
        with suppress(Error):  # If it stays, the objects are only sent once more.
            self._wait()
            if self._send_id is not None and not self._may_be_produced:
                db.database().query(*self._dropping())

    def _wait(self) -> None:
        in_flight, self._in_flight = self._in_flight, None
        if in_flight and (rows := in_flight()):
            [(self._send_id,)] = rows

    def _adding(self, keys: Sequence[str]) -> Statement:
        return db.outbox().add_unconfirmed(self._run_id, self._source_id, keys, of_log=self._of_log)

    def _dropping(self) -> list[Statement]:
        return [] if self._send_id is None else [db.outbox().drop(UnconfirmedSend._meta.db_table, [self._send_id])]
