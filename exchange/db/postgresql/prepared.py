"""Prepared statements, on a worker's own connections. Behind PgBouncer a session is not ours, so there are none."""

from functools import lru_cache
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper

from exchange.db.compiled import Frequent
from exchange.db.pool import Pooled

# For each connection of psycopg: the names that it has, or None where it cannot have any.
_names: WeakKeyDictionary[Any, set[str] | None] = WeakKeyDictionary()


def call(connection: BaseDatabaseWrapper, sql: str) -> str:
    """SQL with the same parameters and the same effect."""
    if not (isinstance(sql, Frequent) and isinstance(connection, Pooled)):
        return sql
    raw = connection.connection
    if raw not in _names:
        # A pooler makes up the process id that it tells its client. psycopg's own preparing would drop our statements.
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
    """For a connection on which a handler has run DEALLOCATE."""
    _names[connection.connection] = None


@lru_cache(maxsize=256)
def _spelled(sql: str) -> tuple[str, str, str]:
    name, count = f"kafkabus_{sha256(sql.encode()).hexdigest()[:16]}", sql.count("%s")
    numbered = sql % tuple(f"${number}" for number in range(1, count + 1))
    arguments = f"({', '.join(['%s'] * count)})" if count else ""
    return name, f"PREPARE {name} AS {numbered}", f"EXECUTE {name}{arguments}"
