"""Finds gaps in a change log: keys where a change's `before` differs from the row that the previous message left."""

from collections.abc import Sequence

from exchange.db.scratch import Link, Scratch, Seen
from exchange.kafka.reader import ReadRecord
from exchange.models import Verification
from exchange.verify.rows import RowDigests


class Chains:
    def __init__(self, rows: RowDigests, scratch: Scratch) -> None:
        self._rows = rows
        self._scratch = scratch
        self._offsets: dict[tuple[str, int], int] = {}
        #: Topics that cannot be checked, because compaction has removed messages or some messages have no `ce_id`.
        self._unfit: set[str] = set()

    def note_offsets(self, records: Sequence[ReadRecord]) -> None:
        """Detect holes in the offsets. Call it with every record that is read."""
        for record in records:
            if self._offsets.get((record.topic, record.partition), record.offset) != record.offset:
                self._unfit.add(record.topic)
            self._offsets[record.topic, record.partition] = record.offset + 1

    def add(self, messages: Sequence[tuple[ReadRecord, Seen]]) -> None:
        """Add messages that this bus wrote. Without a `ce_id`, a message cannot be told from its own duplicate."""
        self._unfit.update(record.topic for record, _seen in messages if not record.headers.get("ce_id"))
        self._scratch.link(self._link(*message) for message in messages if message[0].topic not in self._unfit)

    def record_gaps(self) -> None:
        self._scratch.record_gaps(Verification.Kind.GAP.value, self._unfit)

    def _link(self, record: ReadRecord, seen: Seen) -> Link:
        start = self._rows.start(record.topic, record.value, record.headers)
        return Link(seen.topic, seen.key, record.headers["ce_id"], seen.partition, seen.offset, seen.digest, *start)
