"""Prepares frequent statements on a worker's pooled connections, except behind PgBouncer, which shares sessions."""

from functools import lru_cache
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper

from exchange.db.compiled import Frequent
from exchange.db.pool import Pooled

# For each psycopg connection, the names of its prepared statements. None if it cannot have any.
_names: WeakKeyDictionary[Any, set[str] | None] = WeakKeyDictionary()


def call(connection: BaseDatabaseWrapper, sql: str) -> str:
    """An EXECUTE of the prepared statement, or else `sql` itself. Both take the same parameters."""
    if not (isinstance(sql, Frequent) and isinstance(connection, Pooled)):
        return sql
    raw = connection.connection
    if raw not in _names:
        # A pooler gives its client a made-up process id, which reveals it. And if psycopg prepares statements itself,
        # it would deallocate ours.
        is_ours = raw.execute("SELECT pg_backend_pid()").fetchone()[0] == raw.info.backend_pid
        _names[raw] = set() if is_ours and raw.prepare_threshold is None else None
    if (names := _names[raw]) is None:
        return sql
    name, preparing, executing = _spelled(sql)
    if name not in names:
        raw.execute(preparing)
        names.add(name)
    return executing


def give_up(connection: BaseDatabaseWrapper) -> None:
    """Stop using prepared statements on a connection, after a handler has run DEALLOCATE on it."""
    _names[connection.connection] = None


@lru_cache(maxsize=256)
def _spelled(sql: str) -> tuple[str, str, str]:
    name, count = f"kafkabus_{sha256(sql.encode()).hexdigest()[:16]}", sql.count("%s")
    numbered = sql % tuple(f"${number}" for number in range(1, count + 1))
    arguments = f"({', '.join(['%s'] * count)})" if count else ""
    return name, f"PREPARE {name} AS {numbered}", f"EXECUTE {name}{arguments}"
