"""The settings of our transactions, which override the host role's, and running many statements in one round trip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import ClientCursor, generators
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus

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
    results = []
    with _cursor(connection) as cursor:
        cursor.execute(*_script(connection, before, statements, after))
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


def start(
    connection: BaseDatabaseWrapper, statements: Sequence[Statement], settings: Sequence[str]
) -> Callable[[], list[Any]]:
    """Like `send`, but on a connection that nothing else uses, and without waiting for the answer.

    The returned function waits, closes the connection, and gives the last statement's rows. A thread could do the
    waiting too, but passing the GIL back and forth would cost most of the gain.
    """
    with ExitStack() as stack:
        stack.enter_context(closing(connection))
        cursor = stack.enter_context(_cursor(connection))
        raw = cursor.connection
        script = cursor.mogrify(*_script(connection, [*_OWN_TRANSACTION, *settings], statements))
        raw.pgconn.send_query(script.encode(raw.info.encoding))
        in_flight = stack.pop_all()

    def wait() -> list[Any]:
        with in_flight:
            last = raw.wait(generators.execute(raw.pgconn))[-1]
            if last.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(last, raw.info.encoding)
            loader = Transformer(raw)
            loader.set_pgresult(last)
            return loader.load_rows(0, last.ntuples, tuple)

    return wait


@contextmanager
def _cursor(connection: BaseDatabaseWrapper) -> Iterator[ClientCursor[Any]]:
    """A ClientCursor puts the parameters into the text, which is the only way to send several statements together."""
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors, prepared.watched(connection), ClientCursor(connection.connection) as cursor:
        yield cursor


def _script(
    connection: BaseDatabaseWrapper, before: Sequence[str], statements: Sequence[Statement], after: Sequence[str] = ()
) -> tuple[str, list[Any]]:
    prepare = partial(_prepare, connection.connection)
    script = ";".join([*before, *(prepared.call(connection, sql, prepare) for sql, _ in statements), *after])
    return script, [value for _, parameters in statements for value in parameters]


def _prepare(raw: Any, preparing: str) -> None:
    """PREPARE may wait for a table's lock. In a transaction of its own, the role's time-out must not end that wait."""
    is_alone = raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE
    raw.execute(f"{STATEMENT_TIMEOUT};{preparing}" if is_alone else preparing)
