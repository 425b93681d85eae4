import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from exchange.db.compiled import Frequent, Statement
from exchange.db.outbox import JOURNAL_COLUMNS, PAGE_BYTES, PAGE_ROWS, Outbox, Position, Row, json
from exchange.db.postgresql.session import send

# It also changes at a restart, which costs one poll from the queue's beginning.
_SERVER = "extract(epoch FROM pg_postmaster_start_time())::text"

# A row's xmin changes with every update.
_VERSION = Frequent("""
SELECT (SELECT xmin FROM exchange_cluster WHERE id = bus.cluster_id)::text,
       (SELECT xmin FROM exchange_handler WHERE id = bus.handler_id)::text,
       ARRAY(SELECT xmin FROM exchange_installation)::text,
       ARRAY(SELECT xmin FROM exchange_source WHERE bus_id = bus.id ORDER BY id)::text, xmin::text
FROM exchange_bus AS bus WHERE id = %s
""")

# A TestCase's own transaction goes on writing, and no snapshot lists it as in progress.
_POSITION = Frequent(f"""
SELECT {_SERVER}, pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
       ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))::text::bigint[]
WHERE pg_current_xact_id_if_assigned() IS NULL
""")

# octet_length() reads only a header, so keys beyond the page are not fetched.
_PAGE = f"""
SELECT id::text, keys, via, forced, attempts, xid FROM (
    SELECT *, sum(octet_length(keys)) OVER (ORDER BY xid, id ROWS UNBOUNDED PRECEDING) - octet_length(keys) AS before
    FROM exchange_queue WHERE source_id = %s AND {{start}} ORDER BY xid, id LIMIT {PAGE_ROWS}
) AS page WHERE before < {PAGE_BYTES}
"""
_AFTER_ROW = _PAGE.format(start="(xid, id) > (%s, %s::uuid)")
# A transaction that is still in progress does not hold the start back, however old it is.
_AFTER_POSITION = Frequent(
    _PAGE.format(
        start=f"""xid >= (
        SELECT CASE WHEN {_SERVER} = %s THEN coalesce(min(earlier), %s::bigint) ELSE 0 END
        FROM unnest(%s::bigint[]) AS earlier WHERE pg_visible_in_snapshot(earlier::text::xid8, pg_current_snapshot())
    )"""
    )
)

# With OFFSET, the planner probes for each source instead of reading the whole queue into a hash table.
_WAITING_BUSES = Frequent(f"""
SELECT bus_id FROM (
    SELECT bus_id, coalesce(%s::json -> bus_id::text,
                            (SELECT position::json FROM exchange_busstate WHERE bus_id = source.bus_id)) AS position, id
    FROM exchange_source AS source WHERE bus_id = ANY(%s::bigint[]) OFFSET 0
) AS source
WHERE EXISTS (
    SELECT FROM exchange_queue WHERE source_id = source.id
    AND xid >= CASE WHEN position ->> 'server' = {_SERVER} THEN (position ->> 'xmax')::bigint ELSE 0 END OFFSET 0
) OR EXISTS (
    SELECT FROM exchange_queue WHERE source_id = source.id
    AND xid = ANY(translate(position ->> 'in_progress', '[]', '{{}}')::bigint[]) OFFSET 0
)
""")

_STORE_HASHES = Frequent("""
INSERT INTO exchange_messagehash (source_id, key, digest)
SELECT %s::bigint, key, substring(%s::bytea FROM n::int * 32 - 31 FOR 32)
FROM json_array_elements_text(%s::json) WITH ORDINALITY AS listed (key, n)
ON CONFLICT (source_id, key) DO UPDATE SET digest = excluded.digest, created_at = excluded.created_at
""")

_ADD_TO_JOURNAL = Frequent(f"""
INSERT INTO exchange_outgoingmessage ({JOURNAL_COLUMNS})
SELECT (r ->> 0)::bigint, (r ->> 1)::bigint, r ->> 2, r ->> 3, r ->> 4, r ->> 5, r ->> 6, (r ->> 7)::int,
       (r ->> 8)::bigint, (r ->> 9)::uuid, (r ->> 10)::int, r ->> 11, r ->> 12, r ->> 13, r ->> 14
FROM jsonb_array_elements(%s::jsonb) AS r
""")


class PostgreSQLOutbox(Outbox):
    # In subqueries, so that the planner does not weigh each value.
    ANY_ROW_ID = "= ANY((SELECT %s::text)::uuid[])"
    ANY_ID = "= ANY(translate(%s, '[]', '{}')::bigint[])"
    ANY_TEXT = "= ANY(ARRAY(SELECT json_array_elements_text(%s::json)))"
    KEY_START = "substring(key, 1, 100)"
    MICROSECONDS = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

    def version(self, bus_id: int) -> list[Statement]:
        return [(_VERSION, (bus_id,))]

    def position(self) -> Statement:
        return _POSITION, ()

    def page(self, source_id: int, after: Row | Position | None) -> Statement:
        if isinstance(after, Row):
            return _AFTER_ROW, (source_id, after.xid, after.id)
        server, xmax, in_progress = after or ("", 0, ())
        return _AFTER_POSITION, (source_id, server, xmax, _array(in_progress))

    def waiting_buses(self, bus_ids: Iterable[int], positions: Mapping[int, Position]) -> Statement:
        newer = {str(pk): position._asdict() for pk, position in positions.items()}
        return _WAITING_BUSES, (json(newer), _array(bus_ids))

    def hashes(self, source_id: int, keys: list[str], since: dt.datetime) -> dict[str, bytes | None]:
        sql = (
            "SELECT key, CASE WHEN created_at > %s THEN digest END FROM exchange_messagehash "
            f"WHERE source_id = %s AND key {self.ANY_TEXT}"
        )
        return dict(send([(Frequent(sql), (since, source_id, json(keys)))])[0])

    def store_hashes(self, source_id: int, digests: Mapping[str, bytes]) -> list[Statement]:
        keys = sorted(digests)  # Two threads that meet on some keys then cannot deadlock.
        return [(_STORE_HASHES, (source_id, b"".join(map(digests.__getitem__, keys)), json(keys)))]

    def add_to_journal(self, rows: Sequence[tuple[Any, ...]]) -> list[Statement]:
        return [(_ADD_TO_JOURNAL, (json(rows),))] if rows else []

    def _row_ids(self, ids: Sequence[str]) -> str:
        return "{" + ",".join(ids) + "}"


def _array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"
