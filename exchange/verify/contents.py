"""What a bus's topics hold: each key's last message, and who wrote it."""

from collections.abc import Callable
from typing import NamedTuple

from exchange.chunks import chunks
from exchange.db.scratch import Place, Scratch, Seen
from exchange.handlers import overrides
from exchange.kafka.reader import Record, TopicReader
from exchange.kafka.topics import cleanup_policies
from exchange.models import Bus, Source
from exchange.outgoing.headers import ce_source
from exchange.topics import with_suffix
from exchange.verify.digests import digest

#: The authors of messages: this bus's objects, this bus's events, and anybody else.
OBJECTS, EVENTS, OTHERS = range(3)

_CHUNK = 1000


class Held(NamedTuple):
    """What a place holds."""

    #: The bus's last object message.
    own: Seen | None
    #: What the other authors have written after it.
    later: list[Seen]

    @property
    def digest(self) -> bytes | None:
        return self.own.digest if self.own else None


def default_topic(bus: Bus, source: Source) -> str:
    return with_suffix(bus.topic, source.document().model.__name__.lower()) if bus.has_suffix else bus.topic


class Contents:
    def __init__(self, bus: Bus, sources: list[Source], scratch: Scratch) -> None:
        self.bus = bus
        self.scratch = scratch
        self.messages_read = 0
        self._ce_source = ce_source(bus).encode()
        self._default_topics = {default_topic(bus, source) for source in sources}
        #: For each topic that has lost its start, the clean-up policy if Kafka tells it.
        self._shortened: dict[str, str | None] = {}
        # A bus uses no transactions, and somebody else's open one must not hide its messages.
        self._reader = TopicReader(bus.cluster, bus.topic, bus.timeout, committed=False)

    def close(self) -> None:
        self._reader.close()

    def catch_up(self, progress: Callable[[int], None] = lambda _: None) -> None:
        """Read what has arrived since the last call. Raises KafkaUnavailable."""
        for topic in self._topics():
            self._reader.topic = topic
            for records in chunks(self._reader.read(), _CHUNK):
                self.scratch.remember(self._seen(record, record.key) for record in records if record.key is not None)
                self.messages_read += len(records)
                progress(self.messages_read)
            if topic not in self._shortened and any(marks.low for marks in self._reader.watermarks.values()):
                self._shortened[topic] = cleanup_policies(self.bus.cluster, [topic]).get(topic)

    def at(self, place: Place) -> Held:
        last = self.scratch.last(place)
        own = next((seen for seen in last if seen.author == OBJECTS), None)
        return Held(own, [seen for seen in last if own and seen is not own and seen.follows(own)])

    def has_expired(self, topic: str) -> bool:
        """Whether the topic's retention may have dropped a key's last message."""
        return topic in self._shortened and self._shortened[topic] != "compact"

    def _topics(self) -> list[str]:
        if not self.bus.has_suffix:
            return [self.bus.topic]
        self._reader.topic = self.bus.topic
        existing = self._reader.topics()
        if overrides(self.bus.handler_class(), "topic_suffix"):
            prefix = self.bus.topic.removesuffix("*")
            return sorted(topic for topic in existing if topic.startswith(prefix) and topic != prefix)
        return sorted(existing & self._default_topics)

    def _seen(self, record: Record, key: bytes) -> Seen:
        source = record.headers.get("ce_source")
        if source == self._ce_source:
            author = OBJECTS if "ce_sequence" in record.headers else EVENTS
        else:
            author = OBJECTS if source is None and not self.bus.cloud_events else OTHERS
        value = digest(self.bus.value_serde if author == OBJECTS else "binary", record.value, record.headers)
        position = (record.partition, record.offset, record.timestamp)
        return Seen(record.topic, key, author, *position, value, record.headers.get("ce_type"), source is not None)
