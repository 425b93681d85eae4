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

_EXPIRY = 2


class Expiring(Frequent):
    """Frequent SQL on the host's tables, which stays prepared for only `_EXPIRY` seconds.

    A plan that suited an empty table would otherwise be kept until the next ANALYZE, and each edit of a source would
    leave a statement in the server's memory.
    """


@dataclass
class _Prepared:
    """The names of one connection's prepared statements."""

    lasting: set[str] = field(default_factory=set)
    expiring: set[str] = field(default_factory=set)
    expires_at: float = 0


# By psycopg connection. None if it cannot have prepared statements.
_prepared: WeakKeyDictionary[Any, _Prepared | None] = WeakKeyDictionary()


def call(connection: BaseDatabaseWrapper, sql: str, run: Callable[[str], None]) -> str:
    """An EXECUTE of the prepared statement, or else `sql` itself. Both take the same parameters.

    If a PREPARE is needed first, `run` runs it.
    """
    if not (isinstance(sql, Frequent) and isinstance(connection, Pooled)):
        return sql
    raw = connection.connection
    if raw not in _prepared:
        # A pooler gives its client a made-up process id, which reveals it. And if psycopg prepares statements itself,
        # it would deallocate ours.
        is_ours = raw.execute("SELECT pg_backend_pid()").fetchone()[0] == raw.info.backend_pid
        _prepared[raw] = _Prepared() if is_ours and raw.prepare_threshold is None else None
    if (prepared := _prepared[raw]) is None:
        return sql
    names = prepared.expiring if isinstance(sql, Expiring) else prepared.lasting
    if names is prepared.expiring and monotonic() > prepared.expires_at:
        for expired in list(names):
            raw.execute(f"DEALLOCATE {expired}")
            names.remove(expired)
        prepared.expires_at = monotonic() + _EXPIRY
    name, preparing, executing = _spelled(sql)
    if name not in names:
        run(preparing)
        names.add(name)
    return executing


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
