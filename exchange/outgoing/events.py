"""Sends published events, last in a run. Events of one key stay in order, and none is merged or cancelled."""

import datetime as dt
import json
from collections import defaultdict
from typing import Any

from django.db.models import BigIntegerField, F, QuerySet
from django.db.models.functions import Coalesce, Length
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.outbox import Events
from exchange.db.snapshot import Snapshot
from exchange.errors import ExchangeError, MessageError, SchemaRefused
from exchange.formats.encoding import encode_headers
from exchange.models import Event
from exchange.outgoing import journal
from exchange.outgoing.batch import Entry, MessageStatus
from exchange.outgoing.ordered import produce_in_order
from exchange.outgoing.pipeline import Pipeline
from exchange.outgoing.publishing import written
from exchange.outgoing.retries import next_attempt
from exchange.outgoing.serializing import KEY, VALUE

_PAGE = 1000
_PAGE_BYTES = 16 * 2**20
_REFUSED = gettext_noop("Kafka refused the event %(id)s: %(cause)s")
_STAYS = gettext_noop(
    "The event stays queued, and holds back the later events of its key. Remove the cause, or delete the event."
)

OrderingKey = tuple[str, bytes | None]


def retry_events(events: QuerySet[Event]) -> int:
    return events.filter(attempts__gt=0).update(attempts=0, due_at=None)


