"""The SQL of a short run: one statement that reads a few changes, and stores their keys as an unconfirmed send."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from exchange.db.compiled import Statement
from exchange.db.outbox import PAGE_BYTES, Position
from exchange.db.postgresql import change_log, locks, outbox, session
from exchange.db.postgresql.documents import Renderer
from exchange.db.postgresql.prepared import Expiring
from exchange.db.postgresql.repeated import RepeatedQuery
from exchange.mapping.tables.finding import TableVersions

#: The most keys or changes that a short run takes from one source.
MOST_KEYS = 200

# The transaction locks the host's tables and our lease together, so it must give up before a deadlock is detected.
_SETTINGS = (session.READ_COMMITTED, *session.READING, *session.INDEXES_ONLY, "SET LOCAL lock_timeout = '100ms'")

# The transaction ids that the run before did not see, as ranges. Rows of any other id are sent, though they may not be
# deleted yet. A setting carries the ranges, so that the rest of the round trip's text never changes.
_SET_UNSEEN = b"""SET LOCAL exchange.unseen = '{%b"[%d,9223372036854775807)"}';"""
_UNSEEN = """
unnest(current_setting('exchange.unseen')::int8range[]) AS span,
LATERAL (SELECT {columns} FROM {rows} AND xid >= lower(span) AND xid < upper(span) {then}) AS unseen
"""

_QUEUE = "exchange_queue WHERE source_id = {}"
_LOG = "exchange_change WHERE source_id = {} AND state = ''"
_EVENTS = "exchange_event AS event WHERE coalesce(bus_id, 0) = %s"

# Without keys, the CASE leaves the lease's row alone. The transaction then writes nothing, and takes no transaction id.
_WRITE_AHEAD = f"""
exchange_ahead_{{n}} AS (
    INSERT INTO exchange_unconfirmedsend (run_id, source_id, keys, of_log)
    SELECT %s, %s, to_jsonb(keys), %s FROM exchange_batch_{{n}}
    WHERE CASE WHEN {{fits}} THEN EXISTS ({locks.UNCANCELLED}) END
    RETURNING id, CASE WHEN {locks.SKIPS_FLUSH} THEN {locks.FLUSH} END
)"""

_QUEUE_PAGE = _UNSEEN.format(
    columns="id, keys, size, via = '' AND NOT forced AND attempts = 0 AS is_plain, created_at",
    rows=_QUEUE.format("%s"),
    then=f"ORDER BY xid, id LIMIT {MOST_KEYS + 1}",
)
_QUEUED = f"""
exchange_page_{{n}} AS (SELECT unseen.* FROM {_QUEUE_PAGE} LIMIT {MOST_KEYS + 1}),
exchange_batch_{{n}} AS (
    SELECT ids, written_ms, ARRAY(
        SELECT key FROM exchange_page_{{n}}, json_array_elements_text(keys::json) AS key WHERE fits AND key IS NOT NULL
    ) AS keys FROM (
        SELECT array_agg(id) AS ids, (date_part('epoch', min(created_at)) * 1000)::bigint AS written_ms,
               bool_and(is_plain) AND greatest(count(*), sum(size)) <= %s
               AND sum(octet_length(keys)) < {PAGE_BYTES} AS fits
        FROM exchange_page_{{n}}
    ) AS summary
)"""

_LOG_PAGE = _UNSEEN.format(
    columns=f"""id, key, may_be_late, CASE
        WHEN origin = tableoid::bigint AND {change_log.SIZE} + octet_length(key) + octet_length(context) < %s
        THEN {change_log.SEPARATED} END AS parts""",
    rows=_LOG.format("%s"),
    then="OFFSET 0",
)
_LOGGED = f"""
exchange_batch_{{n}} AS (
    SELECT array_agg(key) AS keys, string_agg(parts, E'\\x1f') AS parts,
           count(parts) = count(*) AND count(*) BETWEEN 1 AND %s AS fits, bool_or(may_be_late) AS may_be_late
    FROM (SELECT * FROM (SELECT unseen.* FROM {_LOG_PAGE} LIMIT {MOST_KEYS + 1}) AS page ORDER BY id) AS ordered
)"""


class _Statement(Expiring):
    # Planning it takes as long as several runs do. Its scans are forced onto indexes, so its plan ages well.
    lifetime = 30


class Take(NamedTuple):
    """One source's part of the statement."""

    source_id: int
    #: Defines `exchange_batch_<source id>`, which has one row, with the array `keys`.
    batch: Statement
    #: A condition on that row, for whether the batch can be sent.
    fits: str
    #: Five texts, and the FROM clause that gives them. The first is null if nothing waits.
    result: str
    #: The host's tables that it reads.
    tables: Sequence[str] = ()


class Taken(NamedTuple):
    """What a run has found in one source."""

    #: The unconfirmed send. There is none if the batch does not fit, the lease is lost or the run is cancelled.
    send_id: int | None
    columns: list[Any]


class Unread(NamedTuple):
    """What a bus's short runs do not read. A change in any of it takes a full run."""

    bus_id: int
    #: The rows of `Outbox.version` for the settings in use.
    version: list[list[Any]]
    #: The versions of the watched tables that have no model.
    tables: TableVersions
    #: The ids of sources, for their queues and for their change logs.
    queues: Sequence[int]
    logs: Sequence[int]


