"""Sends a run's events: last, one key's in order, never merged and never cancelled."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Length, Now

from exchange import db
from exchange.errors import ExchangeError
from exchange.formats.encoding import encode_headers
from exchange.kafka.producer import Record
from exchange.models import Event, OutgoingMessage
from exchange.outgoing import doubts
from exchange.outgoing.headers import cloud_event_headers
from exchange.outgoing.streak import next_attempt

if TYPE_CHECKING:
    from exchange.outgoing.moment import Moment

Status = OutgoingMessage.Status

_PAGE = 1000
_PAGE_BYTES = 16 * 2**20


def due_events() -> QuerySet[Event]:
    """All but those set aside, and the others of their keys."""
    ahead = Event.objects.filter(
        bus=OuterRef("bus"),
        topic_suffix=OuterRef("topic_suffix"),
        key=OuterRef("key"),
        due_at__gt=Now(),
    )
    return Event.objects.filter(Q(due_at=None) | Q(due_at__lte=Now()), ~Exists(ahead))


def retry_events(events: QuerySet[Event]) -> int:
    return events.filter(attempts__gt=0).update(attempts=0, due_at=None)


class EventExport:
    def __init__(self, moment: Moment) -> None:
        self.moment = moment
        self.bus = moment.bus
        self.ledger = moment.ledger
        #: Keys with an event that is set aside, or has just failed.
        self._held: set[tuple[str, bytes | None]] = set()
        self._failures_in_a_row = 0

    def send(self) -> None:
        # One time for all pages: an event that came due between two would let its successors pass it.
        now = db.database().clock()
        with db.database().snapshot(self.moment.snapshot):
            waiting = self.bus.events.order_by("pk")
            self._held = {_lane(event) for event in waiting.filter(due_at__gt=now).only("topic_suffix", "key")}
            count, last = waiting.count(), waiting.values_list("pk", flat=True).last() or 0
        self.ledger.log(f"Events: started, {count} waiting")
        sent = after = 0
        while page := self._page(waiting.filter(pk__gt=after, pk__lte=last)):
            after = page[-1].pk
            sent += self._send_page([event for event in page if not event.due_at or event.due_at <= now])
        self.ledger.log(f"Events: ended, {sent} done")

    def _page(self, events: QuerySet[Event]) -> list[Event]:
        with db.database().snapshot(self.moment.snapshot):
            last, size = 0, 0
            for last, length in events.values_list("pk", Length("value"))[:_PAGE]:  # noqa: B007
                size += length or 0
                if size > _PAGE_BYTES:
                    break
            return list(events.filter(pk__lte=last))

    def _send_page(self, events: list[Event]) -> int:
        """A key has one event in flight at a time: Kafka may refuse one and take the next."""
        waves, seen = defaultdict(list), Counter[tuple[str, bytes | None]]()
        for event in events:
            waves[0 if event.key is None else seen[_lane(event)]].append(event)
            seen[_lane(event)] += 1
        sent: dict[Event, Record] = {}
        self.ledger.check()
        try:
            for wave in waves.values():
                records = {e: self._record(e) for e in wave if e.key is None or _lane(e) not in self._held}
                sent |= records
                self._deliver(list(records.values()))
                refused = [event for event, record in records.items() if record.refusal]
                self._held.update(map(_lane, refused))
                if refused and not self.bus.sets_aside:
                    break
        finally:
            failure = self._settle(sent)
        if failure:
            raise failure
        return len(sent)

    def _deliver(self, records: list[Record]) -> None:
        if records:
            producer = self.moment.producer()
            for topic in {record.topic for record in records}:
                producer.require_topic(topic)
            deadline = doubts.hand_over_deadline(self.bus)
            producer.wait(producer.send(records, deadline), deadline)

    def _record(self, event: Event) -> Record:
        headers: dict[str, Any] = {}
        if self.bus.cloud_events:
            headers = cloud_event_headers(self.moment.ce_source, event.type, event.content_type)
            headers["ce_id"] = str(event.message_id)
        # The bus's topic may have gained its * since the event was published.
        topic = self.bus.topic.replace("*", event.topic_suffix or "event")
        return Record(
            topic, _bytes(event.key), _bytes(event.value), headers | encode_headers(json.loads(event.headers))
        )

    def _settle(self, sent: dict[Event, Record]) -> ExchangeError | None:
        decided = {event: record for event, record in sent.items() if record.refusal or record.receipt is not None}
        refused = [event for event, record in decided.items() if record.refusal]
        stop = bool(refused) and not self.bus.sets_aside
        for event, record in decided.items():
            self._failures_in_a_row = self._failures_in_a_row + (not event.attempts) if record.refusal else 0
            stop = stop or self._failures_in_a_row >= self.bus.failure_streak
        with transaction.atomic():
            Event.objects.filter(pk__in=[event.pk for event, record in decided.items() if not record.refusal]).delete()
            for event in () if stop else refused:
                attempts = event.attempts + 1
                Event.objects.filter(pk=event.pk).update(attempts=attempts, due_at=next_attempt(self.bus, attempts))
            self.ledger.select(len(decided))
            self.ledger.settle([_journal_row(event, record) for event, record in decided.items()])
        if not stop:
            return None
        return ExchangeError(
            f"Kafka refused the event {refused[0].message_id}: {sent[refused[0]].refusal}\n"
            "It stays, and holds back the later events of its key. Raise the topic's limit, or delete the event."
        )


def _lane(event: Event) -> tuple[str, bytes | None]:
    return event.topic_suffix, _bytes(event.key)


def _bytes(data: bytes | memoryview | None) -> bytes | None:
    return None if data is None else bytes(data)


def _journal_row(event: Event, record: Record) -> tuple[Any, ...]:
    head, message_id = (f"event:{event.type}", event.key_text), str(event.message_id)
    if record.refusal:
        text = f"Kafka refused the message: {record.refusal}"
        return (*head, Status.FAILED.value, text, record.topic, None, None, message_id)
    position = (record.receipt.partition(), record.receipt.offset())
    return (*head, Status.EXPORTED.value, "", record.topic, *position, message_id)
