"""The export's SQL on SQLite."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence

from django.db import connection
from more_itertools import chunked

from exchange.db.base import fetch
from exchange.db.compiled import Statement
from exchange.db.outbox import EVENT_IS_DUE, EVENTS, PAGE_BYTES, PAGE_ROWS, Outbox, Position, QueuedKeys, json

_VERSION = (
    "SELECT * FROM exchange_bus WHERE id = %s",
    "SELECT * FROM exchange_cluster WHERE id = (SELECT cluster_id FROM exchange_bus WHERE id = %s)",
    "SELECT * FROM exchange_handler WHERE id = (SELECT handler_id FROM exchange_bus WHERE id = %s)",
    "SELECT * FROM exchange_source WHERE bus_id = %s ORDER BY id",
    "SELECT *, %s FROM exchange_installation",
)

# The rowid gives the order of writing. The unary plus keeps SQLite from using the source's index and then sorting.
_PAGE = f"""
SELECT id, keys, via, forced, attempts, place, CAST((julianday(created_at) - 2440587.5) * 86400000 AS integer) FROM (
    SELECT *, sum(length(keys)) OVER (ORDER BY place ROWS UNBOUNDED PRECEDING) - length(keys) AS earlier FROM (
        SELECT *, rowid AS place FROM exchange_queue
        WHERE +source_id = %s AND rowid > %s ORDER BY rowid LIMIT {PAGE_ROWS}
    )
) WHERE earlier < {PAGE_BYTES} ORDER BY place
"""

_IS_DUE = EVENT_IS_DUE.format(same_bus="ahead.bus_id = event.bus_id", now="strftime('%%Y-%%m-%%d %%H:%%M:%%f', 'now')")

_WAITING_BUSES = f"""
SELECT bus.value FROM json_each(%s) AS bus WHERE EXISTS (
    SELECT 1 FROM exchange_source AS source
    WHERE bus_id = bus.value AND EXISTS (
        SELECT 1 FROM exchange_queue WHERE source_id = source.id
        UNION ALL SELECT 1 FROM exchange_change WHERE source_id = source.id AND state = ''
    )
) OR EXISTS (SELECT 1 FROM exchange_event AS event WHERE bus_id = bus.value AND {_IS_DUE})
"""

_STORE_HASHES = """
INSERT INTO exchange_messagehash (source_id, key, digest) VALUES {}
ON CONFLICT (source_id, key) DO UPDATE SET digest = excluded.digest, created_at = excluded.created_at
"""


class SQLiteOutbox(Outbox):
    """SQLite keeps no dead rows for a poll to skip, so it needs no positions."""

    ANY_ROW_ID = ANY_ID = ANY_TEXT = "IN (SELECT value FROM json_each(%s))"
    TEXTS = "json_each(%s) WHERE true"  # Without the WHERE, SQLite would read ON CONFLICT as a join's ON.
    KEY_START = "substr(key, 1, 100)"
    MICROSECONDS = "CAST((julianday('now') - 2440587.5) * 86400000000 AS integer)"

    def version(self, bus_id: int) -> list[Statement]:
        return [(sql, (bus_id,)) for sql in _VERSION]

    def position(self) -> Statement:
        return "SELECT 1 WHERE false", ()

    def page(self, source_id: int, after: QueuedKeys | Position | None) -> Statement:
        return _PAGE, (source_id, after.xid if isinstance(after, QueuedKeys) else 0)

    def events(self, bus_id: int, after: Position | None) -> Statement:
        return EVENTS.format(is_due=_IS_DUE), (bus_id,)

    def waiting_buses(self, bus_ids: Iterable[int], positions: Mapping[int, Position]) -> Statement:
        return _WAITING_BUSES, (json(list(bus_ids)),)

    def hashes(self, source_id: int, keys: list[str], since: dt.datetime) -> dict[str, bytes | None]:
        sql = (
            "SELECT key, iif(created_at > %s, digest, NULL) FROM exchange_messagehash "
            f"WHERE source_id = %s AND key {self.ANY_TEXT}"
        )
        return dict(fetch(sql, [connection.ops.adapt_datetimefield_value(since), source_id, json(keys)]))

    def store_hashes(self, source_id: int, digests: Mapping[str, bytes], *, are_new: bool) -> list[Statement]:
        return [
            (
                _STORE_HASHES.format(", ".join(["(%s, %s, %s)"] * len(some))),
                tuple(value for key, digest in some for value in (source_id, key, digest)),
            )
            for some in chunked(digests.items(), 1000)
        ]

    def row_ids(self, ids: Sequence[str]) -> str:
        return json([one.replace("-", "") for one in ids])
