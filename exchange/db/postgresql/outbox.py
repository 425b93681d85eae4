"""The export's SQL on PostgreSQL. Much of it is spelled oddly on purpose, to keep the planner on the right index."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from exchange.db.compiled import Frequent, Statement
from exchange.db.outbox import (
    EVENT_IS_DUE,
    EVENTS,
    JOURNAL_COLUMNS,
    PAGE_BYTES,
    PAGE_ROWS,
    Outbox,
    Position,
    QueuedKeys,
    json,
)
from exchange.db.postgresql.session import send

# Identifies the server by its start time. A restart changes it too, which only costs one poll from the queue's start.
SERVER = "extract(epoch FROM pg_postmaster_start_time())::text"

NOW_MS = "(date_part('epoch', statement_timestamp()) * 1000)::bigint"

# A row's xmin changes with every update.
VERSION = Frequent("""
SELECT ROW(
    (SELECT xmin FROM exchange_cluster WHERE id = bus.cluster_id),
    (SELECT xmin FROM exchange_handler WHERE id = bus.handler_id),
    ARRAY(SELECT xmin FROM exchange_installation),
    ARRAY(SELECT xmin FROM exchange_source WHERE bus_id = bus.id ORDER BY id),
    xmin
)::text FROM exchange_bus AS bus WHERE id = %s
""")

# A transaction that has written, as in a TestCase, gets no position: its own snapshot does not list it as in progress,
# although it may add more rows.
_POSITION = Frequent(f"""
SELECT {SERVER}, pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
       ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))::text::bigint[], false, {NOW_MS}
WHERE pg_current_xact_id_if_assigned() IS NULL
""")

# octet_length() reads only a header, so keys beyond the page are not fetched.
_PAGE = f"""
SELECT id::text, keys, via, forced, attempts, xid, (date_part('epoch', created_at) * 1000)::bigint FROM (
    SELECT *, sum(octet_length(keys)) OVER (ORDER BY xid, id ROWS UNBOUNDED PRECEDING) - octet_length(keys) AS before
    FROM exchange_queue WHERE source_id = %s AND {{start}} ORDER BY xid, id LIMIT {PAGE_ROWS}
) AS page WHERE before < {PAGE_BYTES}
"""
_AFTER_ROW = _PAGE.format(start="(xid, id) > (%s, %s::uuid)")
# Reading starts at the position's xmax, or at the oldest transaction that was then in progress and has since committed
# rows here. OFFSET 0 keeps that test one index probe for each transaction.
SINCE_POSITION = f"""xid >= (
    SELECT CASE WHEN {SERVER} = %s THEN coalesce(min(earlier), %s::bigint) ELSE 0 END
    FROM unnest(%s::bigint[]) AS earlier WHERE EXISTS (SELECT FROM {{rows}} AND xid = earlier OFFSET 0)
)"""
_AFTER_POSITION = Frequent(_PAGE.format(start=SINCE_POSITION.format(rows="exchange_queue WHERE source_id = %s")))

# The coalesce() means "same bus". A plain equality would let the planner read all the bus's events by its index,
# deleted ones included.
IS_DUE = EVENT_IS_DUE.format(same_bus="coalesce(ahead.bus_id - event.bus_id, 1) = 0", now="statement_timestamp()")
_EVENTS = Frequent(
    EVENTS.format(is_due=IS_DUE) + " AND " + SINCE_POSITION.format(rows="exchange_event WHERE coalesce(bus_id, 0) = %s")
)

# Each range of transaction ids takes one index probe. OFFSET 0 keeps the planner from reading the queue any other way.
_WAITING_BUSES = Frequent(f"""
SELECT id FROM (
    SELECT id, coalesce(%s::json -> id::text,
                        (SELECT position::json FROM exchange_busstate WHERE bus_id = bus.id)) AS at
    FROM unnest(%s::bigint[]) AS bus (id) OFFSET 0
) AS bus WHERE EXISTS (
    SELECT FROM (
        SELECT CASE WHEN at ->> 'server' = {SERVER} THEN (at ->> 'xmax')::bigint ELSE 0 END, {2**63 - 1}
        UNION ALL SELECT xid::bigint, xid::bigint FROM json_array_elements_text(at -> 'in_progress') AS xid
    ) AS span (first, last) WHERE EXISTS (
        SELECT FROM exchange_source AS source WHERE bus_id = bus.id AND EXISTS (
            SELECT FROM exchange_queue WHERE source_id = source.id AND xid BETWEEN first AND last
            UNION ALL SELECT FROM exchange_change
            WHERE source_id = source.id AND xid BETWEEN first AND last AND state = '' OFFSET 0
        ) OFFSET 0
    ) OR EXISTS (
        SELECT FROM exchange_event AS event WHERE coalesce(bus_id, 0) = bus.id AND {IS_DUE}
        AND xid BETWEEN CASE WHEN (at ->> 'events_left')::boolean THEN 0 ELSE first END AND last OFFSET 0
    ) OFFSET 0
)
""")

_HASHES = "SELECT key, CASE WHEN created_at > %s THEN digest END FROM exchange_messagehash WHERE source_id = %s AND key"
_HASHES_BETWEEN = Frequent(f"{_HASHES} BETWEEN %s AND %s LIMIT %s")
_FEWEST_FOR_A_SPAN, _SPARSEST = 100, 2

_ADD_HASHES = Frequent("""
INSERT INTO exchange_messagehash (source_id, key, digest)
SELECT %s::bigint, key, substring(%s::bytea FROM n::int * 32 - 31 FOR 32)
FROM json_array_elements_text(%s::json) WITH ORDINALITY AS listed (key, n)
""")
# ON CONFLICT takes half as long again, even if nothing conflicts.
_STORE_HASHES = Frequent(f"""{_ADD_HASHES}
ON CONFLICT (source_id, key) DO UPDATE SET digest = excluded.digest, created_at = excluded.created_at
""")

_ADD_TO_JOURNAL = Frequent(f"""
INSERT INTO exchange_outgoingmessage ({JOURNAL_COLUMNS})
SELECT (r ->> 0)::bigint, (r ->> 1)::bigint, r ->> 2, r ->> 3, r ->> 4, r ->> 5, r ->> 6, (r ->> 7)::int,
       (r ->> 8)::bigint, (r ->> 9)::uuid, (r ->> 10)::int, r ->> 11, r ->> 12, r ->> 13, r ->> 14,
       (r ->> 15)::bigint
