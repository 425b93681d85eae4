"""The worker's runs follow one another many times a second, so they share a record."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping
from time import monotonic

from exchange import db
from exchange.db.compiled import Statement
from exchange.leases.lease import Lease
from exchange.models import Bus, ExportRun
from exchange.outgoing.batch import Entry
from exchange.outgoing.run_log import RunLog, counts_of

STARTED_BY = "worker"
# Seconds for which counts wait in memory, before they join a batch's commit.
_DELAY = 1.0


class SharedLog(RunLog):
    """Adds to the record of the runs before it, and keeps routine lines out of the log."""

    def __init__(self, bus: Bus, record: ExportRun) -> None:
        super().__init__(bus, record)
        self._counts = Counter[str]()
        self._counting = threading.Lock()
        self._next_flush = 0.0

    def log(self, text: str, level: int = logging.INFO) -> None:
        if level > logging.INFO:
            super().log(text, level)
        else:
            self.logger.debug("%s", text)

    def select(self, count: int) -> None:
        self._add({"total": count})

    def commit(self, lease: Lease, statements: list[Statement], decided: list[Entry]) -> None:
        if monotonic() < self._next_flush:
            lease.commit(*statements)
            self._add(counts_of(decided))
            return
        earlier = self._take_counts()
        counts = earlier.copy()
        counts.update(counts_of(decided))  # Unlike +, this keeps a negative correction of the total.
        try:
            lease.commit(*statements, *([db.outbox().count(self.record.pk, counts)] if counts else []))
        except BaseException:
            self._add(earlier)
            raise

    def flush(self) -> None:
        if counts := self._take_counts():
            db.database().query(db.outbox().count(self.record.pk, counts))

    def _add(self, counts: Mapping[str, int]) -> None:
        with self._counting:
            self._counts.update(counts)

    def _take_counts(self) -> Counter[str]:
        with self._counting:
            counts, self._counts = self._counts, Counter()
            self._next_flush = monotonic() + _DELAY
        return counts

    def _start(self) -> bool:
        finished = self._row().filter(status=ExportRun.Status.FINISHED, cancelled_by="")
        if not finished.update(status=ExportRun.Status.RUNNING, finished_at=None):
            self._create(ExportRun(bus_id=self.bus.pk, started_by=STARTED_BY))
        return True
