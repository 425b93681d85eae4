"""Shared by `documents` and `objects`: running statements that may fail, and finding the columns' real types."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import orjson
import psycopg
from django.db import DEFAULT_DB_ALIAS, DataError, connections
from psycopg import ClientCursor

from exchange.db.base import fetch
from exchange.db.postgresql import loaders, prepared
from exchange.formats.types import INTEGERS, TEXTS

#: Types whose values are a few bytes, as text too.
SMALL = {"boolean", "smallint", "integer", "bigint", "real", "double precision", "uuid", "date", "interval", "inet"}
SMALL |= {f"{kind} {zone} time zone" for kind in ("time", "timestamp") for zone in ("with", "without")}
#: Types for which octet_length() reads only a header, even if the value is compressed.
MEASURABLE = {"text", "character varying", "bpchar", "bytea"}

#: The alias of the object's own row. A filter's subquery would hide it behind a table of the same name.
ROOT = "exchange_0"

# Selects the index of the first object that takes the total size over the limit. OFFSET 0 has the rows sorted before
# they are measured, and the scan ends at that object, so a large value is unpacked only if it is about to be read.
FIRST_OVER = f"""(
SELECT exchange_place FROM (
    SELECT exchange_place, sum({{size}}) OVER (ROWS UNBOUNDED PRECEDING) AS total
    FROM ({{rows}} ORDER BY exchange_place OFFSET 0) AS {ROOT}
) AS running WHERE total > {{limit}} LIMIT 1
)"""


@contextmanager
def attempt(
    statement: str, parameters: Sequence[Any] | None = None, *, exact: bool = False
) -> Iterator[ClientCursor[Any]]:
    """Run statements in a savepoint, in one round trip. Yields a cursor at the first statement's result.

    With `exact`, the cursor uses our loaders, which can load every date, time and duration.
    """
    database = connections[DEFAULT_DB_ALIAS]
    database.validate_no_broken_transaction()
    with database.wrap_database_errors, prepared.watched(database), ClientCursor(database.connection) as cursor:
        if exact:
            loaders.register(cursor.adapters)
        try:
            cursor.execute(f"SAVEPOINT exchange_read;{statement};RELEASE exchange_read", parameters)
        except psycopg.Error as error:
            if error.sqlstate:
                with suppress(psycopg.Error):
                    cursor.execute("ROLLBACK TO exchange_read;RELEASE exchange_read")
            raise
        cursor.nextset()
        yield cursor


def call(statement: str) -> str:
    """Like `prepared.calls`, for a statement that may fail to prepare, as when a column has been dropped."""

    def prepare(preparing: str) -> None:
        with attempt(preparing):
            pass

    database = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors, prepared.watched(database):
        return prepared.calls(database, [statement], prepare)[0]


def array(texts: Sequence[object]) -> str:
    """An array literal that can be cast to any type. Raises DataError for a text that PostgreSQL cannot store."""
    with suppress(orjson.JSONEncodeError):  # A lone surrogate.
        listed = orjson.dumps(texts).decode()[1:-1]
        if "\\" in listed:
            listed = ",".join('"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts)
        if "\0" not in listed:
            return "{" + listed + "}"
    raise DataError("The key has a character that PostgreSQL cannot store.")


def comparable(link: str, pointer: str, *, is_generic: bool) -> tuple[str, str]:
    """SQL templates that make a join's two column types comparable, and keep the index on `pointer` usable."""
    texts = (*TEXTS, "bpchar")
    if is_generic and link != pointer and not {link, pointer} <= {*INTEGERS}:
        if link in texts and pointer in INTEGERS:
            return "substring({0} FROM '^-?[0-9]{{1,18}}$')::bigint", "{0}"
        return '({0})::text COLLATE "default"', "{0}::text"
    # The default collation yields to the other side's, which its index uses. Any other collation would conflict.
    return '{0} COLLATE "default"' if link in texts else "{0}", "{0}"


def describing(tables: Iterable[str]) -> str:
    """Statements that reveal the tables' column types, and lock the tables against changes.

    The catalogue would not do, since a snapshot shows it as it was.
    """
    return ";".join(f"SELECT * FROM {table} LIMIT 0" for table in tables)


def described(cursor: Any, tables: Iterable[str]) -> dict[tuple[str, str], int]:
    """Read the results of `describing`: the type oid by table and column. A domain shows as its base type."""
    found: dict[tuple[str, str], int] = {}
    for table in tables:
        result = cursor.pgresult
        found |= {(table, result.fname(n).decode()): result.ftype(n) for n in range(result.nfields)}
        cursor.nextset()
    return found


def type_names(oids: Iterable[int]) -> dict[int, str]:
    return dict(fetch("SELECT id, format_type(id, -1) FROM unnest(%s::oid[]) AS id", [list(set(oids))]))
