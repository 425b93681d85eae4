"""Turns entries into journal rows. Entries that differ only in key, partition, offset and id share a row."""

from collections import defaultdict
from typing import Any

from more_itertools import chunked

from exchange import db
from exchange.db.compiled import Statement
from exchange.db.outbox import json
from exchange.mapping.keys import MAX_KEY_BYTES
from exchange.models.outgoing import KEYS_PER_ROW
from exchange.outgoing.batch import NOT_MATCHING, Entry, MessageStatus

# A search by key has to read every shared row, so we keep those few. Smaller groups get a row for each entry, which the
# index finds.
_FEWEST_TO_SHARE = 16


def record(bus_id: int, run_id: int, model: str, entries: list[Entry], committed_ms: int | None) -> list[Statement]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.status, entry.text, entry.topic].append(entry)
    rows: list[tuple[Any, ...]] = []
    groups.pop((MessageStatus.SKIPPED, NOT_MATCHING, ""), None)  # Objects outside the filter do not exist for this bus.
    for shared, alike in groups.items():
        for some in chunked(alike, KEYS_PER_ROW):
            own = [_together(some)] if len(some) >= _FEWEST_TO_SHARE else map(_alone, some)
            rows += [(bus_id, run_id, model, *shared, *columns, committed_ms) for columns in own]
    return db.outbox().add_to_journal(rows)


def _alone(entry: Entry) -> tuple[Any, ...]:
    key = entry.object_key
    position = (entry.partition, entry.offset) if entry.status == MessageStatus.EXPORTED else (None, None)
    is_indexable = len(key.encode()) <= MAX_KEY_BYTES
    keys = None if is_indexable else json([key])
    return key if is_indexable else "", *position, _stored(entry.message_id), 1, keys, None, None, None


def _together(entries: list[Entry]) -> tuple[Any, ...]:
    partitions = offsets = ids = None
    if entries[0].status == MessageStatus.EXPORTED:
        partitions = json([entry.partition for entry in entries])
        offsets = json([entry.offset for entry in entries])
    first, last = entries[0].message_id, entries[-1].message_id
    are_numbered = first and first.endswith("000") and last == f"{first[:-3]}{len(entries) - 1:03x}"
    if (first or last) and not are_numbered:
        ids = json([entry.message_id for entry in entries])
    keys = json([entry.object_key for entry in entries])
    return "", None, None, _stored(first), len(entries), keys, partitions, offsets, ids


def _stored(message_id: str | None) -> str | None:
    return message_id and message_id.replace("-", "")
