"""The headers of CloudEvents' binary mode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from exchange.formats import serdes
from exchange.formats.ids import message_ids
from exchange.kafka.producer import Record, SharedHeaders
from exchange.mapping.tables.models import is_table
from exchange.models import Bus, Installation
from exchange.plugins.changes import SourceView


def ce_source(bus: Bus) -> str:
    return f"/kafkabus/{Installation.get().uid}/{bus.uid}"


@dataclass(frozen=True)
class CloudEvents:
    bus: Bus
    source: str
    #: The same for all messages of one snapshot, and higher for each later snapshot.
    sequence: int

    def headers(self, event_type: str, content_type: str) -> dict[str, Any]:
        """The CloudEvents headers other than `ce_id` and `ce_sequence`."""
        return {
            "ce_specversion": b"1.0",
            "ce_source": self.source.encode(),
            "ce_type": event_type.encode(),
            "content-type": content_type.encode(),
        }

    def stamp(self, source: SourceView, records: Sequence[Record], ids: Iterable[str | None] | None = None) -> None:
        """Give each record its CloudEvents headers, and the next of `ids`, which by default are new."""
        if not self.bus.cloud_events:
            return
        content_type = serdes.registry.get(self.bus.value_serde).content_type
        meta = source.model._meta
        event_type = meta.label.lower() if is_table(source.model) else meta.label_lower
        shared = SharedHeaders(self.headers(event_type, content_type))
        shared["ce_sequence"] = b"%020d" % self.sequence
        for record, message_id in zip(records, ids or message_ids(), strict=False):
            record.message_id = message_id
            record.headers = {**shared, "ce_id": message_id, **record.headers} if record.headers else shared
