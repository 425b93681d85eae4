"""A set of keys that may be too large for memory."""

import sqlite3

import orjson

_IN_MEMORY = 250_000
# SQLite unlinks the file of its temporary tables as it opens it, so even a killed process leaves nothing.
_SCHEMA = """
PRAGMA temp_store = FILE;
PRAGMA temp.journal_mode = OFF;
CREATE TEMP TABLE seen (key PRIMARY KEY) WITHOUT ROWID;
BEGIN;
"""
_ADD = "INSERT OR IGNORE INTO seen SELECT value FROM json_each(?) RETURNING key"


class KeySet:
    def __init__(self) -> None:
        self._first: set[str] = set()
        self._rest: sqlite3.Connection | None = None

    def add(self, keys: list[str]) -> list[str]:
        """Add the keys, and return the new ones in their order, without duplicates."""
        first = self._first
        new = keys if first.isdisjoint(keys) else [key for key in keys if key not in first]
        if (known := len(first)) < _IN_MEMORY:
            first.update(new)
            return new[:] if len(first) == known + len(new) else list(dict.fromkeys(new))
        new = list(dict.fromkeys(new))
        if self._rest is None:
            self._rest = sqlite3.connect(":memory:", isolation_level=None)
            self._rest.executescript(_SCHEMA)
        added = self._rest.execute(_ADD, [orjson.dumps(new).decode()]).fetchall()
        if len(added) == len(new):
            return new
        wanted = {key for (key,) in added}
        return [key for key in new if key in wanted]

    def is_known(self, key: str) -> bool:
        """A cheap test of the part in memory.

        It may give False for a key that is in the set, but never a false True.
        """
        return key in self._first

    def close(self) -> None:
        if self._rest:
            self._rest.close()
