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
        self._uncommitted: list[Answered] = []
        self._changed: list[_Changed] = []

    def send(self, pipeline: Pipeline) -> list[int]:
        """Perform one run. Returns the ids of the sources that had changes. Raises NeedsFullRun and Reconfigured."""
        self._pipeline, self._changed, has_log = pipeline, [], pipeline.history.has_log
        try:
            others = Pending(self._config, self._query, self.position, has_log=has_log, left_out=self._source_ids)
            if others or not (position := others.position) or any(not one.ahead.send_id for one in self._changed):
                raise NeedsFullRun
            pipeline.note_last_empty(self.position, position, self._found_empty_at)
            pipeline.uncommitted = self._uncommitted
            for feed, rows, ahead in self._changed:
                feed.send(pipeline, rows, ahead)
        finally:
            for one in self._changed:
                one.ahead.close()
        self.position = position
        return [one.feed.source.pk for one in self._changed]

    def close(self) -> None:
        if self._uncommitted:
            self._pipeline.store(self._uncommitted, self._pipeline.lease.commit)

    def _query(self, *queries: Statement) -> list[list[Any]]:
        """Make the round trip, and return the rows of `queries`. The feeds' rows go to `_changed`."""
        lease, run_id, began = self._pipeline.lease, self._pipeline.log.record.pk, monotonic()
        of_feeds = [feed.statements(run_id, self.position) for feed in self._feeds]
        previous, self._uncommitted = self._uncommitted, []
        if (answers := self._pipeline.store(previous, partial(self._execute, [*chain(queries, *of_feeds)]))) is None:
            raise NeedsFullRun  # It meets the same obstacle, and knows how to wait for it or to report it.
        remaining = chain.from_iterable(answers[len(queries) :])
        for feed, statements in zip(self._feeds, of_feeds, strict=True):
            rows = list(islice(remaining, len(statements)))
            send_id, has_changes = rows[0][:2]
            if has_changes:
                ahead = WriteAhead(lease, run_id, feed.source.pk, self._config.bus.sends_changes, send_id, began)
                self._changed.append(_Changed(feed, rows, ahead))
        return answers[: len(queries)]

    def _execute(self, queries: list[Statement], *committing: Statement) -> list[list[Any]] | None:
        """Commit the previous run together with `queries`, or alone if that is rolled back."""
        lease = self._pipeline.lease
        with lease.timed():
            answers = short_runs.execute(lease.pk, self._tables, committing, queries)
        if answers is None and committing:
            lease.commit(*committing)
        return answers
