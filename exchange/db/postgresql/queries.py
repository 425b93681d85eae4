"""The hot SQL of export, each statement with its reason."""

# The lock's transaction idles for the whole run, whatever the server's limits are. Keep-alives free the
# bus within a minute of its machine vanishing. Not every version has every setting.
BEGIN_LOCK = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config(name, value, true)
FROM (VALUES ('statement_timeout', '0'), ('lock_timeout', '0'), ('idle_in_transaction_session_timeout', '0'),
             ('transaction_timeout', '0'), ('tcp_keepalives_idle', '20'), ('tcp_keepalives_interval', '10'),
             ('tcp_keepalives_count', '3')) AS wanted (name, value)
WHERE current_setting(name, true) IS NOT NULL
"""

# pg_class is read in the snapshot and pg_relation_filenode() outside it. The locks name every table that
# the transaction has read, a hook's too, and keep it from being rewritten until the transaction ends.
REWRITTEN = """
SELECT held.relation::regclass::text
FROM pg_locks AS held LEFT JOIN pg_class AS seen ON seen.oid = held.relation
WHERE held.pid = pg_backend_pid() AND held.locktype = 'relation' AND held.relation >= 16384
  AND (seen.oid IS NULL OR seen.relkind IN ('r', 'm') AND seen.relfilenode <> pg_relation_filenode(seen.oid))
LIMIT 1
"""

# Ids begin with the time, so the list of a key's ids sorts by its first change. A new change has no
# due_at, which makes an object that was set aside due again and its attempts 0.
_WAITING = """
SELECT key COLLATE "C", string_agg(id::text, ',') COLLATE "C", bool_or(forced), min(attempts), {via}
FROM {rows}
GROUP BY 1{by_via}
HAVING bool_or(due_at IS NULL OR due_at <= statement_timestamp())
ORDER BY {order}
"""
# Sorting by one column takes half the time of sorting by two.
_EXACT = {"via": "''", "by_via": "", "order": "2"}
_OF_SOURCE = "exchange_registration WHERE source_id = %s"
WAITING_EXACT = _WAITING.format(rows=f"{_OF_SOURCE} AND via = ''", **_EXACT)
WAITING_INDIRECT = _WAITING.format(
    rows=f"{_OF_SOURCE} AND via <> ''", via='via COLLATE "C"', by_via=", 5", order="5, 2"
)
# A continuous run's usual backlog needs no cursor, and has nothing to resolve.
WAITING_FEW = f"WITH few AS (SELECT * FROM {_OF_SOURCE} LIMIT 1000)" + _WAITING.format(
    rows="few WHERE (SELECT count(*) < 1000 AND bool_and(via = '') FROM few)", **_EXACT
)

# Until a vacuum, a busy queue's index is mostly dead entries. A plain scan marks them and then skips them,
# while a bitmap scan visits them all each time.
PAST_DEAD_ROWS = "SET LOCAL enable_bitmapscan = off"
UNFLUSHED = "SET LOCAL synchronous_commit = off"
MICROSECONDS = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

# In a subquery, so that the planner does not weigh each id. Just after a vacuum it takes the table for empty,
# and would compare every row with every id.
DELETE_REGISTRATIONS = """
SET LOCAL enable_seqscan = off;
DELETE FROM exchange_registration WHERE id = ANY((SELECT string_to_array(%s, ','))::uuid[]);
SET LOCAL enable_seqscan TO DEFAULT
"""

# The new id matters: a run that saw the old rows, and settles late, must not take a newer change with them.
COMPACT_REGISTRATIONS = """
WITH repeated AS (
    SELECT via, key FROM exchange_registration WHERE source_id = %(source)s GROUP BY 1, 2 HAVING count(*) > 1
), merged AS (
    DELETE FROM exchange_registration AS r USING repeated
    WHERE r.source_id = %(source)s AND r.via = repeated.via AND r.key = repeated.key
    RETURNING r.*
)
INSERT INTO exchange_registration (id, source_id, via, key, forced, attempts, due_at, created_at)
SELECT (left(min(id::text COLLATE "C"), 18) || right(gen_random_uuid()::text, 18))::uuid, %(source)s, via, key,
       bool_or(forced), min(attempts), CASE WHEN bool_and(due_at IS NOT NULL) THEN min(due_at) END, min(created_at)
FROM merged GROUP BY via, key
"""

# Keys travel as one JSON text, which costs Python far less than an array of parameters.
HASHES = """
SELECT key, CASE WHEN created_at > %s THEN digest END FROM exchange_messagehash
WHERE source_id = %s AND key = ANY(ARRAY(SELECT json_array_elements_text(%s::json)))
"""
