"""One batch: read, send, wait for Kafka, settle."""

from __future__ import annotations

import datetime as dt
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from django.db import transaction

from exchange import db
from exchange.capture.registering import register_keys
from exchange.changes import Batch, Metadata, SourceView
from exchange.db import bookkeeping
from exchange.errors import ExchangeError, MessageError, summary
from exchange.handlers import overrides
from exchange.ids import message_ids
from exchange.kafka.producer import Delivery, Record
from exchange.models import Doubt, RetryRow
from exchange.outgoing import doubts
from exchange.outgoing.addresses import AddressBook
from exchange.outgoing.composer import Composer
from exchange.outgoing.hooks import call_hook
from exchange.outgoing.ledger import Superseded
from exchange.outgoing.outcome import Outcome, Status
from exchange.outgoing.portion import Portion
from exchange.outgoing.streak import next_attempt

if TYPE_CHECKING:
    from exchange.outgoing.moment import Moment

_JOURNAL_KEY = 500  # Characters of an overlong key that still fit an index.


class BatchExport:
    def __init__(self, moment: Moment, composer: Composer, source: SourceView, portion: Portion) -> None:
        self.moment = moment
        self.bus = moment.bus
        self.ledger = moment.ledger
        self.handler = composer.handler
        self.source = source
        self.portion = portion
        self.book = AddressBook(self.bus.pk, source.pk) if composer.computes_addresses else None
        self.doubt: Doubt | None = None
        stop_at_failure = not self.bus.sets_aside
        self.outcomes = composer.compose(source, portion.waiting, moment.snapshot, stop_at_failure=stop_at_failure)
        portion.bytes = sum(len(o.message.value or b"") for o in self.outcomes if o.message)

    def send(self) -> None:
        """What Kafka acknowledged is settled, whatever is raised; everything else stays registered."""
        with self.moment.addressing if self.book else nullcontext():
            delivery, deadline = self._hand_over()
        self.portion.end_turn()
        try:
            if delivery:
                self.moment.producer().wait(delivery, deadline)
        finally:
            failure = self._settle()
            self._after_objects()
        if failure:
            raise failure
        if overrides(type(self.handler), "after_batch"):
            call_hook(self.handler, "after_batch", Batch(self.source, [outcome.change for outcome in self.outcomes]))

    def _unsent(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.message]

    def _check(self) -> None:
        self.portion.check()
        self.ledger.check()

    def _hand_over(self) -> tuple[Delivery | None, float]:
        if self.book:
            with transaction.atomic():
                self._check()
                self.book.assign(self._unsent())
        self.moment.hashes.cancel_repeats(self.source.pk, self._unsent())
        outcomes = self._unsent()
        if not outcomes:
            self._check()
            return None, 0
        records = self._records(outcomes)
        producer = self.moment.producer()
        for topic in {record.topic for record in records}:
            producer.require_topic(topic)
        deadline = doubts.hand_over_deadline(self.bus)
        with transaction.atomic():
            self.doubt = self._record_doubt(outcomes)
            if self.book and self.moment.hashes.any_stored:
                self.book.displace(outcomes)
            self._check()
        self.portion.wait_turn()
        return producer.send(records, deadline), deadline

    def _records(self, outcomes: list[Outcome]) -> list[Record]:
        records: list[Record] = []
        for outcome in outcomes:
            assert outcome.message
            for tombstone in outcome.tombstones:
                tombstone.headers = outcome.message.headers
                records.append(tombstone)
            records.append(outcome.message)
        if self.bus.cloud_events:
            common = self.moment.cloud_event_headers(self.source) | {"ce_id": None}
            for record, message_id in zip(records, message_ids(), strict=False):
                record.message_id = common["ce_id"] = message_id
                record.headers = common | record.headers if record.headers else common.copy()
        return records

    def _record_doubt(self, outcomes: list[Outcome]) -> Doubt:
        keys = [outcome.waiting.key for outcome in outcomes]
        return doubts.record(self.bus, self.ledger.record.pk, self.source.pk, keys)

    def _settle(self) -> ExchangeError | None:
        """Returns the failure that stops the run, if there is one."""
        doubtful, failed = [], []
        for outcome in self.outcomes:
            if outcome.message and outcome.message.receipt is not None and not outcome.tombstones:
                outcome.status = Status.EXPORTED
                continue
            if outcome.message and _judge(outcome):
                doubtful.append(outcome)
            if outcome.status == Status.FAILED:
                failed.append(outcome)
        set_aside = self.moment.streak is not None and self.moment.streak.allows(self.outcomes)
        decided = [outcome for outcome in self.outcomes if outcome.status]
        gone = [o for o in decided if o.status != Status.FAILED] if failed and not set_aside else decided
        try:
            with transaction.atomic():
                self.portion.settle(gone)
                db.database().delete_registrations([outcome.waiting.ids for outcome in gone])
                for outcome in failed if set_aside else ():
                    self._set_aside(outcome)
                self.moment.hashes.settle(self.source.pk, self.outcomes)
                if self.book and not self.moment.doubts_remain:
                    self.book.forget_left([o for o in gone if o.status == Status.EXPORTED and o not in doubtful])
                if self.doubt:
                    db.database().write(bookkeeping.DROP_DOUBT, self.doubt.pk)
                if doubtful:
                    self._record_doubt(doubtful)
                self.ledger.settle(self._journal_rows(decided))
        except Superseded:
            # These messages may have landed after the successor's, which has forgotten them by now.
            if sent := self._unsent():
                with transaction.atomic():
                    self._record_doubt(sent)
                    register_keys(self.source.pk, [outcome.waiting.key for outcome in sent], forced=True)
            raise
        return self._stop(failed) if failed and not set_aside else None

    def _set_aside(self, outcome: Outcome) -> None:
        waiting = outcome.waiting
        attempts = waiting.attempts + 1
        due_at = next_attempt(self.bus, attempts)
        RetryRow.objects.create(
            source_id=self.source.pk, key=waiting.key, forced=waiting.forced, attempts=attempts, due_at=due_at
        )
        self.ledger.logger.error("Set aside %s %s: %s", self.source.model._meta.label, waiting.key, outcome.text)

    def _stop(self, failed: list[Outcome]) -> ExchangeError:
        first = failed[0]
        assert first.error
        cause = f"{self.source.model._meta.label} {first.waiting.key[:_JOURNAL_KEY]}: {summary(first.error)}"
        if self.bus.sets_aside:
            remedy = f"{self.bus.failure_streak} objects failed in a row, so the run stopped. Check the handler."
        else:
            remedy = "It stays registered. Correct the object or the handler, or let the bus set failures aside."
        failure = ExchangeError(f"{cause}\n{remedy}")
        failure.__cause__ = first.error
        return failure

    def _journal_rows(self, outcomes: list[Outcome]) -> list[tuple[Any, ...]]:
        model, rows = self.source.model._meta.label, list[tuple[Any, ...]]()
        for outcome in outcomes:
            key, status, sent = outcome.waiting.key, outcome.status, outcome.message
            if sent and status == Status.EXPORTED:
                receipt = sent.receipt
                rows.append(
                    (model, key, status, "", sent.topic, receipt.partition(), receipt.offset(), sent.message_id)
                )
            else:
                key = key[:_JOURNAL_KEY] if outcome.error else key
                rows.append((model, key, status, outcome.text, sent.topic if sent else "", None, None, None))
        return rows

    def _after_objects(self) -> None:
        if overrides(type(self.handler), "after_object"):
            for outcome in self.outcomes:
                if outcome.message and outcome.status == Status.EXPORTED:
                    call_hook(self.handler, "after_object", outcome.change, _metadata(outcome.message))


def _judge(outcome: Outcome) -> bool:
    """Set the status from the delivery reports. Returns whether a message of the object is in doubt."""
    records = outcome.records
    if all(record.receipt is not None for record in records):
        outcome.status = Status.EXPORTED
        return False
    if refused := next((record for record in records if record.refusal), None):
        size = len(refused.key or b"") + len(refused.value or b"")
        outcome.error = MessageError(f"Kafka refused the message of {size} bytes: {refused.refusal}")
        outcome.status, outcome.text = Status.FAILED, str(outcome.error)
    return any(record.in_doubt for record in records)


def _metadata(record: Record) -> Metadata:
    return Metadata(
        topic=record.topic,
        partition=record.receipt.partition(),
        offset=record.receipt.offset(),
        timestamp=dt.datetime.fromtimestamp(record.receipt.timestamp()[1] / 1000, dt.UTC),
        serialized_key_size=-1 if record.key is None else len(record.key),
        serialized_value_size=-1 if record.value is None else len(record.value),
    )
