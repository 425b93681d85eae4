"""The pipeline for logged changes. Batches may be encoded side by side, but are produced and committed in order."""

import threading
from dataclasses import dataclass, field

from exchange import db, tracing
from exchange.db import connections
from exchange.db.change_log import Changes
from exchange.db.snapshot import Snapshot
from exchange.handlers import ExportHandler
from exchange.outgoing import commit, trace_contexts
from exchange.outgoing.batch import NO_TRUNCATE, Entry, KeyBatch, MessageStatus, unsent
from exchange.outgoing.encoder import Encoder
from exchange.outgoing.feed import Feed
from exchange.outgoing.log.commit import plan, sendable
from exchange.outgoing.log.encoder import LogEncoder, change_id, with_canonical_keys
from exchange.outgoing.log.feed import LogFeed
from exchange.outgoing.ordered import produce_in_order
from exchange.outgoing.pipeline import Pipeline, Produced
from exchange.outgoing.turn import Turn
from exchange.outgoing.write_ahead import WriteAhead
from exchange.plugins.changes import SourceView


@dataclass
class LogPipeline(Pipeline):
    """Sends the logged changes of one source."""

    #: Whether a batch has left something unsent. Later batches must then not be sent, or they would overtake it.
    _has_gap: bool = False
    #: Whether a batch was sent but not committed. It will be sent again, so later batches must not commit either.
    _has_uncommitted: bool = False
    _committing: threading.Lock = field(default_factory=threading.Lock)

    def encoder(self, handler: ExportHandler) -> LogEncoder:
        return LogEncoder(handler, progress=self.lease.progress)

    def send(
        self,
        feed: Feed,
        batch: KeyBatch,
        encoder: Encoder,
        snapshot: Snapshot,
        turn: Turn | None,
        *,
        is_last: bool = False,
    ) -> None:
        assert isinstance(feed, LogFeed)
        assert isinstance(encoder, LogEncoder)
        source, turn = feed.source, turn or Turn(self.lease, None)
        try:
            self.check_stop()
            with self.lease.timed():
                logged = with_canonical_keys(source, feed.read(snapshot, batch))
                traces = trace_contexts.of_changes(snapshot, batch.rows) if tracing.spans() else {}
                entries = encoder.encode_changes(source, logged, snapshot) if logged.ids else []
            if is_last:
                snapshot.close()
            if produced := self._produce_changes(source, logged, entries, turn, traces):
                self.commit_changes(feed, logged, produced, encoder.handler, turn)
        except BaseException:
            turn.wait()
            self._has_gap = True
            raise

    def commit_changes(
        self, feed: Feed, logged: Changes, produced: Produced, handler: ExportHandler, turn: Turn
    ) -> None:
        """Store what became of each change, and then raise any error."""
        unconfirmed = commit.judge(produced.sending)
        if b"t" in logged.ops:
            _excuse_truncates(logged, produced.sending)
        planned = plan(self.bus, self.history, feed.source, logged, produced.entries)
        statements = planned.statements + produced.ahead.resolving(unconfirmed)
        has_failed = bool(produced.errors or planned.failure)
        self._has_gap = self._has_gap or has_failed
        connections.release()
        with self._committing:
            turn.end()
            if self._has_uncommitted:
                return
            self._has_uncommitted = True
            # The total counts messages, so it gains tombstones. After a failure, it keeps the changes still to be sent.
            changes = len(set(map(change_id, planned.decided))) if has_failed else len(logged.ids)
            if further := len(planned.decided) - changes:
                self.log.select(further)
            self._store(feed.source, produced, planned.decided, statements)
            self._has_uncommitted = False
        self._report(handler, feed.source, produced, planned)

    def _produce_changes(
        self, source: SourceView, logged: Changes, entries: list[Entry], turn: Turn, traces: dict[str, list[str]]
    ) -> Produced | None:
        """Returns None if nothing was produced, because an earlier batch has left a gap."""
        built = unsent(entries)
        keys = list(logged.keys) if len(built) == len(entries) else [entry.object_key for entry in built]
        matched = {entry.object_key for entry in built if not entry.deleted} if source.document.filter else set()
        self.require_topics(built, ordered=True)
        ahead = WriteAhead(self.lease, self.log.record.pk, source.pk, of_log=True)
        ahead.commit(keys, *db.outbox().add_matches(source.pk, matched))
        self.cloud_events.stamp(source, built, [entry.message_id for entry in built])
        turn.wait()
        if self._has_gap:
            self.lease.commit(*ahead.resolving([]))
            return None
        sending = sendable(entries, self.history.retained.held[source.pk], stops_at_failure=not self.bus.sets_aside)
        produced = Produced(ahead, entries, sending)
        if logged.ids:
            produced.committed_ms = self.committed_ms(int(logged.milliseconds[0]), is_retry=logged.attempts[0] != b"0")
        try:
            deadline = self.deadline(ahead, sending, ordered=True)
            with self.traced(sending, lambda entry: traces.get(change_id(entry))):
                produce_in_order(self, sending, deadline)
        except BaseException as error:
            produced.errors.append(error)
        return produced


def _excuse_truncates(logged: Changes, sent: list[Entry]) -> None:
    """Skip truncate events that Kafka refused: they have no key, and a compacted topic requires one."""
    truncates = {one for one, op in zip(logged.ids, logged.ops, strict=True) if op == b"t"}
    for entry in sent:
        if entry.refusal and entry.message_id in truncates:
            entry.error = None
            entry.end(MessageStatus.SKIPPED, NO_TRUNCATE)
