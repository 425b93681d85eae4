"""What a bus's topics hold: each key's last messages, and who wrote them."""

from collections.abc import Callable
from typing import NamedTuple

from more_itertools import chunked

from exchange.db.scratch import Destination, Scratch, Seen
from exchange.handlers import overrides
from exchange.kafka.producer import partition_of
from exchange.kafka.reader import ReadRecord, TopicReader
from exchange.kafka.topics import cleanup_policies
from exchange.models import Bus, Source
from exchange.outgoing.headers import ce_source
from exchange.verify.chains import Chains
from exchange.verify.neighbours import default_topic, neighbours_of
from exchange.verify.rows import RowDigests

#: The authors of messages: this bus's objects, its events, another of our buses on the topic, a bus of another
#: installation, and anybody else.
OBJECTS, EVENTS, NEIGHBOUR, ELSEWHERE, OTHERS = range(5)

_CHUNK = 1000


class KeyContents(NamedTuple):
    """What one key of one topic holds."""

    #: Each author's last message in each partition, the oldest first.
    messages: list[Seen]
    #: The partition that the bus writes this key to now.
    home: int

    @property
    def ends(self) -> list[Seen]:
        """Each partition's last message, which is the one that compaction keeps."""
        return list({seen.partition: seen for seen in self.messages}.values())

    @property
    def last(self) -> Seen | None:
        """The key's latest message. Across partitions, only the timestamps give an order."""
        return max(self.ends, key=lambda seen: (seen.timestamp, seen.partition == self.home), default=None)

    @property
    def digest(self) -> bytes | None:
        return last.digest if (last := self.last) else None

    @property
    def values(self) -> list[Seen]:
        """The partitions' last messages that hold a value, apart from events and other buses' messages."""
        return [seen for seen in self.ends if seen.digest and seen.author in (OBJECTS, OTHERS)]

    @property
    def misplaced(self) -> list[Seen]:
        """Values in a partition other than the key's present one, where no later message will replace them.

        A key that exists only in its old partition is not misplaced: consumers still read the right value.
        """
        if len(self.messages) < 2 or len(self.ends) < 2:
            return []
        return [seen for seen in self.values if seen.partition != self.home]

    @property
    def astray(self) -> list[Seen]:
        """The misplaced values, and the tombstones that another producer has put into other partitions."""
        erased = (seen for seen in self.ends if not seen.digest and seen.author == OTHERS)
        return [*self.misplaced, *(seen for seen in erased if seen.partition != self.home)]

    @property
    def has_own_value(self) -> bool:
        own = [seen for seen in self.messages if seen.author == OBJECTS]
        return bool(KeyContents(own, self.home).digest)


class BusContents:
    def __init__(self, bus: Bus, sources: list[Source], scratch: Scratch) -> None:
        self.bus = bus
        self.scratch = scratch
        self.messages_read = 0
        self.rows = RowDigests(bus, sources)
        #: None if the handler builds the keys: it may give one key to several objects, whose changes form no chain.
        self.chains = Chains(self.rows, scratch) if bus.sends_changes and not bus.has_own_keys() else None
        self.neighbours = neighbours_of(bus)
        self._ce_source = ce_source(bus).encode()
        self._installation = self._ce_source.rpartition(b"/")[0]
        self._neighbours = {ce_source(other).encode() for other in self.neighbours}
        self._types = {source.model.lower().encode() for source in sources}
        self._default_topics = {default_topic(bus, source) for source in sources}
        self._partitions: dict[str, int] = {}
        #: For each topic whose oldest messages are gone, its cleanup.policy, if Kafka tells it.
        self._shortened: dict[str, str | None] = {}
        # A bus uses no transactions, and somebody else's open one must not hide its messages.
        self._reader = TopicReader(bus.cluster, bus.topic, bus.timeout, committed=False)

    def close(self) -> None:
        self._reader.close()

    def catch_up(self, progress: Callable[[int], None] = lambda _: None) -> None:
        """Read what has arrived since the last call. Raises KafkaUnavailable."""
        for topic in self._topics():
            self._reader.topic = topic
            for records in chunked(self._reader.read(), _CHUNK):
                messages = [(record, self._seen(record, record.key)) for record in records if record.key is not None]
                self.scratch.remember(seen for _record, seen in messages)
                if self.chains:
                    self.chains.note_offsets(records)
                    self.chains.add([(record, seen) for record, seen in messages if seen.author == OBJECTS])
                self.messages_read += len(records)
                progress(self.messages_read)
            self._partitions[topic] = len(self._reader.watermarks)
            if topic not in self._shortened and any(marks.low for marks in self._reader.watermarks.values()):
                self._shortened[topic] = cleanup_policies(self.bus.cluster, [topic]).get(topic)

    def at(self, destination: Destination) -> KeyContents:
        return KeyContents(
            self.scratch.last(destination), partition_of(destination.key, self._partitions.get(destination.topic) or 1)
        )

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

    def _seen(self, record: ReadRecord, key: bytes) -> Seen:
        headers, position = record.headers, (record.partition, record.offset, record.timestamp)
        value = self.rows.digest(record.topic, record.value, headers)
        signed = headers.get("ce_source") is not None
        return Seen(record.topic, key, self._author(headers), *position, value, headers.get("ce_type"), signed)

    def _author(self, headers: dict[str, bytes | None]) -> int:
        source, is_object = headers.get("ce_source"), "ce_sequence" in headers
        if source is None:
            return OTHERS if self.bus.cloud_events else OBJECTS
        if source == self._ce_source:
            return OBJECTS if is_object else EVENTS
        if source in self._neighbours:
            return NEIGHBOUR
        if source.startswith(self._installation):
            # The author was a bus of this installation that is deleted or has left the topic. This bus takes over the
            # messages about its own models.
            return OBJECTS if is_object and headers.get("ce_type") in self._types else OTHERS
        return ELSEWHERE if source.startswith(b"/kafkabus/") else OTHERS
