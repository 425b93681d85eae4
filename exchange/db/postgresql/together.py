"""Several statements in one round trip. Outside a transaction they make up their own, which `SET LOCAL` lasts for."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from django.db import connection


class Result(NamedTuple):
    rows: list[Any]
    written: int


def spelled_out(sql: str, parameters: Sequence[Any]) -> str:
    """Only statements without parameters can be sent together."""
    return str(connection.ops.compose_sql(sql, parameters))  # type: ignore[attr-defined]


spelled_out_once = lru_cache(maxsize=4096)(spelled_out)


def send(settings: Sequence[str], *statements: str) -> list[Result]:
    """One result for each of `statements`."""
    results: list[Result] = []
    with connection.cursor() as cursor:
        cursor.execute(";".join([*settings, *statements]))
        while not results or cursor.nextset():
            results.append(Result([] if cursor.rownumber is None else cursor.fetchall(), cursor.rowcount))
    return results[len(settings) :]
