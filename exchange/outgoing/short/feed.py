"""What the feeds of short runs share: the produce, and the group commit."""

import math
from abc import ABC, abstractmethod
from time import monotonic, time
from typing import Any, Generic, TypeVar

from exchange.db.change_log import Changes
from exchange.db.compiled import Statement
from exchange.db.postgresql import short_runs
from exchange.formats.ids import message_ids
from exchange.handlers import ExportHandler
from exchange.outgoing.batch import Entry, KeyBatch, MessageStatus
from exchange.outgoing.pipeline import Pipeline, Produced
from exchange.outgoing.write_ahead import WriteAhead
from exchange.plugins.changes import SourceView

B = TypeVar("B", KeyBatch, Changes)

# A run's statement checks that the lease is held and not cancelled. A check older than this many seconds is made again.
_FRESH_FOR = 0.1


class NeedsFullRun(Exception):
    """Something waits that a short run cannot send. It is still in the queue."""


class ShortFeed(ABC, Generic[B]):
    """Produces each run's batch at once. The batches since its last commit form a group, to be committed as one."""

    has_unique_keys = True
    #: Whether the last batch has a message that Kafka did not take. The commit must then come before another batch.
    has_failure: bool
    _delay_ms: float

    def __init__(self, pipeline: Pipeline, handler: ExportHandler, source: SourceView, most_bytes: int) -> None:
        self.source = source
        #: The unconfirmed send that was written ahead for the next batch.
        self.send_id: int | None = None
        self._pipeline = pipeline
        self._handler = handler
        self._most_keys = min(source.batch_size, short_runs.MOST_KEYS)
        self._bytes_each = most_bytes // short_runs.MOST_KEYS
        self._start_group()

    @property
    def uncommitted(self) -> int:
        return len(self._group.entries)

    @abstractmethod
    def take(self) -> short_runs.Take:
        """The feed's part of a short run's statement."""

    @abstractmethod
    def send(self, columns: list[Any], began: float) -> None:
        """Produce the batch in the result of `take`, which began at that monotonic time.

        Raises NeedsFullRun before it produces any.
        """

    def progress(self, rest: KeyBatch) -> list[Statement]:
        return []

    def commit(self) -> None:
        """Commit the group. Then raise the error of its last produce, or of a message that stops the run."""
        batches, group, delay_ms = self._batches, self._group, self._delay_ms
        self._start_group()
        if batches:
            # The time from this to the journal row's creation is reported as the delay, so leave out our wait. Any
            # difference between our clock and the database's cancels out.
            group.committed_ms = int(time() * 1000 - delay_ms)
            self._commit(batches, group)
        elif group.ahead.send_ids:
            self._pipeline.lease.commit(*group.ahead.resolving([]))

    def close(self) -> None:
        """Commit, and delete the unconfirmed send of a batch that was never produced, or the run would end in doubt."""
        self._take_send_id()
        self.commit()

    @abstractmethod
    def _produce(self, entries: list[Entry], deadline: float) -> None: ...

    @abstractmethod
    def _commit(self, batches: list[B], group: Produced) -> None: ...

    def _send(
        self, batch: B, entries: list[Entry], sending: list[Entry], committed_ms: int | None, began: float
    ) -> None:
        """Produce `sending`, and add the batch to the group."""
        pipeline, group = self._pipeline, self._group
        pipeline.require_topics(sending, ordered=group.ahead.of_log)
        if monotonic() > began + _FRESH_FOR:
            pipeline.lease.confirm()
        self._take_send_id()
        self._batches.append(batch)
        group.entries += entries
        group.sending += sending
        group.ahead.began = began
        try:
            self._produce(sending, pipeline.deadline(group.ahead, sending, ordered=group.ahead.of_log))
        except BaseException as error:
            group.errors.append(error)
        self._delay_ms = max(self._delay_ms, time() * 1000 - (committed_ms or 0))
        is_done = all(entry.partition is not None or entry.status == MessageStatus.CANCELLED for entry in entries)
        self.has_failure = bool(group.errors) or not is_done

    def _take_send_id(self) -> None:
        if self.send_id:
            self._group.ahead.send_ids.append(self.send_id)
            self.send_id = None

    def _start_group(self) -> None:
        pipeline = self._pipeline
        ahead = WriteAhead(pipeline.lease, pipeline.log.record.pk, self.source.pk, pipeline.bus.sends_changes)
        self._batches: list[B] = []
        self._group: Produced = Produced(ahead, [], [])
        self.has_failure, self._delay_ms = False, -math.inf
        # Consecutive ids let the group's row in the journal store only the first.
        self._ids = message_ids()
