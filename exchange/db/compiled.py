"""Caches the SQL of querysets that run many times a second: building one costs more than running it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

from django.db import DEFAULT_DB_ALIAS, connection
from django.db.models import QuerySet
from django.db.models.sql.datastructures import Join

Statement: TypeAlias = tuple[str, tuple[Any, ...]]
_Query: TypeAlias = Callable[[int], QuerySet[Any]]
# An id that no SQL text contains by chance.
_PLACEHOLDER = 2**31 - 19


class Frequent(str):
    """SQL that a worker sends hundreds of times a second, and that may be prepared. Planning is most of its cost."""


def statement(rows: QuerySet[Any]) -> Statement:
    return rows.query.sql_with_params()


def outer_joined(rows: QuerySet[Any]) -> Any:
    """A compiler that uses only outer joins. An inner join to a parent's table, or for ordering, could hide a row."""
    query = rows.query.clone()
    query.get_compiler(DEFAULT_DB_ALIAS).as_sql()  # Compiling adds the joins.
    query.alias_map = {name: one.promote() if isinstance(one, Join) else one for name, one in query.alias_map.items()}
    return query.get_compiler(DEFAULT_DB_ALIAS)


def rows_of(query: _Query, pk: int) -> Statement:
    """The cached statement for the queryset `query(pk)`."""
    return _compiled(connection.vendor, query, pk, exists=False)


def any_of(query: _Query, pk: int) -> Statement:
    """Like `rows_of`, but the statement gives one row if the queryset has any, and otherwise none."""
    return _compiled(connection.vendor, query, pk, exists=True)


@lru_cache(maxsize=4096)
def _compiled(vendor: str, query: _Query, pk: int, *, exists: bool) -> Statement:
    def of(pk: int) -> Statement:
        return statement(query(pk).order_by().values("pk")[:1] if exists else query(pk))

    if vendor != "postgresql":
        return of(pk)
    # Only the id stays a parameter. A prepared plan can use a partial index only if it knows the other values.
    whole = connection.ops.compose_sql(*of(_PLACEHOLDER))  # type: ignore[attr-defined]
    parts = whole.replace("%", "%%").split(str(_PLACEHOLDER))
    return Frequent("%s".join(parts)), (pk,) * (len(parts) - 1)
