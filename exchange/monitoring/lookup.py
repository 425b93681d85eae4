"""Finds the rows of a key or a message id.

A row of the queue or the journal holds many keys as one JSON array. An index on them would be ten times their size.
So the array is searched as plain text, and only the rows that match are unpacked.
"""

from collections.abc import Collection
from typing import Any
from uuid import UUID

import orjson
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Coalesce, StrIndex
from django.db.models.lookups import GreaterThan

from exchange.conf import options
from exchange.errors import storable
from exchange.incoming.decoded import inbox_spellings
from exchange.models import JournalRow, LoggedChange, QueueRow, RetryRow, Source
from exchange.models.events import EVENT_KEY_START
from exchange.models.outgoing import INDEXED_KEY_LENGTH, KEY_START
from exchange.monitoring import backlog

# The ids of a journal row's messages differ only in these bits.
_INDEX_BITS = 0xFFF
#: Logged changes have no index by key, which every write would pay for. This many are searched at each end.
SEARCHED_CHANGES = 50_000


def spellings(term: str) -> set[str]:
    """A pasted term may have gained spaces, but a key may have its own."""
    return {storable(term), storable(term).strip()}


def find_by_key(rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    return rows.filter(key__in=spellings(term))


def find_registrations(entries: Any, term: str, newest: int | None = None) -> QuerySet[Any]:
    """`newest` is how many entries the caller will read. It defaults to the most that a list can give."""
    keys, conditions = spellings(term), entries.row_conditions()
    retries = RetryRow.objects.alias(start=KEY_START).filter(start__in=[key[:INDEXED_KEY_LENGTH] for key in keys])
    row_ids = _newest(
        newest,
        indexed=retries.filter(*conditions, key__in=keys),
        scanned=QueueRow.objects.filter(*conditions, _holds("keys", keys)),
    )
    return entries.filter(row_id__in=row_ids, key__in=keys)


def find_logged(rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    """By message id, or by key among those that are set aside and the SEARCHED_CHANGES oldest and newest."""
    every, ids = LoggedChange.objects.values_list("pk", flat=True), uuids(term)
    of_key = every.filter(key__in=spellings(term) | {one.hex for one in ids})  # SQLite's UUIDs have no hyphens.
    parts = [of_key]
    if ends := [pk for order in ("pk", "-pk") for pk in every.order_by(order)[SEARCHED_CHANGES - 1 : SEARCHED_CHANGES]]:
        parts = [of_key.filter(pk__lte=ends[0]), of_key.filter(pk__gte=ends[-1]), of_key.exclude(state="")]
    found = [pk for part in parts for pk in part[: backlog.COUNT_CAP + 1]]
    return rows.filter(pk__in=[*found, *map(change_id_of, ids)])


def change_id_of(message_id: UUID) -> UUID:
    """The messages of one logged change differ in the last digit."""
    return UUID(message_id.hex[:-1] + "0")


def find_hashes(rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    sources = list(Source.objects.values_list("pk", flat=True))  # The index begins with the source.
    return find_by_key(rows, term).filter(Q(source__in=sources) | Q(source=None))


def find_events(rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    # A key that has a schema waits as JSON.
    keys = [data for key in spellings(term) for data in (key.encode(), orjson.dumps(key))]
    by_key = Q(key__in=keys, start__in=[key[:INDEXED_KEY_LENGTH] for key in keys])
    return rows.alias(start=EVENT_KEY_START).filter(by_key | Q(message_id__in=uuids(term)))


def find_outgoing(entries: Any, term: str, newest: int | None = None) -> QuerySet[Any]:
    keys, ids, rows = spellings(term), uuids(term), JournalRow.objects.filter(*entries.row_conditions())
    row_ids = _newest(
        newest,
        indexed=rows.filter(Q(key__in=keys) | _numbered(ids)),
        scanned=rows.filter(_holds("keys", keys) | _holds("message_ids", ids), key=""),
    )
    return entries.filter(Q(key__in=keys) | Q(message_id__in=ids), row_id__in=row_ids)


def find_outgoing_ids(entries: Any, ids: Collection[UUID], topics: Collection[str]) -> QuerySet[Any]:
    """A search for each id would be too slow, so ids that have no index are looked for only in `topics`."""
    rows = JournalRow.objects.filter(*entries.row_conditions())
    row_ids = _newest(
        None,
        indexed=rows.filter(_numbered(ids)),
        scanned=rows.filter(_holds("message_ids", ids), key="", topic__in=topics, message_ids__isnull=False),
    )
    return entries.filter(row_id__in=row_ids, message_id__in=ids)


def find_incoming(rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    keys = spellings(term) | inbox_spellings(storable(term).strip())
    return rows.filter(Q(key__in=keys) | Q(message_id__in=spellings(term) | set(map(str, uuids(term)))))


def uuids(term: str) -> list[UUID]:
    try:
        return [UUID(term.strip())]
    except ValueError:
        return []


def _holds(column: str, items: Collection[str | UUID]) -> Q:
    """Matches the rows whose JSON array has one of the items. It can match more, so callers filter again."""
    found = Q(pk__in=[])
    for item in items:
        # LIKE takes three times as long, and ignores letter case on SQLite.
        found |= Q(GreaterThan(StrIndex(column, Value(orjson.dumps(item).decode())), 0))
    return found


def _numbered(ids: Collection[UUID]) -> Q:
    """The journal rows whose `message_id` is one of these, or is the first of a series that has one."""
    found = Q(message_id__in=ids)
    for last in {pk.int | _INDEX_BITS for pk in ids}:
        found |= Q(message_id__range=(UUID(int=last - _INDEX_BITS), UUID(int=last)), key="")
    return found


def _newest(count: int | None, *, indexed: QuerySet[Any], scanned: QuerySet[Any]) -> list[Any]:
    count = count or max(backlog.COUNT_CAP, options().DOWNLOAD_LIMIT) + 1
    # Coalesce keeps the planner off the primary key. It would expect early matches there, and read every row.
    by_scan = scanned.order_by(Coalesce("pk", "pk").desc()).values_list("pk", flat=True)[:count]
    return sorted({*indexed.order_by("-pk").values_list("pk", flat=True)[:count], *by_scan})[-count:]
