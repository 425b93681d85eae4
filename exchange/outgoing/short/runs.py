"""A series of short runs. Each takes one round trip to the database, and many share a commit."""

from collections.abc import Callable
from contextlib import ExitStack
from operator import attrgetter
from time import monotonic, sleep

from exchange.db import connections
from exchange.db.outbox import Position
from exchange.db.postgresql import short_runs
from exchange.handlers import ExportHandler
from exchange.outgoing.config import Config
from exchange.outgoing.headers import CloudEvents
from exchange.outgoing.pipeline import Pipeline
from exchange.outgoing.reading import MAX_BYTES
from exchange.outgoing.short.feed import NeedsFullRun
from exchange.outgoing.short.log import ShortLogFeed
from exchange.outgoing.short.queue import ShortQueueFeed
from exchange.plugins.changes import SourceView

# The least seconds from the start of one run to the next, which bounds the load on the database and the brokers.
_PACE = 0.002
# Seconds for which sent batches wait for their commit. After a crash, they are sent again.
_COMMIT_EVERY = 0.1
# The series ends when this many runs in a row have found nothing.
_EMPTY_RUNS = 2


class ShortRuns:
    def __init__(
        self, config: Config, pipeline: Pipeline, handler: ExportHandler, sources: list[SourceView], position: Position
    ) -> None:
        #: The position up to which the queue is sent. Use it only after `perform` has returned or needed a full run.
        self.position = position
        #: The ids of the sources that have had changes.
        self.source_ids: set[int] = set()
        self._pipeline = pipeline
        kind = ShortLogFeed if config.bus.sends_changes else ShortQueueFeed
        self._feeds = feeds = [kind(pipeline, handler, source, MAX_BYTES // len(sources)) for source in sources]
        others = [pk for pk in config.source_ids if all(source.pk != pk for source in sources)]
        queues, logs = (config.source_ids, others) if config.bus.sends_changes else (others, [])
        unread = short_runs.Unread(config.bus.pk, config.version, config.tables, queues, logs)
        takes = [feed.take() for feed in feeds]
        self._query = short_runs.Query(
            pipeline.lease.pk, pipeline.log.record.pk, position, unread, takes, of_log=config.bus.sends_changes
        )

    def perform(self, until: float, found_empty_at: float, new_headers: Callable[[], CloudEvents]) -> bool:
        """Perform runs until they find nothing, or until a monotonic time. Returns whether the last had changes.

        `new_headers` is called for each further snapshot. Raises NeedsFullRun. What has been sent is committed anyway.
        """
        pipeline, empty_runs, commit_at = self._pipeline, 0, monotonic() + _COMMIT_EVERY
        with ExitStack() as closing:
            for feed in reversed(self._feeds):
                closing.callback(feed.close)
            while True:
                began = monotonic()
                empty_runs = 0 if self._run(began, found_empty_at) else empty_runs + 1
                if empty_runs == _EMPTY_RUNS or began > until or pipeline.lease.is_wanted or pipeline.stop.is_set():
                    return not empty_runs
                if not empty_runs:  # It may reserve sequence numbers, which the next run's commit makes durable.
                    pipeline.cloud_events = new_headers()
                if began > commit_at or sum(feed.uncommitted for feed in self._feeds) >= short_runs.MOST_KEYS:
                    for feed in self._feeds:
                        feed.commit()
                    commit_at = began + _COMMIT_EVERY
                if (pause := began + _PACE - monotonic()) > 0:
                    connections.release()
                    sleep(pause)

    def _run(self, began: float, found_empty_at: float) -> bool:
        """Returns whether there were changes."""
        pipeline = self._pipeline
        with pipeline.lease.timed():
            position, taken = self._query.execute(self.position)
        changed = []
        for feed, (send_id, columns) in zip(self._feeds, taken, strict=True):
            feed.send_id = send_id
            if columns[0] is not None:
                changed.append((feed, columns))
        if not (position and all(feed.send_id for feed, _ in changed)):
            raise NeedsFullRun  # It meets the same obstacle, and knows how to wait for it or to report it.
        pipeline.note_last_empty(self.position, position, found_empty_at)
        for number, (feed, columns) in enumerate(changed):
            if number:
                pipeline.check_stop()
            feed.send(columns, began)
            if feed.has_failure:  # The other sources' successes came first, and the circuit breaker must see them so.
                for one in sorted(self._feeds, key=attrgetter("has_failure")):
                    one.commit()
            self.source_ids.add(feed.source.pk)
        self.position = position
        return bool(changed)