def queued(source_id: int, most: int, renderer: Renderer, each: int) -> Take:
    """Takes all that is new in the source's queue, if that is up to `most` keys of new and direct registrations.

    Its columns are a JSON array of the keys, the queue rows' ids and the oldest's time, and a row for `Renderer.parse`.
    """
    result = f"""
        CASE WHEN ids IS NOT NULL THEN json_build_array(batch.keys, ids, written_ms)::text END, rendered.*
        FROM exchange_batch_{source_id} AS batch, LATERAL ({renderer.of_keys("batch.keys", each)}) AS rendered
    """
    batch = _QUEUED.format(n=source_id), (source_id, most)
    return Take(source_id, batch, "cardinality(keys) > 0", result, renderer.tables)


def logged(source_id: int, most: int, each: int) -> Take:
    """Takes all that is new in the source's log, if that is up to `most` changes, made here and under `each` bytes.

    Its columns say whether any change may have been logged out of order, and are then those for `change_log.parse`.
    """
    result = f"""
        may_be_late::text, CASE WHEN fits THEN to_json(keys)::text END, CASE WHEN fits THEN parts END, NULL, NULL
        FROM exchange_batch_{source_id}
    """
    return Take(source_id, (_LOGGED.format(n=source_id), (most, each, source_id)), "fits", result)


class Query:
    """The statement of a series of short runs, which all begin at or after the position `start`."""

    def __init__(
        self, lease_id: int, run_id: int, start: Position, unread: Unread, takes: Sequence[Take], *, of_log: bool
    ) -> None:
        self._tables, self._sources = unread.tables, len(takes)
        # LOCK takes no snapshot. So no table can be rewritten after the snapshot, which would make it look empty.
        tables = ", ".join({table: None for take in takes for table in take.tables}).replace("%", "%%")
        locking = [f"LOCK {tables} IN ACCESS SHARE MODE"] if tables else []
        ctes, parameters = [], list[Any]()
        for take in takes:
            ctes += [take.batch[0], _WRITE_AHEAD.format(n=take.source_id, fits=take.fits)]
            parameters += [*take.batch[1], run_id, take.source_id, of_log, lease_id]
        checking, to_check = _checking(start, unread)
        rows = (f"SELECT (SELECT id::text FROM exchange_ahead_{take.source_id}), {take.result}" for take in takes)
        sql = _Statement(f"WITH {', '.join(ctes)} {' UNION ALL '.join([checking, *rows])}")
        settings = [*_SETTINGS, *session.of_lease(lease_id), *locking]
        self._query = RepeatedQuery(settings, (sql, (*parameters, *to_check)))

    def execute(self, after: Position) -> tuple[Position | None, list[Taken]]:
        """Returns the snapshot's position, and an item for each source.

        There is no position if anything unread has changed, or if the statement failed.
        """
        spans = b"".join([b'"[%d,%d]",' % (xid, xid) for xid in after.in_progress])
        rows: list[list[Any]] | None = self._query.execute(_SET_UNSEEN % (spans, after.xmax))
        if rows is None:
            return None, [Taken(None, [None])] * self._sources
        snapshot, taken_ms, is_unchanged, versions = rows[0][:4]
        taken = [Taken(send_id and int(send_id), columns) for send_id, *columns in rows[1:]]
        if is_unchanged != b"true" or (self._tables.statements and not self._tables.match([orjson.loads(versions)])):
            return None, taken
        _, xmax, listed = snapshot.split(b":")
        in_progress = list(map(int, listed.split(b","))) if listed else []
        return Position(after.server, int(xmax), in_progress, after.events_left, int(taken_ms)), taken


def _checking(start: Position, unread: Unread) -> Statement:
    """The first row: the snapshot, its time, whether all that is unread is as before, and the tables' versions."""
    [[(version,)]] = unread.version
    tests = [f"{outbox.SERVER} = %s", f"({outbox.VERSION}) = %s"]
    parameters = [start.server, unread.bus_id, version]
    # An event that was left behind falls due without a new transaction.
    events = f"{_EVENTS} AND {outbox.IS_DUE}" if start.events_left else _any_unseen(_EVENTS)
    tests.append(f"NOT EXISTS (SELECT FROM {events})")
    parameters.append(unread.bus_id)
    for rows, source_ids in ((_QUEUE, unread.queues), (_LOG, unread.logs)):
        if source_ids:
            of_sources = f"unnest(%s::bigint[]) AS source (id), {_any_unseen(rows.format('source.id'))}"
            tests.append(f"NOT EXISTS (SELECT FROM {of_sources})")
            parameters.append(outbox.int_array(source_ids))
    versions = "NULL"
    for query, values in unread.tables.statements:
        versions = f"(SELECT coalesce(json_agg(ARRAY[a, b, c]), '[]') FROM ({query}) AS version (a, b, c))"
        parameters += values
    columns = ["pg_current_snapshot()", outbox.NOW_MS, " AND ".join(tests), versions, "NULL", "NULL"]
    return "SELECT " + ", ".join(f"({column})::text" for column in columns), tuple(parameters)


def _any_unseen(rows: str) -> str:
    return _UNSEEN.format(columns="", rows=rows, then="OFFSET 0")
