"""The one way in which a batch is sent: encode, check for repeats, write ahead, produce, commit.

A short run reads its batch and writes ahead in one step. It joins the pipeline to produce and to commit.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from time import monotonic

from django.db import Error
from django.utils.translation import gettext_noop

from exchange import db, tracing
from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.db.outbox import Position
from exchange.db.snapshot import Snapshot
from exchange.errors import Cancelled, LeaseLost, raise_all
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Record
from exchange.leases.lease import Lease
from exchange.models import Bus
from exchange.outgoing import commit, hooks, journal, recovery
from exchange.outgoing.batch import CHANGE_WAITS, Entry, KeyBatch, MessageStatus, unsent
from exchange.outgoing.commit import Commit
from exchange.outgoing.encoder import Encoder
from exchange.outgoing.feed import Feed
from exchange.outgoing.headers import CloudEvents
from exchange.outgoing.history import EarlierRuns
from exchange.outgoing.producers import ProducerCache
from exchange.outgoing.repeats import Hashes
from exchange.outgoing.run_log import RunLog
from exchange.outgoing.sent_keys import SentKeys, with_tombstones
from exchange.outgoing.turn import Turn
from exchange.outgoing.write_ahead import WriteAhead
from exchange.plugins.changes import SourceView

# Seconds for which a run may keep its snapshot while other buses of the worker wait for one.
_TIME_SLICE = 2


class GaveWay(Exception):
    """The run has ended early so that other buses can run. What it has not sent stays in the queue."""


@dataclass
class Produced:
    """A batch that has been handed to Kafka, and is yet to be committed."""

    ahead: WriteAhead
    entries: list[Entry]
    #: The entries that may have reached Kafka.
    sending: list[Entry]
    committed_ms: int | None = None
    hashes: Hashes = field(default_factory=lambda: Hashes({}, {}))
    sent_keys: SentKeys | None = None
    #: What the produce has raised. It is raised again after the commit.
    errors: list[BaseException] = field(default_factory=list)


@dataclass
class Pipeline:
    """Sends one bus's batches of one snapshot, or of a series of short runs. The run's threads share it."""

    bus: Bus
    lease: Lease
    log: RunLog
    history: EarlierRuns
    cloud_events: CloudEvents
    producers: ProducerCache
    #: Set to end the run before its next batch.
    stop: threading.Event
    started: float = field(default_factory=monotonic)
    #: When the bus was last seen with nothing waiting, in milliseconds since 1970.
    last_empty_ms: int = 0

    def note_last_empty(self, before: Position | None, now: Position | None, found_empty_at: float) -> None:
        """Set `last_empty_ms`, by the database's clock. `found_empty_at` is the monotonic time of an empty poll."""
        # Runs and polls pass over whatever waits behind a set-aside change or event, so the bus only looked empty.
        if not (self.history.found_retained or (before and before.events_left)):
            polled_ms = now.taken_ms - (monotonic() - found_empty_at) * 1000 if now else 0
            self.last_empty_ms = int(max(polled_ms, before.taken_ms if before else 0))

    def committed_ms(self, written_ms: int | None, *, is_retry: bool) -> int | None:
        """Estimates when a change was committed, which PostgreSQL does not record by default.

        It was after the change was written, and after the bus was last seen empty. A retry was out of sight then.
        """
        return written_ms and (written_ms if is_retry else max(written_ms, self.last_empty_ms))

    def encoder(self, handler: ExportHandler) -> Encoder:
        return Encoder(handler, stops_at_failure=not self.bus.sets_aside, progress=self.lease.progress)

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
        """Send a batch. What Kafka has acknowledged is committed even after an error, and the rest stays in the queue.

        A batch that is too large for memory is sent in parts. With `is_last`, the snapshot is closed as soon as the
        batch has been read.
        """
        is_first_part = True
        while batch.rows:
            self.check_stop()
            with self.lease.timed():
                entries = encoder.encode(feed.source, batch.keys, snapshot, is_last=is_last and is_first_part)
            is_whole = len(entries) == len(batch.keys)
            if is_last and is_whole:
                snapshot.close()
            elif is_last and is_first_part:
                snapshot.free_tables()
            is_first_part = False
            own_turn = turn and (turn if is_whole else turn.part())
            produced = self._produce_batch(feed.source, batch, entries, own_turn)
            batch = self.commit_batch(feed, batch, produced, encoder.handler)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Cancelled(gettext_noop("The worker stopped, or the bus was edited."))

    def give_way(self) -> None:
        """Call it between batches. Raises GaveWay if this run has had its time and other buses wait for a snapshot."""
        if connections.others_wait() and monotonic() > self.started + _TIME_SLICE:
            raise GaveWay

    def require_topics(self, records: Sequence[Record], *, ordered: bool = False) -> None:
        connections.release()
        for topic in {record.topic for record in records}:
            self.producers.get(self.bus, ordered=ordered).require_topic(topic)

    def write_ahead(self, records: Sequence[Record], *, ordered: bool = False) -> float:
        """Commit durably, as must happen before every produce. Returns the deadline for handing the records over."""
        self.require_topics(records, ordered=ordered)
        deadline = monotonic() + self.bus.timeout
        self.lease.write_ahead()
        return deadline

    def deadline(self, ahead: WriteAhead, records: Sequence[Record], *, ordered: bool = False) -> float:
        """The deadline for handing the records over. It is renewed if waiting for the batch's turn took half of it."""
        is_near = monotonic() > ahead.began + self.bus.timeout / 2
        return self.write_ahead(records, ordered=ordered) if is_near else ahead.began + self.bus.timeout

    def produce(
        self,
        records: Sequence[Record],
        deadline: float,
        then: Callable[[], None] | None = None,
        *,
        ordered: bool = False,
    ) -> None:
        connections.release()
        self.lease.check()
        if records:
            self.producers.get(self.bus, ordered=ordered).send(records, deadline, then)

    def traced(
        self, entries: Sequence[Entry], writers: Callable[[Entry], Sequence[str] | None] = lambda _entry: None
    ) -> AbstractContextManager[None]:
        """Wrap a produce in OpenTelemetry spans. `writers` gives the trace contexts of the writes behind an entry."""
        if not (spans := tracing.spans()):
            return nullcontext()
        return spans.sending(
            (record, writers(entry) or ()) for entry in entries for record in (*entry.tombstones, entry)
        )

    def commit_batch(self, feed: Feed, batch: KeyBatch, produced: Produced, handler: ExportHandler) -> KeyBatch:
        """Store what became of each entry, and then raise any error. Returns what is left of the batch."""
        source, entries, repeats = feed.source, produced.entries, self.history.repeats
        unconfirmed = commit.judge(produced.sending)
        plan = commit.plan(self.bus, self.history, source, batch, entries)
        statements = [
            *plan.statements,
            *feed.progress(plan.rest),
            *repeats.store(source.pk, batch, entries, produced.hashes, keys_are_unique=feed.has_unique_keys),
            *produced.ahead.resolving(unconfirmed),
        ]
        if source.document.filter:
            gone = [one.object_key for one in plan.decided if one.deleted and one.status != MessageStatus.FAILED]
            statements += db.outbox().drop_matches(source.pk, gone)
        if produced.sent_keys and not self.history.has_unconfirmed:
            statements += produced.sent_keys.forget_left(produced.sending)
        self._store(source, produced, plan.decided, statements)
        self._report(handler, source, produced, plan)
        return plan.rest

    def _produce_batch(self, source: SourceView, batch: KeyBatch, entries: list[Entry], turn: Turn | None) -> Produced:
        repeats = self.history.repeats
        sent_keys = SentKeys(self.lease, self.bus.pk, source.pk) if self.bus.has_own_keys() else None
        if self.bus.sends_changes:
            self._leave_to_log(source, entries)
        sending = unsent(entries)
        if sent_keys:
            if turn:
                turn.wait()
            # A change log takes keys from its rows. Only a deletion queued while the bus sent state needs a sent key.
            sent_keys.assign([entry for entry in sending if entry.deleted] if self.bus.sends_changes else sending)
            sending = unsent(sending)
        sending, hashes = repeats.cancel(source.pk, batch, sending)
        if sent_keys and repeats.any_stored:
            sent_keys.displace(sending)

        records, keys = with_tombstones(sending) if sent_keys else sending, [entry.object_key for entry in sending]
        self.cloud_events.stamp(source, records)
        matched = [entry.object_key for entry in sending if not entry.deleted] if source.document.filter else []
        self.require_topics(records)
        ahead = WriteAhead(self.lease, self.log.record.pk, source.pk)
        ahead.commit(keys, *db.outbox().add_matches(source.pk, matched))
        committed_ms = self.committed_ms(batch.written_ms, is_retry=bool(batch.attempts))
        produced = Produced(ahead, entries, sending, committed_ms, hashes, sent_keys)
        try:
            if turn:
                turn.wait()
            deadline = self.deadline(ahead, records)
            with self.traced(sending, lambda entry: batch.traces.get(entry.object_key) if batch.traces else None):
                self.produce(records, deadline, turn.end if turn else None)
        except BaseException as error:
            produced.errors.append(error)
        return produced

    def _leave_to_log(self, source: SourceView, entries: list[Entry]) -> None:
        """Skip objects that have logged changes waiting: their current row must not overtake those changes."""
        waiting = self.history.retained.held[source.pk] | {
            *map(source.document.key.canonical, db.log().overtaken(source.pk))
        }
        for entry in entries if waiting else ():
            if entry.object_key in waiting and not entry.status:
                entry.end(MessageStatus.SKIPPED, CHANGE_WAITS)

    def _store(self, source: SourceView, produced: Produced, decided: list[Entry], statements: list[Statement]) -> None:
        run_id = self.log.record.pk
        recording = journal.record(self.bus.pk, run_id, source.model._meta.label, decided, produced.committed_ms)
        try:
            self.log.commit(self.lease, statements + recording, decided)
        except (LeaseLost, Cancelled, Error):
            with suppress(Error):  # If this fails, the unconfirmed send that was written ahead still covers the batch.
                db.database().reconnect_if_broken()
                if (keys := [entry.object_key for entry in produced.sending]) and not self.lease.is_held():
                    recovery.send_again(self.bus, run_id, source.pk, keys, of_log=produced.ahead.of_log)
            raise

    def _report(self, handler: ExportHandler, source: SourceView, produced: Produced, plan: Commit) -> None:
        """Log what a committed batch set aside, call the hooks, and raise the errors that end the run."""
        for entry in plan.set_aside:
            self.log.logger.error("Set aside %s %s: %s", source.model._meta.label, entry.object_key, entry.text)
        failures = [plan.failure] if plan.failure else []
        raise_all([*produced.errors, *failures, *hooks.after_objects(self.lease, handler, produced.sending)])
        hooks.after_batch(self.lease, handler, source, produced.entries)
