"""The feed for short runs on a source's queue."""

from typing import Any

import orjson

from exchange.db.postgresql import short_runs
from exchange.db.postgresql.documents import Renderer
from exchange.db.postgresql.objects import Outdated
from exchange.handlers import ExportHandler
from exchange.outgoing import reading
from exchange.outgoing.batch import Entry, KeyBatch, unsent
from exchange.outgoing.pipeline import Pipeline, Produced
from exchange.outgoing.short.feed import NeedsFullRun, ShortFeed
from exchange.plugins.changes import SourceView


class ShortQueueFeed(ShortFeed[KeyBatch]):
    def __init__(self, pipeline: Pipeline, handler: ExportHandler, source: SourceView, most_bytes: int) -> None:
        super().__init__(pipeline, handler, source, most_bytes)
        self._renderer: Renderer = source.document.compiled[Renderer]
        self._encoder = pipeline.encoder(handler)

    def take(self) -> short_runs.Take:
        return short_runs.queued(self.source.pk, self._most_keys, self._renderer, self._bytes_each)

    def send(self, columns: list[Any], began: float) -> None:
        listing, *documents = columns
        pipeline, source = self._pipeline, self.source
        source.document.check_readable()
        keys, row_ids, written_ms = orjson.loads(listing)
        batch = KeyBatch(list(dict.fromkeys(keys)), row_ids, written_ms=written_ms)
        try:
            found, nulls = self._renderer.parse([documents], self._bytes_each)
        except Outdated:
            raise NeedsFullRun from None
        if reading.left_to_python(self._renderer, batch.keys, found):
            raise NeedsFullRun
        with pipeline.lease.timed():
            entries = self._encoder.of_rendered(source, batch.keys, reading.Read(found, json_nulls=nulls))
        # These objects must be compared with the hashes of their last messages, which only the commit stores.
        if not self._group.hashes.fresh.keys().isdisjoint(batch.keys):
            self.commit()
        sending, hashes = pipeline.history.repeats.cancel(source.pk, batch, unsent(entries))
        pipeline.cloud_events.stamp(source, sending, self._ids)
        self._send(batch, entries, sending, pipeline.committed_ms(written_ms, is_retry=False), began)
        self._group.hashes.update(hashes)

    def _produce(self, entries: list[Entry], deadline: float) -> None:
        self._pipeline.produce(entries, deadline)

    def _commit(self, batches: list[KeyBatch], group: Produced) -> None:
        keys, rows = [key for one in batches for key in one.keys], [row for one in batches for row in one.rows]
        self._pipeline.log.select(len(keys))
        self._pipeline.commit_batch(self, KeyBatch(keys, rows), group, self._handler)
