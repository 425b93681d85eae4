"""Advisory locks. They belong to transactions and not to sessions, so that they work through PgBouncer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, DataError, Error, ProgrammingError, transaction
from django.db import connections as django_connections

from exchange.db import connections
from exchange.db.compiled import Frequent, Statement
from exchange.db.locks import Locks, Space
from exchange.db.postgresql import session

# A process that is frozen in one of our transactions must not keep its locks for ever.
IDLE_LIMIT = "30s"
# With these settings, the server frees a process's lock within a minute of its machine vanishing.
_KEEP_ALIVE = [f"SET LOCAL tcp_keepalives_{setting}" for setting in ("idle = 20", "interval = 10", "count = 3")]


def lock_key(space: Space, number: int = 0) -> int:
    """An advisory lock key. The prefix keeps ours apart from the small numbers that hosts use."""
    return int.from_bytes(b"kb") << 48 | space << 40 | number


# The test takes a shared lock, so that two processes which test a dead holder do not mistake each other for it.
_IS_HELD = f"NOT pg_try_advisory_xact_lock_shared({lock_key(Space.PROCESS)} + {{}})"
# FOR KEY SHARE allows a renewal, but makes a takeover wait. The process's lock is tested too: it is gone after a crash
# of the server, which may have undone commits that the holder relies on.
_HELD = f"SELECT 1 FROM exchange_lease WHERE id = %s AND {_IS_HELD.format('holder')} {{}} FOR KEY SHARE"
#: Selects a row if the lease with the given id is held, and its run is not cancelled.
UNCANCELLED = _HELD.format("AND cancelled_by IS NULL")
# Divides by zero if the lease is lost. Only an error stops the other statements of the same round trip.
_FENCE = "SELECT 1 / count(*) AS lease_is_held FROM ({}) AS lease"
_FENCES = {False: Frequent(_FENCE.format(_HELD.format(""))), True: Frequent(_FENCE.format(UNCANCELLED))}
_DIVISION_BY_ZERO = "22012"
# The host's role may have synchronous_commit off. Any stronger value, such as one that waits for standbys, is kept.
SKIPS_FLUSH, FLUSH = "current_setting('synchronous_commit') = 'off'", "set_config('synchronous_commit', 'local', true)"
_FLUSHED = Frequent(f"SELECT {FLUSH} WHERE {SKIPS_FLUSH}")

_END_SESSIONS = """
SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
WHERE datname = current_database() AND application_name = %s AND pid <> pg_backend_pid()
"""


class AdvisoryLocks(Locks):
    leases_expire = True

    @contextmanager
    def hold(self, number: int) -> Iterator[None]:
        with closing(django_connections.create_connection(DEFAULT_DB_ALIAS)) as holder:
            holder.inc_thread_sharing()
            # At read committed an idle transaction has no snapshot, and so does not hold vacuum back.
            settings = ["BEGIN ISOLATION LEVEL READ COMMITTED", *session.may_idle(holder), *_KEEP_ALIVE]
            settings.append("SET LOCAL application_name = 'kafkabus process'")
            session.execute(
                holder, settings, [("SELECT pg_advisory_xact_lock(%s)", (lock_key(Space.PROCESS, number),))]
            )
            try:
                yield
            finally:
                with suppress(Error):  # The connection is gone, and the lock with it.
                    holder.rollback()

    def is_held(self, number: int) -> bool:
        return bool(session.send([(f"SELECT {_IS_HELD.format('%s')}", (number,))])[0][0][0])

    @contextmanager
    def turn(self, purpose: Space, number: int, *, shared: bool = False, may_idle: bool = False) -> Iterator[None]:
        lock = f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({lock_key(purpose, number)})"
        with own_transaction("0" if may_idle else IDLE_LIMIT, lock):
            yield

    def write_fenced(
        self, lease_id: int, statements: list[Statement], *, durable: bool, unless_cancelled: bool
    ) -> list[list[Any]] | None:
        fence = _FENCES[unless_cancelled], (lease_id,)
        opening = [(_FLUSHED, ()), fence] if durable else [fence]
        settings = session.of_lease(lease_id)
        if not durable:
            settings.append("SET LOCAL synchronous_commit = off")
        try:
            return session.send([*opening, *statements], settings)[len(opening) :]
        except DataError as error:
            if getattr(error.__cause__, "sqlstate", None) != _DIVISION_BY_ZERO:
                raise
            return None

    def fence(self, lease_id: int) -> bool:
        return bool(
            session.execute(connections.current(), session.of_lease(lease_id), [(_HELD.format(""), (lease_id,))])[0]
        )

    def adopt(self, lease_id: int) -> None:
        connection = connections.current()
        session.execute(connection, [*session.of_lease(lease_id), *session.may_idle(connection)])

    def end_sessions(self, lease_id: int) -> None:
        # Our role may not be allowed to end those sessions. Their writes are still fenced.
        with suppress(ProgrammingError):
            session.send([(_END_SESSIONS, (session.application_name(lease_id),))])


@contextmanager
def own_transaction(idle_limit: str = IDLE_LIMIT, *first: str) -> Iterator[None]:
    connection = connections.current()
    is_nested = connection.in_atomic_block
    with transaction.atomic():
        settings = [session.READ_COMMITTED, session.STATEMENT_TIMEOUT, *session.may_idle(connection, idle_limit)]
        if opening := [*([] if is_nested else settings), *first]:
            session.execute(connection, opening)
        yield
