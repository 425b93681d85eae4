"""What a subscription's topics hold: each key's last message, and the row that it names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar
from uuid import UUID

from django.db.models import Max
from django.utils.translation import gettext_noop
from more_itertools import constrained_batches

from exchange.db.replica_scratch import Last, ReplicaScratch
from exchange.db.scratch import ObjectName
from exchange.errors import ExchangeError, MessageError
from exchange.handlers import Decline, Message, PermanentError
from exchange.incoming import inbox
from exchange.incoming.decoding import Decoder, Stored
from exchange.incoming.register import Item
from exchange.incoming.replica.change import RowChange
from exchange.incoming.replica.envelopes import Truncated
from exchange.kafka.consumer import Offsets, Partition
from exchange.kafka.reader import ReadRecord, TopicReader
from exchange.models import IncomingMessage, Subscription
from exchange.outgoing.reading import MAX_BYTES
from exchange.verify.replica.outcomes import outcomes
from exchange.verify.replica.tables import Tables

T = TypeVar("T")

_BATCH = 1000


class Reading(NamedTuple):
    """A message as the handler would take it."""

    message: Last
    name: ObjectName
    #: None if the handler could not read it.
    change: RowChange | None = None


def batches(items: Iterable[T], value: Callable[[T], bytes | None]) -> Iterator[tuple[T, ...]]:
    """Split the items into batches that fit in memory even when their values are parsed."""
    return constrained_batches(items, MAX_BYTES // 4, _BATCH, lambda item: len(value(item) or b""), strict=False)


class ReplicaContents:
    def __init__(self, subscription: Subscription, tables: Tables, scratch: ReplicaScratch) -> None:
        assert subscription.cluster
        self.subscription = subscription
        self.tables = tables
        self.scratch = scratch
        self.messages_read = 0
        self.topics: set[str] = set()
        #: The offset after each partition's last message, as of the first reading.
        self.first_ends: Offsets = {}
        #: The topics that may have lost a key's last message.
        self.incomplete: set[str] = set()
        #: The topics with a message whose row is unknown.
        self.unclear: set[str] = set()
        #: By topic, the last TRUNCATE event from Debezium.
        self._truncations: dict[str, Truncated] = {}
        self._named_up_to = 0
        self._decoder = Decoder(subscription)
        self._reader = TopicReader(subscription.cluster, subscription.topic, subscription.timeout)

    def close(self) -> None:
        self._reader.close()

    def catch_up(self, progress: Callable[[int], None] = lambda _: None) -> None:
        """Read what has arrived since the last call. Raises KafkaUnavailable."""
        is_first = not self.topics
        last_stored = IncomingMessage.objects.aggregate(last=Max("pk", default=0))["last"]
        for topic in self._topics():
            self._reader.topic = topic
            ends: dict[int, int] = {}
            for records in batches(self._reader.read(), lambda record: record.value):
                self._keep(records)
                ends |= {record.partition: record.offset + 1 for record in records}
                self.messages_read += len(records)
                progress(self.messages_read)
            marks = self._reader.watermarks
            if is_first:
                self.first_ends |= {Partition(topic, number): ends.get(number, marks[number].low) for number in marks}
            # An empty topic says nothing about any row: it may be new, or made again.
            is_suspect = topic not in self.topics and (not ends or self._was_longer(topic, last_stored))
            if is_suspect or any(one.low for one in marks.values()):
                self.incomplete.add(topic)
            self.topics.add(topic)

    def was_there(self, topic: str, partition: int | None, offset: int | None) -> bool:
        """Whether this position was written before the verification began. A repair's tombstone has none."""
        return offset is None or offset < self.first_ends.get(Partition(topic, partition or 0), 0)

    def name_rows(self) -> Iterator[list[Reading]]:
        """Record which row each newly read message is about, and yield those messages in batches."""
        for messages in batches(self.scratch.kept_after(self._named_up_to), lambda message: message.value):
            readings = list(filter(None, map(self._read_kept, messages)))
            self.scratch.name((one.name, one.message) for one in readings)
            self.unclear |= {one.message.topic for one in readings if not one.name.source}
            self._named_up_to = messages[-1].id
            yield readings

    def refresh(self) -> None:
        self.catch_up()
        for _readings in self.name_rows():
            pass

    def read(self, message: Last) -> Reading:
        """Raises Decline for a message that is about no row."""
        with suppress(MessageError, PermanentError):
            change = self._change(message)
            return Reading(message, self.tables.name(change), change)
        with suppress(MessageError, PermanentError):  # Its key may still tell which row it is about.
            return Reading(message, self.tables.name(self._change(message._replace(value=None))))
        return Reading(message, ObjectName(0, ascii(message.destination)))

    def _read_kept(self, message: Last) -> Reading | None:
        """A row that was sent before its table was truncated counts as deleted."""
        try:
            reading = self.read(message)
        except Decline:
            return None
        truncation = self._truncations.get(message.topic)
        if truncation and reading.change and truncation.follows(reading.change.source):
            return self.read(self.scratch.make_tombstone(message))
        return reading

    def _note_truncation(self, message: Last) -> bool:
        with suppress(MessageError, PermanentError, Decline):
            try:
                self._change(message)
            except Truncated as truncation:
                known = self._truncations.get(message.topic)
                if not (known and known.follows(truncation.source)):
                    self._truncations[message.topic] = truncation
                return True
        return False

    def _change(self, message: Last) -> RowChange:
        return self.tables.replica.mapping.read(self._decoder.message(_stored(message)))

    def _was_longer(self, topic: str, last_stored: int) -> bool:
        """Whether the inbox has a message from beyond the topic's end."""
        received, marks = self.subscription.messages.filter(topic=topic, pk__lte=last_stored), self._reader.watermarks
        return received.filter(partition__gte=len(marks)).exists() or any(
            received.filter(partition=number, offset__gte=one.high).exists() for number, one in marks.items()
        )

    def _topics(self) -> list[str]:
        pattern = self._reader.topic = self.subscription.topic
        if not pattern.endswith("*"):
            return [pattern]
        if not (topics := sorted(topic for topic in self._reader.topics() if topic.startswith(pattern[:-1]))):
            raise ExchangeError(
                gettext_noop('The cluster has no topic "%(topic)s" to compare with. Check the name.')
                % {"topic": pattern}
            )
        return topics

    def _keep(self, records: Sequence[ReadRecord]) -> None:
        messages = [_message(record) for record in records]
        for record, message, outcome in zip(records, messages, outcomes(self.subscription, messages), strict=True):
            if outcome.is_successor:
                self.incomplete.add(record.topic)
            if record.key is None and self._note_truncation(message):
                continue
            source, given_id = record.headers.get("ce_source"), record.headers.get("ce_id")
            # Skip duplicates, as the inbox does. A different value under the same `ce_id` is not a duplicate.
            content = b"%b %x" % (given_id or b"", inbox.fingerprint(record.key, record.value, 0))
            if not (source and given_id) or self.scratch.is_first(inbox.digest(source, content)):
                applied, is_dead = outcome.applied(message), outcome.status == IncomingMessage.Status.DEAD
                if not (item := _item(applied)).clears_old_partition:
                    self.scratch.keep(applied._replace(subject=item.subject, sequence=item.sequence, is_dead=is_dead))


