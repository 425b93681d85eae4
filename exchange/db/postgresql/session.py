"""The settings of our transactions, which override the host role's, and running many statements in one round trip."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import abc, generators
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.db.postgresql import prepared

# At a stricter level our transactions would fail one another, and could cause the host's to be aborted.
READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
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
    return _submit(connection, before, statements, after)()


def send(statements: Sequence[Statement], settings: Sequence[str] = ()) -> list[list[Any]]:
    """Run statements on our tables in their own transaction. Inside the caller's, our settings are not applied."""
    connection = connections.current()
    if connection.get_autocommit():
        return execute(connection, [*_OWN_TRANSACTION, *settings], statements)
    with transaction.atomic():
        return execute(connection, [], statements)


def start(
    connection: BaseDatabaseWrapper, statements: Sequence[Statement], settings: Sequence[str]
) -> Callable[[], list[list[Any]]]:
    """Like `send`, but on an idle connection, and without waiting. The returned function waits for the rows.

    A thread could do the waiting too, but passing the GIL back and forth would cost most of the gain.
    """
    return _submit(connection, [*_OWN_TRANSACTION, *settings], statements, ())


def _submit(
    connection: BaseDatabaseWrapper, before: Sequence[str], statements: Sequence[Statement], after: Sequence[str]
) -> Callable[[], list[list[Any]]]:
    """Send the script through libpq, since a cursor always waits for the answer."""
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    raw, errors = connection.connection, connection.wrap_database_errors
    with errors:
        if not raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE:
            raw.execute("")  # psycopg begins the caller's transaction, at the isolation level of the host's settings.
        adapter, prepare = Transformer(raw), partial(_prepare, raw)
        script = ";".join([*before, *(prepared.call(connection, sql, prepare) for sql, _ in statements), *after])
        # Several statements can be sent together only with their parameters in the text.
        literals = [b"NULL" if one is None else adapter.as_literal(one) for _, some in statements for one in some]
        raw.pgconn.send_query(script.encode(adapter.encoding) % tuple(literals))

    def wait() -> list[list[Any]]:
        with errors:
            results = raw.wait(generators.execute(raw.pgconn))
            if failed := next((result for result in results if result.status == ExecStatus.FATAL_ERROR), None):
                with prepared.watched(connection):
                    raise error_from_result(failed, adapter.encoding)
            return [_rows(adapter, result) for result in results[len(before) : len(before) + len(statements)]]

    return wait


def _rows(adapter: abc.Transformer, result: PGresult) -> list[Any]:
    if not result.ntuples:
        return []
    adapter.set_pgresult(result)
    return adapter.load_rows(0, result.ntuples, tuple)


def _prepare(raw: Any, preparing: str) -> None:
    """PREPARE may wait for a table's lock. In a transaction of its own, the role's time-out must not end that wait."""
    is_alone = raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE
    raw.execute(f"{STATEMENT_TIMEOUT};{preparing}" if is_alone else preparing)
