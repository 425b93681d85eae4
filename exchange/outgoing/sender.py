"""Moves a feed's batches along the pipeline, in as many threads as the caller asks for."""

import threading
from collections.abc import Callable
from functools import partial

from exchange import db
from exchange.db import connections
from exchange.db.snapshot import Rewritten, Snapshot
from exchange.errors import raise_all
from exchange.handlers import ExportHandler
from exchange.outgoing.batch import KeyBatch
from exchange.outgoing.feed import MultiBatchFeed
from exchange.outgoing.hooks import new_handler
from exchange.outgoing.pipeline import GaveWay, Pipeline
from exchange.outgoing.turn import Turn

_POLL = 0.5
# One thread reads while one produces and one commits.
_OVERLAPPING_THREADS = 3


class Sender:
    def __init__(self, pipeline: Pipeline, feed: MultiBatchFeed, handler: ExportHandler, snapshot: Snapshot) -> None:
        self._pipeline = pipeline
        self._feed = feed
        self._handler = handler
        self._snapshot = snapshot
        self._has_begun = False
        self._errors: list[BaseException] = []
        self._last_turn: Turn | None = None
        self._taking = threading.Lock()

    def send(self, threads: int, *, in_order: bool = False, is_last: bool = False) -> None:
        """Returns when every batch is acknowledged and committed.

        `is_last` says that nothing else needs the snapshot.
        """
        threads = connections.allowed_threads(threads)
        if threads > 1 and db.database().allows_threads():
            join = partial(db.database().join_snapshot, self._snapshot.export(), self._pipeline.lease.pk)
            self._send_in_threads(threads, join, in_order)
            return
        encoder = self._pipeline.encoder(self._handler)
        while batch := self._take():
            is_final = is_last and self._feed.is_exhausted
            self._pipeline.send(self._feed, batch, encoder, self._snapshot, None, is_last=is_final)

    def overlap(self) -> None:
        """Like `send` with one thread, but reading, producing and committing overlap across batches.

        The threads share one snapshot and so take turns to read. Otherwise they would fall into step, and all wait for
        the same server at once.
        """
        self._send_in_threads(connections.allowed_threads(_OVERLAPPING_THREADS), lambda: self._snapshot, in_order=True)

    def _take(self) -> KeyBatch | None:
        if self._has_begun and not self._feed.is_exhausted:
            self._pipeline.give_way()
        self._has_begun = True
        return self._feed.take()

    def _send_in_threads(self, count: int, snapshot: Callable[[], Snapshot], in_order: bool) -> None:
        connections.release()
        threads = [
            connections.start_thread(f"exchange-{self._pipeline.bus.name}", lambda: self._work(snapshot(), in_order))
            for _ in range(count)
        ]
        try:
            self._join(threads)
        except BaseException as error:  # Interrupted: the threads commit the batches that they have, and end.
            self._errors.insert(0, error)
            self._join(threads)
        # GaveWay and Rewritten only restart the run, so they must not hide another thread's real failure.
        raise_all([error for error in self._errors if not isinstance(error, GaveWay | Rewritten)] or self._errors)
        self._pipeline.lease.check()

    def _join(self, threads: list[threading.Thread]) -> None:
        for thread in threads:
            while thread.is_alive() and not self._pipeline.lease.has_hung:
                thread.join(_POLL)

    def _work(self, snapshot: Snapshot, in_order: bool) -> None:
        pipeline = self._pipeline
        try:
            encoder = pipeline.encoder(new_handler(pipeline.bus, self._handler.context))
            while not self._errors:
                with self._taking:
                    if not (batch := self._take()):
                        return
                    previous = self._last_turn.ended if self._last_turn and in_order else None
                    turn = self._last_turn = Turn(pipeline.lease, previous)
                try:
                    pipeline.send(self._feed, batch, encoder, snapshot, turn)
                finally:
                    turn.end()
        except BaseException as error:
            self._errors.append(error)
