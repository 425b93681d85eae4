"""Verify's working memory: a temporary SQLite file, whatever the project's database is."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

# SQLite unlinks the file of its temporary tables as it opens it, so even a killed process leaves nothing.
_SCHEMA = """
PRAGMA temp_store = FILE;
PRAGMA temp.journal_mode = OFF;
PRAGMA temp.cache_size = -8192;
CREATE TEMP TABLE message (
    topic, key, author, partition, offset, timestamp, digest, type, signed, matched DEFAULT 0,
    PRIMARY KEY (topic, key, partition, author)
) WITHOUT ROWID;
CREATE TEMP TABLE object (source, key);
CREATE TEMP TABLE claim (topic, key, source, object, PRIMARY KEY (topic, key, source, object)) WITHOUT ROWID;
CREATE TEMP TABLE finding (topic, key, kind, source, object, detail, PRIMARY KEY (topic, key)) WITHOUT ROWID;
CREATE TEMP TABLE remedy (source, object, topic, key, PRIMARY KEY (source, object)) WITHOUT ROWID;
CREATE TEMP TABLE link (
    topic, key, id, partition, offset, after, is_change, before, columns, PRIMARY KEY (topic, key, id)
) WITHOUT ROWID;
BEGIN;
"""

_REMEMBER = "INSERT OR REPLACE INTO message VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)"

_LAST = """
SELECT topic, key, author, partition, offset, timestamp, digest, type, signed FROM message WHERE topic = ? AND key = ?
"""

# Several objects may share a message key. If one of them matches the message, all of their claims are dropped.
_DROP_MATCHED_CLAIMS = """
DELETE FROM claim WHERE EXISTS (SELECT 1 FROM message WHERE topic = claim.topic AND key = claim.key AND matched)
"""

# Source 0 marks a message that no object claims.
_CLAIM_UNMATCHED = """
INSERT OR IGNORE INTO claim SELECT topic, key, 0, '' FROM message
WHERE author NOT IN (?, ?) AND digest IS NOT NULL AND NOT matched
"""

# Rows with different columns cannot be compared. If the key already has another finding, that one is kept.
_RECORD_GAPS = """
INSERT OR IGNORE INTO finding SELECT topic, key, ?, 0, '', 'partition ' || partition || ', offset ' || offset FROM (
    SELECT *, lag(after) OVER chain AS left_behind, lag(columns) OVER chain AS former, row_number() OVER chain AS number
    FROM link WHERE topic NOT IN ({}) WINDOW chain AS (PARTITION BY topic, key, partition ORDER BY offset)
) WHERE is_change AND number > 1 AND before IS NOT left_behind
    AND (columns = former OR before IS NULL OR left_behind IS NULL)
"""


class Destination(NamedTuple):
    topic: str
    key: bytes


class ObjectName(NamedTuple):
    """Identifies an object by its source's id and its key's text."""

    source: int
    key: str

    @property
    def nowhere(self) -> Destination:
        """A placeholder destination for an object that has no message."""
        return Destination("", f"{self.source} {self.key}".encode())


class Seen(NamedTuple):
    """One author's last message under a key in one partition."""

    topic: str
    key: bytes
    author: int
    partition: int
    offset: int
    timestamp: int
    #: None for a tombstone.
    digest: bytes | None
    type: bytes | None
    #: Whether its headers name its author.
    signed: bool


class Link(NamedTuple):
    """One message of a change log, with the digests of its rows."""

    topic: str
    key: bytes
    id: bytes | None
    partition: int
    offset: int
    after: bytes | None
    is_change: bool
    before: bytes | None
    columns: int | None


class Finding(NamedTuple):
    destination: Destination
    kind: str
    name: ObjectName | None = None
    detail: str = ""


