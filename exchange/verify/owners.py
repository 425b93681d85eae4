"""From a key in Kafka back to the objects that it was sent for."""

from exchange import serdes
from exchange.db.scratch import Name, Place
from exchange.models import Bus, OutgoingMessage, SentKey, Source
from exchange.outgoing import sent_keys
from exchange.verify.cases import PERHAPS_ALIVE, UNREADABLE, UNSIGNED, Case
from exchange.verify.contents import default_topic

# A journal row is written after its message, as far as the clocks agree. A later message at the same
# offset is in a topic that was made anew.
_CLOCK_SKEW = 1
_TYPED_KEYS = ("integer", "long", "uuid")


def stand_in_key(bus: Bus, place: Place) -> str:
    return f"orphan:{sent_keys.destination(bus.pk, *place)}"


class Owners:
    def __init__(self, bus: Bus, sources: list[Source]) -> None:
        self.bus = bus
        self.sources = sources
        #: Set once the handler has failed for an object, whose key is therefore unknown.
        self.some_unknown = False
        self._key_serde = serdes.registry.get(bus.key_serde)()
        self._by_topic = {default_topic(bus, source): source.pk for source in sources}
        self._by_type = {source.model.lower().encode(): source.pk for source in sources}

    def trace(self, cases: list[Case]) -> None:
        """Add the owners to each case's names, or else a stand-in or a reservation."""
        cases = [case for case in cases if case.place.topic]
        unclaimed = [case for case in cases if not case.names]
        if self.bus.has_own_keys():
            self._trace_sent_keys(cases)
        else:
            for case in unclaimed:
                self._trace_key(case)
        self._require_proof([case for case in cases if case.held.own and not case.held.own.signed])
        for case in unclaimed:
            if case.reservation == UNSIGNED:
                case.names.clear()  # It may be anybody's key, which neither a query nor the handler expects.

    def _trace_key(self, case: Case) -> None:
        try:
            value = self._key_serde.deserialize(case.place.key)
            written = self._key_serde.serialize(value if self.bus.key_serde in _TYPED_KEYS else str(value))
            readable = written == case.place.key and "\0" not in str(value)
        except (ValueError, TypeError, NotImplementedError):
            readable = False
        if readable:
            case.names.append(Name(self._by_topic[case.place.topic], str(value)))
        else:
            case.reservation = UNREADABLE

    def _trace_sent_keys(self, cases: list[Case]) -> None:
        by_place = {sent_keys.destination(self.bus.pk, *case.place): case for case in cases}
        traced = set()
        for place, source_id, key in SentKey.objects.filter(destination__in=by_place).values_list(
            "destination", "source", "key"
        ):
            case = by_place[place]
            if key != stand_in_key(self.bus, case.place):
                case.names.append(Name(source_id, key))
                traced.add(case)
        for case in cases:
            if case not in traced and case.held.own and case.held.digest:
                source_id = self._by_type.get(case.held.own.type or b"", self.sources[0].pk)
                case.stand_in = Name(source_id, stand_in_key(self.bus, case.place))
                case.names.append(case.stand_in)
                case.reservation = PERHAPS_ALIVE if self.some_unknown else ""

    def _require_proof(self, cases: list[Case]) -> None:
        """A message without headers is the bus's for certain only while the journal has its offset."""
        positions = {(own.topic, own.partition, own.offset): (case, own) for case in cases if (own := case.held.own)}
        rows = OutgoingMessage.objects.filter(
            bus=self.bus,
            status=OutgoingMessage.Status.EXPORTED,
            key__in={name.key for case in cases for name in case.names},
        )
        columns = rows.values_list("topic", "partition", "offset", "created_at")
        written = {row[:3]: row[3].timestamp() for row in columns.order_by("pk").iterator() if row[:3] in positions}
        for position, (case, own) in positions.items():
            if own.timestamp / 1000 > written.get(position, 0) + _CLOCK_SKEW:
                case.reservation = UNSIGNED
