"""The settings of our transactions, which override the host role's, and running many statements in one round trip."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import ClientCursor
from psycopg.pq import TransactionStatus

from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.db.postgresql import prepared

# At a stricter level our transactions would fail one another, and could cause the host's to be aborted.
READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
REPEATABLE_READ = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
# Each of our statements does a bounded amount of work, and this is far more than any needs.
STATEMENT_TIMEOUT = "SET LOCAL statement_timeout = '10min'"
# Until a vacuum, a busy queue is mostly dead rows, and its statistics are always stale. Only a plain index scan marks
# dead index entries, so that later scans skip them.
INDEXES_ONLY = (
    "SET LOCAL enable_seqscan = off",
    "SET LOCAL enable_bitmapscan = off",
    "SET LOCAL jit = off",
    "SET LOCAL plan_cache_mode = force_generic_plan",
)
#: For transactions that read the host's tables.
READING = (
    STATEMENT_TIMEOUT,
    # Fail instead of silently hiding rows, which would pass for deleted.
    "SET LOCAL row_security = off",
    "SET LOCAL extra_float_digits = 1",
)
_OWN_TRANSACTION = (READ_COMMITTED, STATEMENT_TIMEOUT, *INDEXES_ONLY)


def may_idle(connection: BaseDatabaseWrapper, limit: str = "0") -> list[str]:
    settings = [f"SET LOCAL idle_in_transaction_session_timeout = '{limit}'"]
    if connection.pg_version >= 170000:  # type: ignore[attr-defined]
        settings.append("SET LOCAL transaction_timeout = 0")
    return settings


def application_name(lease_id: int) -> str:
    return f"kafkabus lease {lease_id}"


def of_lease(lease_id: int | None) -> list[str]:
    """Name the transaction after its lease. The name shows in pg_stat_activity, even behind PgBouncer."""
    return [f"SET LOCAL application_name = '{application_name(lease_id)}'"] if lease_id else []


def execute(
    connection: BaseDatabaseWrapper,
    before: Sequence[str],
    statements: Sequence[Statement] = (),
    after: Sequence[str] = (),
) -> list[list[Any]]:
    """Run everything in one round trip, and return the rows of each of `statements`.

    Outside a transaction, PostgreSQL runs them as one, so SET LOCAL in `before` applies to them all.
    """
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    results = []
    # A ClientCursor puts the parameters into the text, which is the only way to send several statements together.
    with connection.wrap_database_errors, prepared.watched(connection), ClientCursor(connection.connection) as cursor:
        texts = prepared.calls(connection, [sql for sql, _ in statements], partial(prepare, cursor, before))
        cursor.execute(";".join([*before, *texts, *after]), [value for _, values in statements for value in values])
        for number in range(len(before), len(before) + len(statements)):
            cursor.set_result(number)
            results.append([] if cursor.rownumber is None else cursor.fetchall())
    return results


def send(statements: Sequence[Statement], settings: Sequence[str] = ()) -> list[list[Any]]:
    """Run statements on our tables in their own transaction. Inside the caller's, our settings are not applied."""
    connection = connections.current()
    if connection.get_autocommit():
        return execute(connection, [*_OWN_TRANSACTION, *settings], statements)
    with transaction.atomic():
        return execute(connection, [], statements)


def prepare(cursor: ClientCursor[Any], settings: Sequence[str], preparing: str) -> None:
    """PREPARE may wait for a table's lock. In a transaction of its own, it gets the time-outs among `settings`."""
    raw = cursor.connection
    is_alone = raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE
    timeouts = [one for one in settings if one.startswith("SET LOCAL") and "_timeout" in one]
    cursor.execute(";".join([*timeouts, preparing]) if is_alone else preparing)
