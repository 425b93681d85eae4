"""The SQL of a short run: one transaction that reads a few changes, and stores their keys as an unconfirmed send."""

from collections.abc import Collection, Sequence
from typing import Any

from django.db import DatabaseError

from exchange.db import connections
from exchange.db.compiled import Frequent, Statement
from exchange.db.outbox import PAGE_BYTES, Position
from exchange.db.postgresql import change_log, session
from exchange.db.postgresql.locks import fenced_opening
from exchange.db.postgresql.outbox import SINCE_POSITION, since

#: The most keys or changes that a short run takes from one source.
MOST_KEYS = 200
#: The setting in which `queued` leaves its keys for the next statement.
KEYS = "exchange.keys"

# The transaction locks the host's tables and our own rows together, so it must give up before a deadlock is detected.
_SETTINGS = (session.REPEATABLE_READ, *session.READING, *session.INDEXES_ONLY, "SET LOCAL lock_timeout = '100ms'")

_WRITE_AHEAD = """
INSERT INTO exchange_unconfirmedsend (run_id, source_id, keys, of_log)
SELECT %s, %s, to_jsonb(keys), {of_log} FROM batch WHERE {fits}
RETURNING id, set_config('exchange.wrote_ahead', 'yes', true)
"""
# If nothing is about to be produced, the commit need not wait for the disk.
_UNFLUSHED_IF_EMPTY = Frequent("""
SELECT set_config('synchronous_commit', 'off', true)
WHERE current_setting('exchange.wrote_ahead', true) IS DISTINCT FROM 'yes'
""")

_QUEUED = Frequent(f"""
WITH page AS (
    SELECT id, keys, size, via = '' AND NOT forced AND attempts = 0 AS is_plain, created_at FROM exchange_queue
    WHERE source_id = %s AND {SINCE_POSITION.format(rows="exchange_queue WHERE source_id = %s")}
    ORDER BY xid, id LIMIT {MOST_KEYS + 1}
), batch AS (
    SELECT ids, written_ms, ARRAY(
        SELECT key FROM page, json_array_elements_text(keys::json) AS key WHERE fits AND key IS NOT NULL
    ) AS keys FROM (
        SELECT array_agg(id) AS ids, (date_part('epoch', min(created_at)) * 1000)::bigint AS written_ms,
               bool_and(is_plain) AND greatest(count(*), sum(size)) <= %s
               AND sum(octet_length(keys)) < {PAGE_BYTES} AS fits
        FROM page
    ) AS summary
), ahead AS ({_WRITE_AHEAD.format(of_log="false", fits="cardinality(keys) > 0")})
SELECT (SELECT id FROM ahead), ids IS NOT NULL, json_build_array(keys, ids, written_ms)::text,
       set_config('{KEYS}', keys::text, true)
FROM batch
""")

_LOGGED = Frequent(f"""
WITH batch AS (
    SELECT array_agg(key ORDER BY id) AS keys, string_agg(parts, E'\\x1f' ORDER BY id) AS parts,
           count(parts) = count(*) AND count(*) BETWEEN 1 AND %s AS fits, bool_or(may_be_late) AS may_be_late
    FROM (
        SELECT id, key, may_be_late, CASE
            WHEN origin = tableoid::bigint AND {change_log.SIZE} + octet_length(key) + octet_length(context) < %s
            THEN {change_log.SEPARATED} END AS parts
        FROM {change_log.WAITING} LIMIT {MOST_KEYS + 1}
    ) AS page
), ahead AS ({_WRITE_AHEAD.format(of_log="true", fits="fits")})
SELECT (SELECT id FROM ahead), keys IS NOT NULL, may_be_late,
       CASE WHEN fits THEN to_json(keys)::text END, CASE WHEN fits THEN parts END
FROM batch
""")


def queued(run_id: int, source_id: int, after: Position | None, most: int) -> Statement:
    """Takes the source's whole queue, if it has up to `most` keys and they are all new and direct registrations.

    Its row has the unconfirmed send's id or null, whether anything waits, and as JSON the keys, the queue rows' ids
    and the time of the oldest.
    """
    return _QUEUED, (source_id, *since(after), source_id, most, run_id, source_id)


def logged(run_id: int, source_id: int, after: Position | None, most: int, each: int) -> Statement:
    """Takes the source's whole log, if it has up to `most` changes, all made here and of less than `each` bytes.

    Its row begins like that of `queued`, and goes on with whether any change may have been logged out of order, and
    with the arguments of `change_log.parse`.
    """
    return _LOGGED, (most, each, source_id, *since(after), source_id, run_id, source_id)


def execute(
    lease_id: int, tables: Collection[str], writes: Sequence[Statement], queries: Sequence[Statement]
) -> list[list[Any]] | None:
    """Run the statements in one snapshot and one round trip, and commit. `tables` are those of the host.

    Returns the rows of `queries`, or None if the transaction was rolled back. That happens if the lease is lost, the
    run is cancelled or a statement fails. An error is raised only if the outcome is unknown.
    """
    connection = connections.current()
    first = [*fenced_opening(lease_id, durable=True, unless_cancelled=True), *writes]
    # LOCK takes no snapshot. So no table can be rewritten after the snapshot, which would make it look empty.
    locking = [f"LOCK {', '.join(tables)} IN ACCESS SHARE MODE".replace("%", "%%")] if tables else []
    settings = [*_SETTINGS, *session.of_lease(lease_id), *locking]
    statements = [*first, *queries, (_UNFLUSHED_IF_EMPTY, ())]
    try:
        return session.execute(connection, settings, statements, unread=len(first))[: len(queries)]
    except DatabaseError as error:
        # Only the server's own report of an error proves a rollback, and only if the session outlives it.
        if not getattr(error.__cause__, "sqlstate", None) or not connection.is_usable():
            raise
        return None