FROM jsonb_array_elements(%s::jsonb) AS r
""")


class PostgreSQLOutbox(Outbox):
    # The lists are in subqueries, so that the planner does not estimate each value.
    ANY_ROW_ID = "= ANY((SELECT %s::text)::uuid[])"
    ANY_ID = "= ANY(translate(%s, '[]', '{}')::bigint[])"
    ANY_TEXT = "= ANY(ARRAY(SELECT json_array_elements_text(%s::json)))"
    TEXTS = "json_array_elements_text(%s::json)"
    KEY_START = "substring(key, 1, 100)"
    MICROSECONDS = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

    def version(self, bus_id: int) -> list[Statement]:
        return [(VERSION, (bus_id,))]

    def position(self) -> Statement:
        return _POSITION, ()

    def page(self, source_id: int, after: QueuedKeys | Position | None) -> Statement:
        if isinstance(after, QueuedKeys):
            return _AFTER_ROW, (source_id, after.xid, after.id)
        return _AFTER_POSITION, (source_id, *since(after), source_id)

    def events(self, bus_id: int, after: Position | None) -> Statement:
        return _EVENTS, (bus_id, *since(None if after and after.events_left else after), bus_id)

    def waiting_buses(self, bus_ids: Iterable[int], positions: Mapping[int, Position]) -> Statement:
        newer = {str(pk): position._asdict() for pk, position in positions.items()}
        return _WAITING_BUSES, (json(newer), int_array(bus_ids))

    def hashes(self, source_id: int, keys: list[str], since: dt.datetime) -> dict[str, bytes | None]:
        if span := _span(keys):
            # One range scan costs a fraction of a probe for each key. If many longer keys sort in between, we fall
            # back.
            [rows] = send([(_HASHES_BETWEEN, (since, source_id, *span, _SPARSEST * len(keys)))])
            if len(rows) < _SPARSEST * len(keys):
                wanted = set(keys) if rows else ()
                return {key: digest for key, digest in rows if key in wanted}
        return dict(send([(Frequent(f"{_HASHES} {self.ANY_TEXT}"), (since, source_id, json(keys)))])[0])

    def store_hashes(self, source_id: int, digests: Mapping[str, bytes], *, are_new: bool) -> list[Statement]:
        keys = sorted(digests)  # Sorted, so that two threads with some keys in common cannot deadlock.
        sql = _ADD_HASHES if are_new else _STORE_HASHES
        return [(sql, (source_id, b"".join(map(digests.__getitem__, keys)), json(keys)))]

    def add_to_journal(self, rows: Sequence[tuple[Any, ...]]) -> list[Statement]:
        return [(_ADD_TO_JOURNAL, (json(rows),))] if rows else []

    def row_ids(self, ids: Sequence[str]) -> str:
        return "{" + ",".join(ids) + "}"


def _span(keys: list[str]) -> tuple[str, str] | None:
    """The lowest and highest key, if the keys are many nearby numbers of one length.

    Every collation sorts those alike.
    """
    joined = "".join(keys) if len(keys) >= _FEWEST_FOR_A_SPAN else ""
    if not (joined.isascii() and joined.isdigit() and len(set(map(len, keys))) == 1):
        return None
    first, last = min(keys), max(keys)
    return (first, last) if int(last) - int(first) < _SPARSEST * len(keys) else None


def since(position: Position | None) -> tuple[str, int, str]:
    """The first three parameters of SINCE_POSITION."""
    return (position.server, position.xmax, int_array(position.in_progress)) if position else ("", 0, "{}")


def int_array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"
