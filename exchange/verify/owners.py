"""From a key in Kafka back to the objects that it was sent for."""

from collections.abc import Iterator

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import IntegerField
from more_itertools import chunked

from exchange.capture.registering import keys_of
from exchange.db.scratch import Destination, ObjectName
from exchange.errors import ExchangeError, RegistryUnavailable, storable
from exchange.mapping.keys import Key, Values
from exchange.models import Bus, OutgoingMessage, SentKey, Source
from exchange.outgoing import sent_keys
from exchange.verify.cases import (
    FOREIGN,
    NEIGHBOUR_BROKEN,
    NEIGHBOUR_UNTRACED,
    PERHAPS_ALIVE,
    PERHAPS_NEIGHBOUR,
    UNREADABLE,
    UNSIGNED,
    Case,
)
from exchange.verify.contents import OBJECTS, OTHERS
from exchange.verify.neighbours import default_topic, writes_to
from exchange.verify.object_keys import ObjectKeys

# A journal row is written after its message, give or take this many seconds between clocks. A message that is newer
# than the row for its offset belongs to a recreated topic.
_CLOCK_SKEW = 1
_CHUNK = 1000


def stand_in_key(bus: Bus, destination: Destination) -> str:
    """The key of the made-up object through which a run sends a tombstone to this destination."""
    return f"orphan:{sent_keys.destination(bus.pk, *destination)}"


class Owners:
    def __init__(self, bus: Bus, sources: list[Source], neighbours: list[Bus]) -> None:
        self.bus = bus
        self.sources = sources
        #: Set once the handler has failed for an object or left out a source, whose keys are therefore unknown.
        self.some_unknown = False
        self._neighbours = neighbours
        self._by_topic = {default_topic(bus, source): source.pk for source in sources}
        self._by_type = {source.model.lower().encode(): source.pk for source in sources}

    def trace(self, cases: list[Case]) -> None:
        """Add the owners to each case's names, or else a stand-in, or say why the key is not known to be ours."""
        cases = [case for case in cases if case.destination.topic and case.held.messages]
        unclaimed = [case for case in cases if not case.names]
        for case in cases:
            if any(seen.author == OTHERS for seen in case.held.values):
                case.stray = FOREIGN
        if self.bus.has_own_keys():
            self._trace_sent_keys(cases)
        else:
            keys = {source.pk: ObjectKeys(self.bus, source) for source in self.sources}
            for case in unclaimed:
                self._trace_key(case, keys[self._by_topic[case.destination.topic]])
        self._require_proof(cases)
        for case in unclaimed:
            if case.stray and (case.stand_in or not self.bus.has_own_keys()):
                # The key may be another producer's, so the handler must not be called with it.
                case.names, case.stand_in = [], None
        self._protect([case for case in cases if case.stray])

    def _trace_key(self, case: Case, keys: ObjectKeys) -> None:
        if (text := keys.text(case.destination.key)) is None:
            case.stray = case.stray or UNREADABLE
        else:
            case.names.append(ObjectName(self._by_topic[case.destination.topic], text))

    def _trace_sent_keys(self, cases: list[Case]) -> None:
        by_destination = {sent_keys.destination(self.bus.pk, *case.destination): case for case in cases}
        traced = set()
        # A change log remembers no sent keys. Any from the time when the bus sent state are out of date.
        remembered = SentKey.objects.filter(destination__in=() if self.bus.sends_changes else by_destination)
        for destination, source_id, key in remembered.values_list("destination", "source", "key"):
            case = by_destination[destination]
            if key != stand_in_key(self.bus, case.destination):
                case.names.append(ObjectName(source_id, key))
                traced.add(case)
        for case in cases:
            if case not in traced and (values := case.held.values):
                source_id = self._by_type.get(values[0].type or b"", self.sources[0].pk)
                case.stand_in = ObjectName(source_id, stand_in_key(self.bus, case.destination))
                case.names.append(case.stand_in)
                case.reservation = PERHAPS_ALIVE if self.some_unknown else ""

    def _require_proof(self, cases: list[Case]) -> None:
        """A message without headers is the bus's for certain only while the journal has its offset."""
        positions = {
            (seen.topic, seen.partition, seen.offset): (case, seen)
            for case in cases
            for seen in case.held.values
            if seen.author == OBJECTS and not seen.signed
        }
        if not positions:
            return
        keys = {name.key for case, _ in positions.values() for name in case.names}
        keys |= {storable(seen.key.decode(errors="backslashreplace")) for _, seen in positions.values()}
        rows = OutgoingMessage.objects.filter(bus=self.bus, status=OutgoingMessage.Status.EXPORTED, key__in=keys)
        columns = rows.values_list("topic", "partition", "offset", "created_at", "model").order_by("pk")
        written = {row[:3]: row[3:] for row in columns.iterator() if row[:3] in positions}
        for position, (case, seen) in positions.items():
            if position not in written or seen.timestamp / 1000 > written[position][0].timestamp() + _CLOCK_SKEW:
                case.stray = UNSIGNED
            elif written[position][1].startswith("event:"):
                case.is_in_use = True

    def _protect(self, strays: list[Case]) -> None:
        """Keep tombstones away from stray keys that an object of this or another bus uses, whoever wrote the value."""
        if strays and not self.bus.has_own_keys():  # Otherwise the sent keys have named its objects.
            for case in _with_objects(self.bus, strays):
                case.is_in_use = True
        for bus in self._neighbours if strays else ():
            cases = [case for case in strays if writes_to(bus, case.destination.topic)]
            for case in cases:
                if not (bus.cloud_events or all(seen.signed for seen in case.held.values)):
                    case.reservation = PERHAPS_NEIGHBOUR
                if bus.sends_changes and bus.has_own_keys():
                    case.reservation = NEIGHBOUR_UNTRACED
            try:
                for case in _with_objects(bus, cases):
                    case.is_in_use = True
            except RegistryUnavailable:
                raise
            except (ExchangeError, ValidationError):
                for case in cases:
                    case.reservation = NEIGHBOUR_BROKEN


def _with_objects(bus: Bus, cases: list[Case]) -> Iterator[Case]:
    """The cases whose key belongs to an existing object of this bus."""
    if bus.has_own_keys():
        by_destination = {sent_keys.destination(bus.pk, *case.destination): case for case in cases}
        held = SentKey.objects.filter(destination__in=by_destination, held=True)
        yield from (by_destination[destination] for destination in held.values_list("destination", flat=True))
        return
    for source in bus.sources.all():
        topic, document, keys = default_topic(bus, source), source.document(), ObjectKeys(bus, source)
        by_text = {keys.text(case.destination.key): case for case in cases if case.destination.topic == topic}
        parsed = (document.key.parse(text) for text in by_text if text is not None)
        for some in chunked((values for values in parsed if values and _fits(document.key, values)), _CHUNK):
            for condition in document.key.filters(some):
                found = keys_of(document.key, document.matching().filter(condition))
                yield from (by_text[text] for text in found if text in by_text)


def _fits(key: Key, values: Values) -> bool:
    """SQLite refuses a query with a number that no column can hold."""
    low, high = connection.ops.integer_field_range("BigIntegerField")
    numbers = (value for field, value in zip(key.types, values, strict=True) if isinstance(field, IntegerField))
    return all(low <= number <= high for number in numbers if isinstance(number, int))