def _message(record: ReadRecord) -> Last:
    position = record.partition, record.offset, record.timestamp
    fingerprint = inbox.fingerprint(record.key, record.value, record.timestamp)
    headers = inbox.pack_headers(record.headers.items())
    return Last(0, record.topic, record.key, *position, fingerprint, headers=headers, value=record.value)


def _item(message: Last) -> Item:
    """The message as an Item, with the subject and the sequence that the inbox would give it."""
    lane = inbox.lane(message.topic, message.key)
    headers = inbox.unpack_headers(message.headers)
    envelope = Message("", None, None, headers, message.topic, None, None, None, 1)
    return Item(_stored(message, UUID(lane) if lane else None), envelope)


def _stored(message: Last, lane: UUID | None = None) -> Stored:
    is_uncorrected = message.fingerprint == inbox.fingerprint(message.key, message.value, message.timestamp)
    return Stored(
        pk=0,
        message_id="",
        topic=message.topic,
        partition=message.partition,
        offset=message.offset,
        timestamp=None,
        key="",
        raw_key=message.key,
        raw_value=message.value,
        corrected_value=None,
        raw_headers=message.headers,
        lane=lane,
        forced=False,
        attempts=0,
        corrected_key=None,
        requeued=False,
        fingerprint=message.fingerprint if is_uncorrected else None,
    )
