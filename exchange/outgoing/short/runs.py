"""A series of short runs. Each one's round trip commits the run before it, reads its own batches, and writes ahead."""

from functools import partial
from itertools import chain, islice
from time import monotonic
from typing import Any, NamedTuple

from exchange.db.compiled import Statement
from exchange.db.outbox import Position
from exchange.db.postgresql import short_runs
from exchange.outgoing.config import Config
from exchange.outgoing.pipeline import Answered, Pipeline
from exchange.outgoing.run import Pending
from exchange.outgoing.short.feeds import NeedsFullRun, ShortFeed
from exchange.outgoing.write_ahead import WriteAhead


class _Changed(NamedTuple):
    """A feed that has changes, with the row of each of its statements."""

    feed: ShortFeed
    rows: list[Any]
    ahead: WriteAhead


class ShortRuns:
    """Close it to commit the last run."""

    _pipeline: Pipeline

    def __init__(
        self, config: Config, feeds: list[ShortFeed], position: Position | None, found_empty_at: float
    ) -> None:
        #: The position up to which the queue is sent. It may be used elsewhere only after `close` has succeeded.
        self.position = position
        self._config = config
        self._feeds = feeds
        self._source_ids = {feed.source.pk for feed in feeds}
        self._tables = list({table: None for feed in feeds for table in feed.tables})
        self._found_empty_at = found_empty_at
        self._uncommitted: Answered | None = None

    def send(self, pipeline: Pipeline) -> list[int]:
        """Perform one run. Returns the ids of the sources that had changes. Raises NeedsFullRun and Reconfigured."""
        self._pipeline = pipeline
        changed: list[_Changed] = []
        try:
            query, has_log = partial(self._commit_and_read, changed), pipeline.history.has_log
            others = Pending(self._config, query, self.position, has_log=has_log, left_out=self._source_ids)
            if others or not (position := others.position) or not all(one.ahead.send_id for one in changed):
                raise NeedsFullRun
            pipeline.note_last_empty(self.position, position, self._found_empty_at)
            for one in changed[:-1]:  # Their commits must not wait for Kafka's answer to a later source.
                one.feed.send(pipeline, one.rows, one.ahead)
                pipeline.check_stop()
            pipeline.defer = self._defer
            for one in changed[-1:]:
                one.feed.send(pipeline, one.rows, one.ahead)
        finally:
            for one in changed:
                one.ahead.close()
        self.position = position
        return [one.feed.source.pk for one in changed]

    def close(self) -> None:
        if self._uncommitted:
            self._pipeline.store(self._uncommitted, self._pipeline.lease.commit)

    def _defer(self, batch: Answered) -> None:
        self._uncommitted = batch

    def _commit_and_read(self, changed: list[_Changed], *queries: Statement) -> list[list[Any]]:
        """Make the round trip. Returns the rows of `queries`, and adds the feeds that have changes to `changed`."""
        lease, run_id, began = self._pipeline.lease, self._pipeline.log.record.pk, monotonic()
        of_feeds = [feed.statements(run_id, self.position) for feed in self._feeds]
        execute = partial(self._execute, queries=[*chain(queries, *of_feeds)])
        previous, self._uncommitted = self._uncommitted, None
        if (answers := self._pipeline.store(previous, execute) if previous else execute()) is None:
            raise NeedsFullRun  # It meets the same obstacle, and knows how to wait for it or to report it.
        remaining = chain.from_iterable(answers[len(queries) :])
        for feed, statements in zip(self._feeds, of_feeds, strict=True):
            rows = list(islice(remaining, len(statements)))
            send_id, has_changes = rows[0][:2]
            if has_changes:
                ahead = WriteAhead(lease, run_id, feed.source.pk, self._config.bus.sends_changes, send_id, began)
                changed.append(_Changed(feed, rows, ahead))
        return answers[: len(queries)]

    def _execute(self, *writes: Statement, queries: list[Statement]) -> list[list[Any]] | None:
        """Commit `writes` together with `queries`, or alone if that is rolled back."""
        lease = self._pipeline.lease
        with lease.timed():
            answers = short_runs.execute(lease.pk, self._tables, writes, queries)
        if answers is None and writes:
            lease.commit(*writes)
        return answers