class Scratch:
    """Its methods raise sqlite3.Error when the disk is full."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def remember(self, messages: Iterable[Seen]) -> None:
        self._db.executemany(_REMEMBER, messages)

    def link(self, links: Iterable[Link]) -> None:
        """Store messages of a change log. If a message id was delivered twice, the first delivery counts."""
        self._db.executemany("INSERT OR IGNORE INTO link VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", links)

    def record_gaps(self, kind: str, left_out: Collection[str]) -> None:
        """Record a finding for each key where a change's `before` differs from the previous `after`.

        Topics in `left_out` are not checked.
        """
        self._db.execute(_RECORD_GAPS.format(", ".join("?" * len(left_out))), [kind, *left_out])

    def last(self, destination: Destination) -> list[Seen]:
        """Each author's last messages at this destination. Within a partition, the oldest comes first."""
        return sorted(map(Seen._make, self._db.execute(_LAST, destination)), key=lambda seen: seen.offset)

    def add_objects(self, source: int, keys: Iterable[str]) -> int:
        rows = ((source, key) for key in keys)
        return self._db.executemany("INSERT OR IGNORE INTO object VALUES (?, ?)", rows).rowcount

    def objects(self) -> Iterator[ObjectName]:
        return map(ObjectName._make, self._db.execute("SELECT source, key FROM object ORDER BY rowid"))

    def match(self, destination: Destination) -> None:
        self._db.execute("UPDATE message SET matched = 1 WHERE topic = ? AND key = ?", destination)

    def claim(self, destination: Destination, name: ObjectName) -> None:
        """Note that the object's message belongs at this destination, and was not found there."""
        self._db.execute("INSERT OR IGNORE INTO claim VALUES (?, ?, ?, ?)", (*destination, *name))

    def suspect_unmatched(self, unsuspected: tuple[int, int]) -> int:
        """Make the destinations that no object matched the suspects. Returns how many there are.

        Those are the claimed destinations, and any that holds a value from an author who is not in `unsuspected`.
        """
        self._db.execute(_DROP_MATCHED_CLAIMS)
        self._db.execute(_CLAIM_UNMATCHED, unsuspected)
        return self._db.execute("SELECT count(*) FROM (SELECT DISTINCT topic, key FROM claim)").fetchone()[0]

    def suspect_only(self, kinds: Collection[str]) -> None:
        """Make the destinations with a finding of these kinds the only suspects."""
        found = f"FROM finding WHERE kind IN ({', '.join('?' * len(kinds))})"
        self._db.execute(f"DELETE FROM claim WHERE (topic, key) NOT IN (SELECT topic, key {found})", [*kinds])
        self._db.execute(f"INSERT OR IGNORE INTO claim SELECT topic, key, source, object {found}", [*kinds])

    def suspects(self) -> Iterator[tuple[Destination, list[ObjectName]]]:
        """Each suspected destination, with the objects that claim it."""
        rows = self._db.execute("SELECT topic, key, source, object FROM claim ORDER BY topic, key")
        for destination, claims in groupby(rows, lambda row: Destination(*row[:2])):
            yield destination, [ObjectName(source, key) for _topic, _key, source, key in claims if source]

    def record(self, finding: Finding) -> None:
        row = (*finding.destination, str(finding.kind), *(finding.name or (0, "")), finding.detail)
        self._db.execute("INSERT OR REPLACE INTO finding VALUES (?, ?, ?, ?, ?, ?)", row)

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT kind, count(*) FROM finding GROUP BY kind"))

    def findings(self, kind: str, limit: int) -> Iterator[Finding]:
        # By length first, so that numbers come in their order.
        query = "SELECT * FROM finding WHERE kind = ? ORDER BY topic, length(key), key LIMIT ?"
        for topic, key, _kind, source, name, detail in self._db.execute(query, [kind, limit]):
            yield Finding(Destination(topic, key), kind, ObjectName(source, name) if source else None, detail)

    def prescribe(self, name: ObjectName, destination: Destination) -> None:
        """Note that sending this object repairs this destination."""
        self._db.execute("INSERT OR IGNORE INTO remedy VALUES (?, ?, ?, ?)", (*name, *destination))

    def remedies(self, source: int) -> Iterator[tuple[str, Destination]]:
        for name, topic, key in self._db.execute("SELECT object, topic, key FROM remedy WHERE source = ?", [source]):
            yield name, Destination(topic, key)
