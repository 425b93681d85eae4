"""The change log on SQLite."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from django.db import connection

from exchange.db.base import fetch
from exchange.db.change_log import FIRST_PAGE, ChangeLog, Changes
from exchange.db.compiled import Statement
from exchange.db.outbox import Position
from exchange.db.snapshot import Snapshot
from exchange.db.sqlite.outbox import SQLiteOutbox
from exchange.formats.types import Number
from exchange.mapping.fields import AnyField

_ID = " || '-' || ".join(f"substr(id, {start}, {size})" for start, size in ((1, 8), (9, 4), (13, 4), (17, 4), (21, 12)))

# The rowid gives the order of writing. The unary plus keeps SQLite from using the source's index and then sorting.
_LISTING = f"""
SELECT {_ID}, coalesce(length(old_row), 0) + coalesce(length(new_row), 0), false
FROM exchange_change WHERE +source_id = %s AND state = '' ORDER BY rowid
"""
_READ = f"""
SELECT {_ID}, key, coalesce(old_row, 'null'), coalesce(new_row, 'null'), 'null',
    CAST(round((julianday(created_at) - 2440587.5) * 86400000) AS integer), context, op, layout, attempts
FROM exchange_change WHERE id {SQLiteOutbox.ANY_ROW_ID}
"""


class SQLiteChangeLog(ChangeLog):
    """No change is logged out of order here: there is one writer at a time, and our trigger fires before the host's."""

    def first_page(self, source_id: int, after: Position | None) -> Statement:
        return f"{_LISTING} LIMIT {FIRST_PAGE}", (source_id,)

    def listing(self, source_id: int, after: Position | None) -> Statement:
        return _LISTING, (source_id,)

    def location(self, table: str) -> tuple[str, str, str]:
        return Path(connection.settings_dict["NAME"]).stem, "main", table

    def loader(self, field: AnyField) -> Callable[[Any], Any]:
        return _loaded

    def overtaken(self, source_id: int) -> set[str]:
        sql = "SELECT DISTINCT key FROM exchange_change WHERE source_id = %s AND state = ''"
        return {key for (key,) in fetch(sql, [source_id])}

    def _read(self, snapshot: Snapshot, ids: Sequence[str]) -> Changes:
        [rows] = snapshot.query((_READ, (self._outbox.row_ids(ids),)))
        found, keys, *columns = ([row[index] for row in rows] for index in range(len(Changes._fields)))
        return Changes(found, keys, *([str(value).encode() for value in column] for column in columns))


def _loaded(value: Any) -> Any:
    match value:
        case {"blob": digits}:
            return bytes.fromhex(digits)
        case {"real": text}:
            return float(text)
    return int(value) if isinstance(value, Number) else value
