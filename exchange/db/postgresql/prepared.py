"""Prepares frequent statements on a worker's pooled connections, except behind PgBouncer, which shares sessions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.errors import InvalidSqlStatementName

from exchange.db.compiled import Frequent
from exchange.db.pool import Pooled


class Expiring(Frequent):
    """Frequent SQL on the host's tables, which stays prepared for only `lifetime` seconds.

    A plan that suited an empty table would otherwise be kept until the next ANALYZE, and each edit of a source would
    leave a statement in the server's memory.
    """

    lifetime: float = 2


@dataclass
class _Prepared:
    """The names of one connection's prepared statements."""

    lasting: set[str] = field(default_factory=set)
    #: With the monotonic time at which each expires.
    expiring: dict[str, float] = field(default_factory=dict)

    def call(self, sql: Frequent, run: Callable[[str], None]) -> str:
        name, preparing, executing = _spelled(sql)
        if name not in self.lasting and name not in self.expiring:
            run(preparing)
            if isinstance(sql, Expiring):
                self.expiring[name] = monotonic() + sql.lifetime
            else:
                self.lasting.add(name)
        return executing


# By psycopg connection. None if it cannot have prepared statements.
_prepared: WeakKeyDictionary[Any, _Prepared | None] = WeakKeyDictionary()


def calls(connection: BaseDatabaseWrapper, statements: list[str], run: Callable[[str], None]) -> list[str]:
    """For each statement, an EXECUTE of its prepared form, or else itself. Both take the same parameters.

    If a PREPARE is needed first, `run` runs it.
    """
    if not (isinstance(connection, Pooled) and any(isinstance(sql, Frequent) for sql in statements)):
        return statements
    raw = connection.connection
    if raw not in _prepared:
        # A pooler gives its client a made-up process id, which reveals it. And if psycopg prepares statements itself,
        # it would deallocate ours.
        is_ours = raw.execute("SELECT pg_backend_pid()").fetchone()[0] == raw.info.backend_pid
        _prepared[raw] = _Prepared() if is_ours and raw.prepare_threshold is None else None
    if (prepared := _prepared[raw]) is None:
        return statements
    # Expire them before the first EXECUTE is spelled, or it could name a statement that is gone.
    if any(isinstance(sql, Expiring) for sql in statements):
        now = monotonic()
        for expired in [name for name, end in prepared.expiring.items() if now >= end]:
            raw.execute(f"DEALLOCATE {expired}")
            del prepared.expiring[expired]
    return [prepared.call(sql, run) if isinstance(sql, Frequent) else sql for sql in statements]


@contextmanager
def watched(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """If the block misses a prepared statement, a handler has run DEALLOCATE. The connection then gets no more."""
    try:
        yield
    except InvalidSqlStatementName:
        _prepared[connection.connection] = None
        raise


@lru_cache(maxsize=256)
def _spelled(sql: str) -> tuple[str, str, str]:
    name, count = f"kafkabus_{sha256(sql.encode()).hexdigest()[:16]}", sql.replace("%%", "").count("%s")
    numbered = sql % tuple(f"${number}" for number in range(1, count + 1))
    arguments = f"({', '.join(['%s'] * count)})" if count else ""
    return name, f"PREPARE {name} AS {numbered}", f"EXECUTE {name}{arguments}"
