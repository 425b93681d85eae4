"""The export's SQL. Most methods only build statements, so that a batch's writes can share one round trip."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson
from django.db import connection
from more_itertools import chunked

from exchange.db.compiled import Frequent, Statement
from exchange.models.outgoing import INDEXED_KEY_LENGTH

#: A page of the queue ends after PAGE_ROWS rows, or with the row that takes its keys past PAGE_BYTES.
PAGE_ROWS, PAGE_BYTES = 2000, 2**20
#: How many values of `ce_sequence` are reserved at a time.
SEQUENCE_BLOCK = 1000
JOURNAL_COLUMNS = """
bus_id, run_id, model, status, text, topic, key, partition, "offset", message_id,
size, keys, partitions, offsets, message_ids, committed_ms
"""
#: An event is due unless it is set aside, or another event of its key is.
EVENT_IS_DUE = """
(event.due_at IS NULL OR event.due_at <= {now}) AND NOT EXISTS (
    SELECT 1 FROM exchange_event AS ahead WHERE {same_bus} AND ahead.due_at > {now}
    AND ahead.topic_suffix = event.topic_suffix AND ahead.key = event.key
)
"""
# The coalesce() matches an expression index, and keeps the planner from using the plain index on bus_id.
EVENTS = """
SELECT min(id), max(id), count(*), count(*) FILTER (WHERE {is_due})
FROM exchange_event AS event WHERE coalesce(bus_id, 0) = %s
"""
_ROWS_PER_INSERT = 500


class Position(NamedTuple):
    """A snapshot whose queue rows have all been sent. Only transactions that it did not see can have added more.

    A poll starts from here, and so skips the deleted rows that vacuum cannot remove while some other client holds an
    old snapshot.
    """

    #: Identifies the server, since transaction ids mean nothing on another one.
    server: str
    #: The first transaction that had not begun.
    xmax: int
    in_progress: Sequence[int]
    #: Whether events were left unsent behind a failed one. The next run then looks at all of the bus's events.
    events_left: bool = False
    #: When the snapshot was taken by the database's clock, in milliseconds since 1970.
    taken_ms: int = 0


class QueuedKeys(NamedTuple):
    """One row of the queue."""

    id: str
    keys: str
    via: str
    forced: bool
    attempts: int
    #: The writer's transaction id. The queue is ordered by `xid` and `id`.
    xid: int
    #: When the row was written, in milliseconds since 1970.
    written_ms: int


class Events(NamedTuple):
    """A summary of the events that wait on a bus."""

    first_id: int
    last_id: int
    total: int
    due: int


class Outbox(ABC):
    #: SQL to put after a column, to test it against a list of values that is passed as one parameter.
    ANY_ROW_ID: str
    ANY_ID: str
    ANY_TEXT: str
    #: A table with the column `value`, made from a list of texts that is passed as one parameter.
    TEXTS: str
    #: The start of a key, spelled exactly as in the index exchange_registration_key.
    KEY_START: str
    MICROSECONDS: str

    @abstractmethod
    def version(self, bus_id: int) -> list[Statement]:
        """Statements whose rows change whenever a setting changes that the bus's runs depend on."""

    @abstractmethod
    def position(self) -> Statement:
        """Selects the Position of the snapshot that it runs in, or no row if there is none."""

    @abstractmethod
    def page(self, source_id: int, after: QueuedKeys | Position | None) -> Statement:
        """Selects the next page of the source's queue as QueuedKeys, oldest first."""

    @abstractmethod
    def events(self, bus_id: int, after: Position | None) -> Statement:
        """Selects one row with the fields of Events."""

    @abstractmethod
    def waiting_buses(self, bus_ids: Iterable[int], positions: Mapping[int, Position]) -> Statement:
        """Selects those of the buses that have changes or due events. `positions` override the stored positions."""

    @abstractmethod
    def hashes(self, source_id: int, keys: list[str], since: dt.datetime) -> dict[str, bytes | None]:
        """The stored hashes of these keys. A hash that is older than `since` is given as None."""

    @abstractmethod
    def store_hashes(self, source_id: int, digests: Mapping[str, bytes], *, are_new: bool) -> list[Statement]:
        """`are_new` promises that none of these keys has a hash, or gets one meanwhile, which allows a plain INSERT."""

    @abstractmethod
    def row_ids(self, ids: Sequence[str]) -> str:
        """The parameter for ANY_ROW_ID. The ids are UUID texts, with or without hyphens."""

    def drop_hashes(self, source_id: int, keys: Sequence[str]) -> Statement:
        return f"DELETE FROM exchange_messagehash WHERE source_id = %s AND key {self.ANY_TEXT}", (source_id, json(keys))

    def matches(self, source_id: int, keys: Sequence[str]) -> Statement:
        """Selects those of the keys that are remembered as having matched the source's filter."""
        return f"SELECT key FROM exchange_match WHERE source_id = %s AND key {self.ANY_TEXT}", (source_id, json(keys))

    def add_matches(self, source_id: int, keys: Iterable[str]) -> list[Statement]:
        listed = sorted(keys)  # Sorted, so that two writers with some keys in common cannot deadlock.
        sql = f"INSERT INTO exchange_match (source_id, key) SELECT %s, value FROM {self.TEXTS} ON CONFLICT DO NOTHING"
        return [(sql, (source_id, json(listed)))] if listed else []

    def drop_matches(self, source_id: int, keys: Sequence[str]) -> list[Statement]:
        sql = f"DELETE FROM exchange_match WHERE source_id = %s AND key {self.ANY_TEXT}"
        return [(sql, (source_id, json(keys)))] if keys else []

    def store_row(
        self,
        source_id: int,
        row_id: str,
        keys: Sequence[str],
        *,
        via: str,
        forced: bool,
        attempts: int,
        age_of: str,
        traces: str | None = None,
    ) -> Statement:
        """Add a queue row that inherits the age of the row `age_of`, or update the row if `row_id` exists.

        Without `traces`, an updated row keeps its trace context.
        """
        sql = """
            INSERT INTO exchange_queue (id, source_id, keys, size, via, forced, attempts, trace_context, created_at)
            VALUES (%s, %s, %s, %s, %s, %s, %s, %s,
                    coalesce((SELECT created_at FROM exchange_queue WHERE id = %s), CURRENT_TIMESTAMP))
            ON CONFLICT (id) DO UPDATE
            SET keys = excluded.keys, size = excluded.size, forced = excluded.forced, attempts = excluded.attempts,
                trace_context = coalesce(excluded.trace_context, exchange_queue.trace_context)
        """
        return sql, (row_id, source_id, json(keys), len(keys), via, forced, attempts, traces, age_of)

    def trace_contexts(self, table: str, ids: Sequence[str]) -> Statement:
        """Selects the id and trace context of each of these rows that has one."""
        sql = f"SELECT CAST(id AS text), trace_context FROM {table} WHERE id {self.ANY_ROW_ID} AND trace_context <> ''"
        return Frequent(sql), (self.row_ids(ids),)

    def drop_rows(self, ids: Sequence[str]) -> Statement:
        return Frequent(f"DELETE FROM exchange_queue WHERE id {self.ANY_ROW_ID}"), (self.row_ids(ids),)

    def set_aside(self, rows: Sequence[tuple[str, int, str, bool, int, dt.datetime]]) -> list[Statement]:
        stored = [(*row[:-1], connection.ops.adapt_datetimefield_value(row[-1])) for row in rows]
        return _insert("exchange_registration (id, source_id, key, forced, attempts, due_at)", stored)

    def drop_set_aside(self, source_id: int, keys: Sequence[str]) -> Statement:
        sql = f"""
            DELETE FROM exchange_registration
            WHERE source_id = %s AND attempts > 0 AND {self.KEY_START} {self.ANY_TEXT} AND key {self.ANY_TEXT}
        """
        return Frequent(sql), (source_id, json([key[:INDEXED_KEY_LENGTH] for key in keys]), json(keys))

    def add_unconfirmed(self, run_id: int, source_id: int, keys: Sequence[str], *, of_log: bool = False) -> Statement:
        """Inserts an UnconfirmedSend, and returns its id."""
        sql = """
            INSERT INTO exchange_unconfirmedsend (run_id, source_id, keys, of_log) VALUES (%s, %s, %s, %s) RETURNING id
        """
        return Frequent(sql), (run_id, source_id, json(keys), of_log)

    def drop(self, table: str, ids: Iterable[int]) -> Statement:
        return Frequent(f"DELETE FROM {table} WHERE id {self.ANY_ID}"), (json(list(ids)),)

    def postpone_event(self, event_id: int, attempts: int, due_at: dt.datetime) -> Statement:
        due = connection.ops.adapt_datetimefield_value(due_at)
        return "UPDATE exchange_event SET attempts = %s, due_at = %s WHERE id = %s", (attempts, due, event_id)

    def change_shared_batch(self, pk: int, batch: str) -> Statement:
        return "UPDATE exchange_sharedbatch SET batch = %s WHERE id = %s", (batch, pk)

    def add_to_journal(self, rows: Sequence[tuple[Any, ...]]) -> list[Statement]:
        return _insert(f"exchange_outgoingmessage ({JOURNAL_COLUMNS})", rows)

    def count(self, run_id: int, counts: Mapping[str, int]) -> Statement:
        """Add the counts to the run's columns of the same names."""
        changes = ", ".join(f"{name} = {name} + %s" for name in counts)
        return f"UPDATE exchange_exportrun SET {changes} WHERE id = %s", (*counts.values(), run_id)

    def reserve_sequence(self, bus_id: int) -> Statement:
        """Reserves a block of `ce_sequence` values, and returns its last.

        The values follow the clock, so they keep growing even after a backup is restored.
        """
        sql = f"""
            INSERT INTO exchange_busstate AS state (bus_id, sequence, streak)
            VALUES (%s, {self.MICROSECONDS} + {SEQUENCE_BLOCK}, 0)
            ON CONFLICT (bus_id) DO UPDATE SET sequence = CASE
                WHEN excluded.sequence > state.sequence + {SEQUENCE_BLOCK} THEN excluded.sequence
                ELSE state.sequence + {SEQUENCE_BLOCK} END
            RETURNING sequence
        """
        return sql, (bus_id,)

    def store_position(self, bus_id: int, position: Position | None) -> Statement:
        stored = position and json(position._asdict())
        return "UPDATE exchange_busstate SET position = %s WHERE bus_id = %s", (stored, bus_id)

    def store_failures_in_a_row(self, bus_id: int, count: int) -> Statement:
        return "UPDATE exchange_busstate SET streak = %s WHERE bus_id = %s", (count, bus_id)


def json(value: Any) -> str:
    """Lists travel as one JSON text, which costs Python far less than an array of parameters."""
    return orjson.dumps(value).decode()


def _insert(target: str, rows: Sequence[tuple[Any, ...]]) -> list[Statement]:
    statements = []
    for some in chunked(rows, _ROWS_PER_INSERT):
        marks = ", ".join([f"({', '.join(['%s'] * len(some[0]))})"] * len(some))
        statements.append((f"INSERT INTO {target} VALUES {marks}", tuple(value for row in some for value in row)))
    return statements
