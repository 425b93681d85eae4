"""The feed for short runs on a source's change log."""

from itertools import chain
from typing import Any

from exchange.db.change_log import Changes
from exchange.db.postgresql import change_log, short_runs
from exchange.handlers import ExportHandler
from exchange.outgoing.batch import Entry
from exchange.outgoing.log.commit import sendable
from exchange.outgoing.log.encoder import LogEncoder, with_canonical_keys
from exchange.outgoing.log.pipeline import LogPipeline
from exchange.outgoing.ordered import produce_in_order
from exchange.outgoing.pipeline import Pipeline, Produced
from exchange.outgoing.short.feed import NeedsFullRun, ShortFeed
from exchange.outgoing.turn import Turn
from exchange.plugins.changes import SourceView


class ShortLogFeed(ShortFeed[Changes]):
    def __init__(self, pipeline: Pipeline, handler: ExportHandler, source: SourceView, most_bytes: int) -> None:
        super().__init__(pipeline, handler, source, most_bytes)
        self._encoder = LogEncoder(handler)

    def take(self) -> short_runs.Take:
        return short_runs.logged(self.source.pk, self._most_keys, self._bytes_each)

    def send(self, columns: list[Any], began: float) -> None:
        may_be_late, keys, parts, *_ = columns
        pipeline, source = self._pipeline, self.source
        logged = with_canonical_keys(source, change_log.parse(keys, parts))
        # Only a transaction's changes of one key can be out of order, and only a full run can sort those.
        if may_be_late == b"true" and len(set(zip(logged.transactions, logged.keys, strict=True))) < len(logged.ids):
            raise NeedsFullRun
        with pipeline.lease.timed():
            entries = self._encoder.as_stored(source, logged)
        if not entries:
            raise NeedsFullRun
        pipeline.cloud_events.stamp(source, entries, [entry.message_id for entry in entries])
        sending = sendable(entries, pipeline.history.retained.held[source.pk], stops_at_failure=False)
        committed_ms = pipeline.committed_ms(int(logged.milliseconds[0]), is_retry=logged.attempts[0] != b"0")
        self._send(logged, entries, sending, committed_ms, began)

    def _produce(self, entries: list[Entry], deadline: float) -> None:
        produce_in_order(self._pipeline, entries, deadline)

    def _commit(self, batches: list[Changes], group: Produced) -> None:
        pipeline = LogPipeline(**vars(self._pipeline))
        logged = Changes._make(list(chain(*column)) for column in zip(*batches, strict=True))
        pipeline.log.select(len(logged.ids))
        pipeline.commit_changes(self, logged, group, self._handler, Turn(pipeline.lease, None))
