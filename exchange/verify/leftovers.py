"""Writes tombstones over values that no run can reach: those in a key's old partition, and those without an object."""

from collections import defaultdict
from copy import copy
from time import monotonic

from django.utils.translation import gettext_noop

from exchange import db
from exchange.capture.registering import register_keys
from exchange.db.scratch import Seen
from exchange.errors import ExchangeError
from exchange.flows.holds import require_free
from exchange.kafka.producer import Record
from exchange.leases.lease import Lease
from exchange.models import Bus, Source
from exchange.outgoing.headers import CloudEvents, ce_source
from exchange.outgoing.hooks import source_view
from exchange.outgoing.producers import ProducerCache
from exchange.verify.cases import Verdict
from exchange.verify.contents import OBJECTS


class Leftovers:
    def __init__(self, bus: Bus, sources: list[Source]) -> None:
        self.removed = 0
        self._bus = bus
        self._sources = {source.pk: source_view(source) for source in sources}
        self._by_type = {source.model.lower().encode(): self._sources[source.pk] for source in sources}
        self._producers = ProducerCache()
        # Sequence 0 is older than any state, so a consumer that compares sequences keeps the object, which still
        # exists. Even a bus that sends no headers needs them here, or its replicas would delete the object.
        with_headers = copy(bus)
        with_headers.cloud_events = True
        self._outdated = CloudEvents(with_headers, ce_source(bus), 0)

    def close(self) -> None:
        self._producers.close()

    def remove(self, verdicts: list[Verdict], lease: Lease) -> None:
        """Call it under the lease that the verdicts were reached under. Raises ExchangeError."""
        if not (verdicts := [one for one in verdicts if one.leftovers]):
            return
        require_free(Bus.objects.get(pk=self._bus.pk))
        [[(sequence,)]] = lease.commit(db.outbox().reserve_sequence(self._bus.pk))
        current = CloudEvents(self._bus, self._outdated.source, sequence)
        by_partition, again = defaultdict(list), defaultdict(list)
        for verdict in verdicts:
            for seen in verdict.leftovers:
                by_partition[seen.partition].append(self._tombstone(seen, verdict, current))
            for name in verdict.remedies:
                again[name.source].append(name.key)
        # Consumers that ignore sequences need the object again after the tombstone. Register it first, in case this
        # process dies.
        with lease.transaction():
            for source_id, keys in again.items():
                register_keys(source_id, keys, forced=True)
        for partition, records in by_partition.items():
            deadline = monotonic() + self._bus.timeout
            lease.write_ahead()
            self._producers.get(self._bus).send(records, deadline, partition=partition)
            if refusal := next((record.refusal for record in records if record.refusal), ""):
                raise ExchangeError(gettext_noop("Kafka refused a tombstone: %(error)s") % {"error": refusal})
            self.removed += len(records)

    def _tombstone(self, seen: Seen, verdict: Verdict, current: CloudEvents) -> Record:
        tombstone = Record(seen.topic, seen.key, None)
        if verdict.remedies:
            self._outdated.stamp(self._sources[verdict.remedies[0].source], [tombstone])
        elif seen.author == OBJECTS and (source := self._by_type.get(seen.type or b"")):
            # The key may be used again in another partition, and that state must count as newer than this tombstone.
            current.stamp(source, [tombstone])
        return tombstone
