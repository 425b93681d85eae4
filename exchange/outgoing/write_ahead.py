"""The durable commit before a batch is produced. It stores the batch's keys as an unconfirmed send."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from django.db import Error

from exchange import db
from exchange.db.compiled import Statement
from exchange.leases.lease import Lease
from exchange.models import UnconfirmedSend

# The commit also checks that the run still has its lease and is not cancelled. A check that is older than this many
# seconds is made again.
_FRESH_FOR = 0.1


@dataclass
class WriteAhead:
    """Belongs to one batch. A short run stores the keys while it reads them, and so passes `send_id` and `began`."""

    lease: Lease
    run_id: int
    source_id: int
    of_log: bool = False
    send_id: int | None = None
    #: When the commit began, by `time.monotonic()`.
    began: float = 0
    _may_be_produced: bool = False

    def commit(self, keys: Sequence[str], *statements: Statement) -> None:
        """Call it just before the produce. It commits nothing if the keys are already stored."""
        if self.send_id is None or statements:
            adding = [self._adding(keys)] if keys and self.send_id is None else []
            self.began = monotonic()
            rows = self.lease.write_ahead(*adding, *statements)
            if adding:
                [(self.send_id,)] = rows[0]
        elif monotonic() > self.began + _FRESH_FOR:
            self.lease.confirm()
        self.lease.check()
        self._may_be_produced = True

    def resolving(self, unconfirmed: Sequence[str]) -> list[Statement]:
        """Statements for the batch's commit. They leave only the keys that Kafka has not answered for."""
        return [*self._dropping(), *([self._adding(unconfirmed)] if unconfirmed else [])]

    def close(self) -> None:
        """Delete the unconfirmed send if the batch was never produced, or the run would end in doubt."""
        if self.send_id is not None and not self._may_be_produced:
            with suppress(Error):  # If it stays, the objects are only sent once more.
                db.database().query(*self._dropping())

    def _adding(self, keys: Sequence[str]) -> Statement:
        return db.outbox().add_unconfirmed(self.run_id, self.source_id, keys, of_log=self.of_log)

    def _dropping(self) -> list[Statement]:
        return [] if self.send_id is None else [db.outbox().drop(UnconfirmedSend._meta.db_table, [self.send_id])]
