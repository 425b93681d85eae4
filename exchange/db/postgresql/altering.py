"""Changes the triggers of the host's tables without keeping its queries waiting.

Queries queue behind a statement that waits for a table's lock, and behind the locks that its transaction already has.
So an attempt gives up quickly and releases every table. Before the next attempt we wait, holding no lock, until the
transactions that blocked it have ended.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import OperationalError, ProgrammingError, connection, transaction
from django.utils.translation import gettext_noop
from psycopg import errors
from psycopg.pq import TransactionStatus

from exchange.db.base import execute, fetch
from exchange.db.locks import Space
from exchange.db.postgresql.locks import lock_key
from exchange.errors import TableBusy, TableUnavailable

# How long one attempt may wait for all of its locks. It gives up well before a deadlock check would pick a victim.
_ATTEMPT_SECONDS = 0.25
# The shorter limit for when the caller's transaction already locks a table, which we cannot release.
_HURRIED_SECONDS = 0.1
_SHORTEST_WAIT = 0.02
_PATIENCE = 6.0
_PAUSE = 0.05

_HOLDS_A_TABLE = """
SELECT EXISTS (SELECT FROM pg_locks JOIN pg_class ON oid = relation
               WHERE pid = pg_backend_pid() AND mode IN ('ShareRowExclusiveLock', 'AccessExclusiveLock')
                 AND relkind IN ('r', 'p') AND relpersistence <> 't')
"""

_IN_THE_WAY = """
SELECT virtualtransaction FROM pg_locks
WHERE granted AND pid IS DISTINCT FROM pg_backend_pid()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND relation IN (SELECT to_regclass(%(table)s) UNION SELECT relid FROM pg_partition_tree(to_regclass(%(table)s)))
  AND (%(exclusive)s OR mode NOT IN ('AccessShareLock', 'RowShareLock'))
"""


class _Attempt:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline: float | None = None
        self.table: str | None = None
        self.exclusive = False

    def in_the_way(self) -> set[str]:
        """The transactions that hold a conflicting lock on the table that this attempt last asked for."""
        return {name for (name,) in fetch(_IN_THE_WAY, {"table": self.table, "exclusive": self.exclusive})}


_attempt: ContextVar[_Attempt] = ContextVar("exchange_attempt")


def alter(change: Callable[[], None]) -> None:
    hurried = connection.in_atomic_block and fetch(_HOLDS_A_TABLE)[0][0]
    give_up = time.monotonic() + (0 if hurried else _PATIENCE)
    while True:
        attempt = _Attempt(_HURRIED_SECONDS if hurried else _ATTEMPT_SECONDS)
        try:
            return _make(attempt, change)
        except OperationalError as error:
            if not isinstance(error.__cause__, errors.LockNotAvailable):
                raise
        except ProgrammingError as error:
            if not isinstance(error.__cause__, errors.InsufficientPrivilege):
                raise
            text = gettext_noop(
                "The database's role may not change the triggers (%(cause)s), so nothing "
                "was changed. Make it the table's owner, or a member of the role that is."
            )
            raise TableUnavailable(text % {"cause": error.__cause__.diag.message_primary}) from error
        if not _wait_out(attempt, give_up):
            text = gettext_noop(
                "A long transaction holds a table whose triggers have to change%(table)s, so nothing was changed. "
                "Try again when it has ended; pg_stat_activity shows it."
            )
            raise TableBusy(text % {"table": f" ({attempt.table})" if attempt.table else ""})


def execute_on(table: str, statement: str, *, exclusive: bool = False) -> None:
    """Inside `alter`, run a statement that locks the table against writers, or with `exclusive` against readers too."""
    attempt = _attempt.get()
    attempt.table, attempt.exclusive = table, exclusive
    attempt.deadline = attempt.deadline or time.monotonic() + attempt.seconds
    _set("lock_timeout", _milliseconds(max(attempt.deadline - time.monotonic(), _SHORTEST_WAIT)))
    execute(statement)


def read_committed() -> None:
    connection.ensure_connection()
    if connection.in_atomic_block and connection.connection.info.transaction_status == TransactionStatus.IDLE:
        execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")


@contextmanager
def setting(name: str, change: Callable[[str], str]) -> Iterator[None]:
    """Change a setting for a block inside atomic(). It is restored by hand, as releasing a savepoint would not."""
    old = fetch("SELECT current_setting(%s, true)", [name])[0][0] or ""
    _set(name, change(old))
    yield
    if not connection.needs_rollback:
        _set(name, old)


def _make(attempt: _Attempt, change: Callable[[], None]) -> None:
    token = _attempt.set(attempt)
    try:
        with transaction.atomic():
            read_committed()
            # A role's own time-out could be shorter than the wait for a lock.
            with (
                setting("statement_timeout", lambda _old: "0"),
                setting("lock_timeout", lambda _old: _milliseconds(attempt.seconds)),
            ):
                execute("SELECT pg_advisory_xact_lock(%s)", [lock_key(Space.TRIGGERS)])
                change()
    finally:
        _attempt.reset(token)


def _wait_out(attempt: _Attempt, give_up: float) -> bool:
    """Wait until the transactions that blocked the attempt have ended. Returns False if the time is up first."""
    if time.monotonic() >= give_up:
        return False
    holders = attempt.in_the_way()
    # Give the queries that queued behind the attempt as much time as the attempt took.
    earliest = time.monotonic() + attempt.seconds
    while (now := time.monotonic()) < give_up:
        if not holders and now >= earliest:
            return True
        time.sleep(_PAUSE)
        holders &= attempt.in_the_way()
    return False


def _set(name: str, value: str) -> None:
    execute("SELECT set_config(%s, %s, true)", [name, value])


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms"
