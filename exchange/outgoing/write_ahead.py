"""The durable commit before a batch is produced. It stores the batch's keys as an unconfirmed send."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from exchange import db
from exchange.db.compiled import Statement
from exchange.leases.lease import Lease
from exchange.models import UnconfirmedSend


@dataclass
class WriteAhead:
    """Belongs to one batch, or to the short runs that share a commit. Those store their keys while they read them."""

    lease: Lease
    run_id: int
    source_id: int
    of_log: bool = False
    send_ids: list[int] = field(default_factory=list)
    #: When the last commit began, by `time.monotonic()`.
    began: float = 0

    def commit(self, keys: Sequence[str], *statements: Statement) -> None:
        """Call it just before the produce. It also checks that the run still has its lease and is not cancelled."""
        self.began = monotonic()
        rows = self.lease.write_ahead(*([self._adding(keys)] if keys else []), *statements)
        if keys:
            self.send_ids.append(rows[0][0][0])

    def resolving(self, unconfirmed: Sequence[str]) -> list[Statement]:
        """Statements for the batch's commit. They leave only the keys that Kafka has not answered for."""
        dropping = [db.outbox().drop(UnconfirmedSend._meta.db_table, self.send_ids)] if self.send_ids else []
        return [*dropping, self._adding(unconfirmed)] if unconfirmed else dropping

    def _adding(self, keys: Sequence[str]) -> Statement:
        return db.outbox().add_unconfirmed(self.run_id, self.source_id, keys, of_log=self.of_log)