class EventFeed:
    def __init__(self, pipeline: Pipeline, snapshot: Snapshot) -> None:
        self._pipeline = pipeline
        self._snapshot = snapshot
        self._bus = pipeline.bus
        #: Keys whose later events must wait, because an earlier event is set aside or has just failed.
        self._held: set[OrderingKey] = set()
        self._failures_in_a_row = 0
        #: The registry's refusals, by schemas and topic, so that it is asked only once in a run.
        self._refusals: dict[tuple[str, str], str] = {}

    def send(self, events: Events) -> bool:
        """Returns whether every event was sent. Closes the snapshot after reading the last page. Raises GaveWay."""
        log, waiting = self._pipeline.log, self._bus.events.order_by("pk")
        with self._snapshot.reading():
            # All pages use the same time. Otherwise an event that came due between two pages could be overtaken by
            # later events of its key.
            now = db.database().clock()
            self._held = set(map(_ordering_key, _set_aside(self._bus.pk, now)))
        log.log(gettext_noop("Events: started, %(count)s waiting") % {"count": events.total})
        done, after, last = 0, events.first_id - 1, events.last_id
        while after < last and (page := self._page(waiting.filter(pk__gt=after, pk__lte=last))):
            if (after := page[-1].pk) == last:
                self._snapshot.close()
            done += self._send_page([event for event in page if not event.due_at or event.due_at <= now])
            if after < last:
                self._pipeline.give_way()
        log.log(gettext_noop("Events: ended, %(count)s done") % {"count": done})
        return not self._held

    def _page(self, events: QuerySet[Event]) -> list[Event]:
        with self._snapshot.reading():
            last, size = 0, 0
            for last, length in events.values_list("pk", Length("value"))[:_PAGE]:  # noqa: B007
                size += length or 0
                if size > _PAGE_BYTES:
                    break
            return list(events.filter(pk__lte=last))

    def _send_page(self, events: list[Event]) -> int:
        self._pipeline.check_stop()
        entries = {event: self._entry(event) for event in events if self._is_free(event)}
        records = [entry for entry in entries.values() if not entry.refusal]
        try:
            with self._pipeline.traced(records):
                produce_in_order(self._pipeline, records, self._pipeline.write_ahead(records, ordered=True))
        finally:
            self._held.update(_ordering_key(event) for event, entry in entries.items() if entry.refusal)
            decided = {event: entry for event, entry in entries.items() if _judge(entry)}
            failure = self._commit(decided)
        if failure:
            raise failure
        return len(decided)

    def _is_free(self, event: Event) -> bool:
        return event.key is None or not self._held or _ordering_key(event) not in self._held

    def _entry(self, event: Event) -> Entry:
        message_id = str(event.message_id)
        headers: dict[str, Any] = {}
        if self._bus.cloud_events:
            headers = self._pipeline.cloud_events.headers(event.type, event.content_type) | {"ce_id": message_id}
        headers |= encode_headers(json.loads(event.headers))
        # The bus's topic may have gained its * since the event was published.
        topic = self._bus.topic.replace("*", event.topic_suffix or "event")
        entry = Entry(topic, None, None, headers, message_id, object_key=event.key_text)
        try:
            if self._refusals and (refusal := self._refusals.get((event.schemas, topic))):
                raise MessageError(refusal)
            entry.key, entry.value = (written(self._bus, event, topic, part) for part in (KEY, VALUE))
        except (MessageError, SchemaRefused) as error:
            # The schema is stored with the event, so no deploy can fix it. Fail only this key, and let others go on.
            if isinstance(error, SchemaRefused):
                self._refusals[event.schemas, topic] = str(error)
            entry.refusal = str(error)
            self._held.add(_ordering_key(event))
        return entry

    def _commit(self, decided: dict[Event, Entry]) -> ExchangeError | None:
        """Returns the failure that stops the run, if there is one."""
        bus, log, outbox = self._bus, self._pipeline.log, db.outbox()
        refused = [event for event, entry in decided.items() if entry.refusal]
        stops = bool(refused) and not bus.sets_aside
        by_type = defaultdict(list)
        for event, entry in decided.items():
            self._failures_in_a_row = self._failures_in_a_row + (not event.attempts) if entry.refusal else 0
            stops = stops or self._failures_in_a_row >= bus.failure_streak
            by_type[f"event:{event.type}"].append(entry)
        committed_ms = None
        if oldest := next(iter(decided), None):
            written_ms = int(oldest.created_at.timestamp() * 1000)
            committed_ms = self._pipeline.committed_ms(written_ms, is_retry=bool(oldest.attempts))
        statements = [
            row
            for name, some in by_type.items()
            for row in journal.record(bus.pk, log.record.pk, name, some, committed_ms)
        ]
        if sent := [event.pk for event, entry in decided.items() if not entry.refusal]:
            statements.append(outbox.drop(Event._meta.db_table, sent))
        if not stops:
            statements += [
                outbox.postpone_event(e.pk, e.attempts + 1, next_attempt(bus, e.attempts + 1)) for e in refused
            ]
        log.select(len(decided))
        log.commit(self._pipeline.lease, statements, list(decided.values()))
        if not stops:
            return None
        return ExchangeError(
            _REFUSED % {"id": refused[0].message_id, "cause": decided[refused[0]].refusal} + f"\n{_STAYS}"
        )


def _set_aside(bus_id: int, now: dt.datetime) -> QuerySet[Event]:
    # This odd spelling of `bus=bus_id` leaves the planner only the small index of set-aside events. With a plain
    # equality it may read all events of the bus.
    events = Event.objects.alias(difference=Coalesce(F("bus") - bus_id, 1, output_field=BigIntegerField()))
    return events.filter(difference=0, due_at__gt=now).order_by().only("topic_suffix", "key")


def _judge(entry: Entry) -> bool:
    """Set the entry's status from its delivery report. Returns whether Kafka has answered."""
    if entry.partition is not None:
        entry.status = MessageStatus.EXPORTED
    elif entry.refusal:
        entry.end(MessageStatus.FAILED, gettext_noop("Kafka refused the message: %(cause)s") % {"cause": entry.refusal})
    return bool(entry.status)


def _ordering_key(event: Event) -> OrderingKey:
    return event.topic_suffix, _bytes(event.key)


def _bytes(data: bytes | memoryview | None) -> bytes | None:
    return None if data is None else bytes(data)
