"""The feeds of a short run. Each has one batch at most, which it reads whole in the run's only round trip."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import orjson

from exchange.db.compiled import Statement
from exchange.db.outbox import Position
from exchange.db.postgresql import change_log, short_runs
from exchange.db.postgresql.documents import Renderer
from exchange.db.postgresql.objects import Outdated
from exchange.handlers import ExportHandler
from exchange.outgoing import reading
from exchange.outgoing.batch import KeyBatch
from exchange.outgoing.encoder import Encoder
from exchange.outgoing.log.encoder import LogEncoder, with_canonical_keys
from exchange.outgoing.log.pipeline import LogPipeline
from exchange.outgoing.pipeline import Pipeline
from exchange.outgoing.turn import Turn
from exchange.outgoing.write_ahead import WriteAhead
from exchange.plugins.changes import SourceView


class NeedsFullRun(Exception):
    """Something waits that a short run cannot send. It is still in the queue."""


class ShortFeed(ABC):
    has_unique_keys = True
    #: The host's tables that its statements read.
    tables: Sequence[str] = ()

    def __init__(self, source: SourceView, most_bytes: int) -> None:
        self.source = source
        self._most_keys = min(source.batch_size, short_runs.MOST_KEYS)
        self._bytes_each = most_bytes // short_runs.MOST_KEYS

    @abstractmethod
    def statements(self, run_id: int, after: Position | None) -> list[Statement]:
        """The first one's row begins with the id of the unconfirmed send, and with whether anything waits."""

    @abstractmethod
    def send(self, pipeline: Pipeline, rows: list[Any], ahead: WriteAhead) -> None:
        """Send the batch in `rows`, which has the row of each statement. Raises NeedsFullRun before it sends any."""

    def progress(self, rest: KeyBatch) -> list[Statement]:
        return []


class ShortQueueFeed(ShortFeed):
    def __init__(self, source: SourceView, most_bytes: int, handler: ExportHandler, renderer: Renderer) -> None:
        super().__init__(source, most_bytes)
        self.tables = renderer.tables
        self._renderer = renderer
        self._encoder = Encoder(handler, stops_at_failure=not handler.bus.sets_aside)

    def statements(self, run_id: int, after: Position | None) -> list[Statement]:
        return [
            short_runs.queued(run_id, self.source.pk, after, self._most_keys),
            self._renderer.of_setting(short_runs.KEYS, self._bytes_each),
        ]

    def send(self, pipeline: Pipeline, rows: list[Any], ahead: WriteAhead) -> None:
        (_, _, listing, _), documents = rows
        self.source.document.check_readable()
        keys, row_ids, written_ms = orjson.loads(listing)
        batch = KeyBatch(list(dict.fromkeys(keys)), row_ids, written_ms=written_ms)
        try:
            found, nulls = self._renderer.parse([[(text or "").encode() for text in documents]], self._bytes_each)
        except Outdated:
            raise NeedsFullRun from None
        if reading.left_to_python(self._renderer, batch.keys, found):
            raise NeedsFullRun
        with pipeline.lease.timed():
            entries = self._encoder.of_rendered(self.source, batch.keys, reading.Read(found, json_nulls=nulls))
        pipeline.log.select(len(batch.keys))
        pipeline.send_entries(self, batch, entries, self._encoder.handler, None, ahead)


class ShortLogFeed(ShortFeed):
    def __init__(self, source: SourceView, most_bytes: int, handler: ExportHandler) -> None:
        super().__init__(source, most_bytes)
        self._encoder = LogEncoder(handler)

    def statements(self, run_id: int, after: Position | None) -> list[Statement]:
        return [short_runs.logged(run_id, self.source.pk, after, self._most_keys, self._bytes_each)]

    def send(self, pipeline: Pipeline, rows: list[Any], ahead: WriteAhead) -> None:
        [(_, _, may_be_late, keys, parts)] = rows
        logged = with_canonical_keys(self.source, change_log.parse(keys, parts))
        # Only a transaction's changes of one key can be out of order, and only a full run can sort those.
        if may_be_late and len(set(zip(logged.transactions, logged.keys, strict=True))) < len(logged.ids):
            raise NeedsFullRun
        with pipeline.lease.timed():
            entries = self._encoder.as_stored(self.source, logged)
        if not entries:
            raise NeedsFullRun
        pipeline.log.select(len(logged.ids))
        handler, turn = self._encoder.handler, Turn(pipeline.lease, None)
        LogPipeline(**vars(pipeline)).send_changes(self, logged, entries, handler, turn, {}, ahead)
