"""The benchmark's rows. Each is computed from its id, so that any copy can be checked without the original."""

import datetime as dt
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.rows import dict_row

from benchmarks.errors import BenchmarkError

# Small enough that logical decoding never spills a transaction to disk.
ROWS_A_TRANSACTION = 1000

_COLUMNS = """
    id,
    'SKU-' || lpad(id::text, 9, '0') AS sku,
    'Item ' || md5(id::text) AS name,
    concat_ws(' ', 'Batch', md5('a' || id), 'of lot', md5('b' || id), 'from', md5('c' || id)) AS description,
    mod(id, 500)::integer AS category,
    mod(id * 31, 10000)::integer AS quantity,
    (mod(id * 7919, 1000000) / 100.0)::numeric(12, 2) AS price,
    mod(id, 3) > 0 AS active,
    timestamptz '2026-01-01 00:00+00' + id * interval '1.000001 seconds' AS updated_at
"""


def insert(connection: psycopg.Connection, first: int, last: int, table: str = "item") -> None:
    statement = f"INSERT INTO {table} SELECT {_COLUMNS} FROM generate_series(%s::bigint, %s::bigint) AS id"
    for start in range(first, last + 1, ROWS_A_TRANSACTION):
        connection.execute(statement, [start, min(start + ROWS_A_TRANSACTION - 1, last)])


def generate(connection: psycopg.Connection, rows: int) -> list[tuple[Any, ...]]:
    return connection.execute(f"SELECT {_COLUMNS} FROM generate_series(1, %s::bigint) AS id", [rows]).fetchall()


def insert_one(connection: psycopg.Connection, row: tuple[Any, ...]) -> None:
    connection.execute(f"INSERT INTO item VALUES ({', '.join(['%s'] * len(row))})", row, prepare=True)


def check_values(connection: psycopg.Connection, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Raise BenchmarkError unless each parsed message is the row with its id."""
    cursor = connection.cursor(row_factory=dict_row)
    for row in cursor.execute(f"SELECT {_COLUMNS} FROM unnest(%s::bigint[]) AS id", [list(values)]):
        value = values[row["id"]]
        typed = {"price": Decimal(str(value["price"])), "updated_at": dt.datetime.fromisoformat(value["updated_at"])}
        if {**value, **typed} != row:
            raise BenchmarkError(f"The topic has {value} for the row {row}.")


def check_table(connection: psycopg.Connection, rows: int) -> None:
    """Raise BenchmarkError unless the table has `rows` rows, each right in every column."""
    generated = f"SELECT {_COLUMNS} FROM (SELECT id FROM item) AS ids"
    query = f"SELECT (SELECT count(*) FROM item), count(*) FROM (TABLE item EXCEPT {generated}) AS wrong"
    [(count, wrong)] = connection.execute(query)
    if count != rows or wrong:
        raise BenchmarkError(f"The table should have {rows} rows. It has {count}, of which {wrong} are wrong.")


def log_whole_rows(connection: psycopg.Connection) -> None:
    """Make the WAL hold whole old rows. Without them, Debezium cannot send the row from before an update."""
    connection.execute("ALTER TABLE item REPLICA IDENTITY FULL")
