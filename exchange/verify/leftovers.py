"""Tombstones for values that no run can reach: those in a key's old partition, and those of no object."""

from collections import defaultdict
from time import monotonic

from exchange.capture.registering import register_keys
from exchange.errors import ExchangeError
from exchange.kafka.producer import Record
from exchange.leases.lease import Lease
from exchange.models import Bus, Source
from exchange.operations.holds import require_free
from exchange.outgoing.headers import CloudEvents, ce_source
from exchange.outgoing.hooks import source_view
from exchange.outgoing.producers import ProducerCache
from exchange.verify.cases import Verdict


class Leftovers:
    def __init__(self, bus: Bus, sources: list[Source]) -> None:
        self.removed = 0
        self._bus = bus
        self._sources = {source.pk: source_view(source) for source in sources}
        self._producers = ProducerCache()
        # Older than any state, so that a consumer which goes by the sequence keeps the object that lives on.
        self._outdated = CloudEvents(bus, ce_source(bus), 0)

    def close(self) -> None:
        self._producers.close()

    def remove(self, verdicts: list[Verdict], lease: Lease) -> None:
        """Call it under the lease that the verdicts were reached under. Raises ExchangeError."""
        by_partition, again = defaultdict(list), defaultdict(list)
        for verdict in (one for one in verdicts if one.leftovers):
            for seen in verdict.leftovers:
                by_partition[seen.partition].append(tombstone := Record(seen.topic, seen.key, None))
                if verdict.remedies:
                    self._outdated.stamp(self._sources[verdict.remedies[0].source], [tombstone])
            for name in verdict.remedies:
                again[name.source].append(name.key)
        if not by_partition:
            return
        require_free(Bus.objects.get(pk=self._bus.pk))
        # Any other consumer needs the object once more after the tombstone, even if this process dies now.
        with lease.transaction():
            for source_id, keys in again.items():
                register_keys(source_id, keys, forced=True)
        for partition, records in by_partition.items():
            deadline = monotonic() + self._bus.timeout
            lease.write_ahead()
            self._producers.get(self._bus).send(records, deadline, partition=partition)
            if refusal := next((record.refusal for record in records if record.refusal), ""):
                raise ExchangeError(f"Kafka refused a tombstone: {refusal}")
            self.removed += len(records)
