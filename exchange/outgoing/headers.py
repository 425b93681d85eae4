"""The headers of CloudEvents' binary mode."""

from dataclasses import dataclass
from typing import Any

from exchange import serdes
from exchange.changes import SourceView
from exchange.ids import message_ids
from exchange.kafka.producer import Record
from exchange.models import Bus, Installation
from exchange.outgoing.batch import Entry


def ce_source(bus: Bus) -> str:
    return f"/kafkabus/{Installation.get().uid}/{bus.uid}"


@dataclass(frozen=True)
class CloudEvents:
    bus: Bus
    source: str
    #: The same for all that one snapshot sends, and higher for each later one.
    sequence: int

    def headers(self, event_type: str, content_type: str) -> dict[str, Any]:
        """All but `ce_id` and `ce_sequence`."""
        return {
            "ce_specversion": b"1.0",
            "ce_source": self.source.encode(),
            "ce_type": event_type.encode(),
            "content-type": content_type.encode(),
        }

    def records(self, source: SourceView, entries: list[Entry]) -> list[Record]:
        """The entries' messages, each after its tombstones, with their ids and headers."""
        records: list[Record] = []
        for entry in entries:
            for tombstone in entry.tombstones:
                tombstone.headers = entry.headers
                records.append(tombstone)
            records.append(entry)
        if self.bus.cloud_events:
            common = self.headers(
                source.model._meta.label_lower, serdes.registry.get(self.bus.value_serde).content_type
            )
            common["ce_sequence"] = b"%020d" % self.sequence
            for record, message_id in zip(records, message_ids(), strict=False):
                record.message_id = common["ce_id"] = message_id
                record.headers = common | record.headers if record.headers else common.copy()
        return records
