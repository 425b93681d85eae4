"""PostgreSQL's SQL for writing a replica: constraints, column types and sequences of the host's tables."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from django.db import connection
from django.db.models import Model

from exchange.db.base import columns_of, execute, fetch
from exchange.db.constraints import Constraints
from exchange.db.postgresql.statements import type_names
from exchange.mapping.fields import AnyField

_CONSTRAINTS = """
WITH own AS (SELECT attnum, attname FROM pg_attribute WHERE attrelid = to_regclass(%(table)s) AND attnum > 0
             AND NOT attisdropped),
pointer AS (SELECT attname::text, condeferred FROM pg_constraint
            JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
            WHERE contype = 'f' AND to_regclass(%(table)s) IN (conrelid, pg_partition_root(conrelid)))
SELECT ARRAY(SELECT attname::text FROM own),
       (SELECT coalesce(json_agg(ARRAY(SELECT attname FROM own WHERE attnum = ANY(indkey[:indnkeyatts - 1]))), '[]')
        FROM pg_index WHERE indrelid = to_regclass(%(table)s) AND indisunique AND indimmediate AND indisvalid
        AND indexprs IS NULL AND indpred IS NULL),
       ARRAY(SELECT attname FROM pointer), ARRAY(SELECT attname FROM pointer WHERE NOT condeferred),
       NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = to_regclass(%(table)s)
                   AND NOT (condeferred AND confdeltype = 'a'))
"""

# A default can use a sequence that the column does not own.
_SEQUENCE = """
SELECT coalesce(pg_get_serial_sequence(%(table)s, %(column)s), (
    SELECT seqrelid::regclass::text FROM pg_attribute
    JOIN pg_attrdef AS given ON adrelid = attrelid AND adnum = attnum
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = given.oid
    JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND seqrelid = refobjid
    WHERE attrelid = to_regclass(%(table)s) AND attname = %(column)s LIMIT 1))
"""


def constraints(model: type[Model]) -> Constraints:
    return Constraints(*fetch(_CONSTRAINTS, {"table": connection.ops.quote_name(model._meta.db_table)})[0])


def column_type(field: AnyField) -> str:
    """The column's actual type. A domain shows as its base type."""
    [oid] = _types(field.model, [columns_of(field.model, [field.name])])
    return type_names([oid])[oid]


def has_declared_types(fields: Sequence[AnyField]) -> bool:
    typed = {field.name: kind for field in fields if (kind := field.db_type(connection))}
    if not typed:
        return True
    model = fields[0].model
    oids = _types(model, [columns_of(model, list(typed)), *(f"NULL::{kind}" for kind in typed.values())])
    return oids[: len(typed)] == oids[len(typed) :]


def _types(model: type[Model], expressions: Sequence[str]) -> list[int]:
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {', '.join(expressions)} FROM {connection.ops.quote_name(model._meta.db_table)} LIMIT 0"
        )
        return [column.type_code for column in cursor.description]


def overriding_identities(model: type[Model], fields: Sequence[AnyField]) -> AbstractContextManager[None]:
    """Add OVERRIDING SYSTEM VALUE to Django's INSERT, which has no option for it."""
    names = columns_of(model, [field.name for field in fields]).replace("%", "%%")
    start = f"INSERT INTO {connection.ops.quote_name(model._meta.db_table)} ({names})"

    def amend(run: Callable[..., Any], sql: str, *rest: Any) -> Any:
        return run(sql.replace(start, f"{start} OVERRIDING SYSTEM VALUE", 1), *rest)

    return connection.execute_wrapper(amend)


def advance_sequence(field: AnyField, used: int) -> None:
    table = connection.ops.quote_name(field.model._meta.db_table)
    [(name,)] = fetch(_SEQUENCE, {"table": table, "column": field.column})
    if name:
        execute(f"SELECT setval(%s, %s) FROM {name.replace('%', '%%')} WHERE last_value <= %s", [name, used, used])
