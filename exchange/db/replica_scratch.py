"""What verifying a replica adds to the scratch file: whole messages, and the replica's rows that they are about."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from exchange.db.scratch import Destination, ObjectName, Scratch

# Executed one by one, since executescript() would commit.
_SCHEMA = (
    # A message that replaces another gets a new id. A message without a key replaces none.
    """
    CREATE TEMP TABLE last (
        id INTEGER PRIMARY KEY AUTOINCREMENT, topic, key, partition, offset, timestamp,
        fingerprint, subject, sequence, is_dead, headers, value, UNIQUE (topic, key)
    )
    """,
    "CREATE TEMP TABLE version (subject PRIMARY KEY, sequence) WITHOUT ROWID",
    "CREATE TEMP TABLE delivery (identity PRIMARY KEY) WITHOUT ROWID",
    "CREATE TEMP TABLE naming (source, object, id, PRIMARY KEY (source, object, id)) WITHOUT ROWID",
    "CREATE UNIQUE INDEX temp.object_once ON object (source, key)",
)

_ADVANCE = """
INSERT INTO version VALUES (?, ?)
ON CONFLICT (subject) DO UPDATE SET sequence = excluded.sequence WHERE sequence <= excluded.sequence
"""

# Offsets do not order messages of different partitions. One sender's `ce_sequence` does, or else the timestamp.
_KEEP = """
INSERT OR REPLACE INTO last SELECT NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11
WHERE NOT EXISTS (
    SELECT 1 FROM last
    WHERE topic = ?1 AND key = ?2 AND partition <> ?3 AND timestamp > ?5 AND NOT (subject = ?7 AND sequence < ?8)
)
"""

_NAMING = """
SELECT id, topic, key, partition, offset, timestamp, fingerprint, subject, sequence, is_dead, '', NULL
FROM naming JOIN last USING (id) WHERE source = ? AND object = ? ORDER BY id
"""

_UNNAMED = """
SELECT source, key FROM object
WHERE NOT EXISTS (SELECT 1 FROM naming JOIN last USING (id) WHERE source = object.source AND object = object.key)
"""


class Last(NamedTuple):
    """A key's last message, as an administrator may have corrected it."""

    id: int
    topic: str
    key: bytes | None
    partition: int | None = None
    offset: int | None = None
    timestamp: int = -1
    fingerprint: int | None = None
    #: The subject and sequence as in the `Version` model. Both are empty without a `ce_sequence`.
    subject: str = ""
    sequence: str = ""
    #: Whether the message was dead when it was read.
    is_dead: bool = False
    #: Packed as in the inbox.
    headers: str = "[]"
    value: bytes | None = None

    @property
    def destination(self) -> Destination:
        return Destination(self.topic, f"{self.partition}:{self.offset}".encode() if self.key is None else self.key)

    def follows(self, other: "Last") -> bool:
        if (self.topic, self.partition) == (other.topic, other.partition):
            return (self.offset or 0) > (other.offset or 0)
        return self.timestamp >= other.timestamp


class ReplicaScratch(Scratch):
    """Here `ObjectName.source` is the number of a replica's table, or 0 for a message that names no row."""

    def __init__(self) -> None:
        super().__init__()
        for statement in _SCHEMA:
            self._db.execute(statement)

    def is_first(self, identity: str) -> bool:
        return bool(self._db.execute("INSERT OR IGNORE INTO delivery VALUES (?)", [identity]).rowcount)

    def keep(self, message: Last) -> None:
        """Store the message as its key's last, unless the key has had a newer state."""
        if not message.subject or self._db.execute(_ADVANCE, (message.subject, message.sequence)).rowcount:
            self._db.execute(_KEEP, message[1:])

    def holds(self, destination: Destination) -> bool:
        return bool(self._db.execute("SELECT 1 FROM last WHERE topic = ? AND key = ?", destination).fetchone())

    def kept_after(self, message_id: int) -> Iterator[Last]:
        return map(Last._make, self._db.execute("SELECT * FROM last WHERE id > ? ORDER BY id", [message_id]))

    def whole(self, message: Last) -> Last:
        return Last._make(self._db.execute("SELECT * FROM last WHERE id = ?", [message.id]).fetchone())

    def make_tombstone(self, message: Last) -> Last:
        self._db.execute("UPDATE last SET value = NULL WHERE id = ?", [message.id])
        return message._replace(value=None)

    def name(self, namings: Iterable[tuple[ObjectName, Last]]) -> None:
        self._db.executemany("INSERT INTO naming VALUES (?, ?, ?)", ((*name, one.id) for name, one in namings))

    def naming(self, name: ObjectName) -> Last | None:
        """The row's last message, without its headers and value. Several keys may name one row."""
        latest = None
        for message in map(Last._make, self._db.execute(_NAMING, name)):
            if latest is None or message.follows(latest):
                latest = message
        return latest

    def unnamed(self) -> Iterator[ObjectName]:
        """The added objects that no message names."""
        return map(ObjectName._make, self._db.execute(_UNNAMED))

    def suspect(self, names: Iterable[ObjectName]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO claim VALUES ('', '', ?, ?)", names)

    def suspected(self) -> tuple[Iterator[ObjectName], int]:
        """The suspected rows, and how many there are."""
        (count,) = self._db.execute("SELECT count(*) FROM claim").fetchone()
        return map(ObjectName._make, self._db.execute("SELECT source, object FROM claim")), count

    def suspect_again(self, kind: str) -> tuple[Iterator[ObjectName], int]:
        """Make the rows with a finding of this kind the only suspects, and return them as `suspected` does."""
        self._db.execute("DELETE FROM claim")
        self._db.execute(
            "INSERT OR IGNORE INTO claim SELECT '', '', source, object FROM finding WHERE kind = ?", [kind]
        )
        return self.suspected()

    def acquit(self, destination: Destination) -> None:
        self._db.execute("DELETE FROM finding WHERE topic = ? AND key = ?", destination)

    def prescribed(self) -> Iterator[ObjectName]:
        return map(ObjectName._make, self._db.execute("SELECT source, object FROM remedy"))
