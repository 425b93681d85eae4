"""Has PostgreSQL write the built-in handler's JSON, where it can say exactly what Python would."""

import re
from typing import Any

import orjson
from django.conf import settings
from django.db import connection, models
from psycopg import postgres

from exchange.db.base import execute
from exchange.db.postgresql.copying import binary_cursor
from exchange.mapping.document import Document
from exchange.mapping.embeds import Embed, Links
from exchange.mapping.fields import AnyField, is_djangos, stored_as
from exchange.mapping.keys import Key
from exchange.mapping.rows import has_own_loading

_INTEGERS = ("smallint", "integer", "bigint")
_TEXTS = ("text", "character varying")
_INT64 = range(-(2**63), 2**63)
_SURELY_INT64S = re.compile(r'\[(?:"-?[0-9]{1,18}",?)*+\]')
# to_char() has no text for infinity.
_MOMENT = """coalesce(nullif(to_char({0} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), ''), {0}::text)"""
# A whole number keeps its point, or a reader would take it for an integer.
_FLOAT = "CASE WHEN {0}::text ~ '^-?[0-9]+$' THEN ({0}::text || '.0')::json ELSE to_json({0}) END"

# The kind of field, the column types that it may have, and its expression. An unmanaged model's may differ.
_EXPRESSIONS: list[tuple[Any, tuple[str, ...], str]] = [
    (models.IntegerField, _INTEGERS, "{0}"),
    (models.CharField | models.TextField | models.FileField, _TEXTS, "{0}"),
    (models.BooleanField, ("boolean",), "{0}"),
    (models.UUIDField, ("uuid",), "{0}"),
    (models.DecimalField, ("numeric",), "{0}::text"),
    (models.FloatField, ("double precision",), _FLOAT),
    (models.DateTimeField, ("timestamp with time zone",), _MOMENT),
    (models.DateField, ("date",), "{0}"),
    (models.TimeField, ("time without time zone",), "to_char({0}::interval, 'HH24:MI:SS.US')"),
    (models.BinaryField, ("bytea",), "replace(encode({0}, 'base64'), chr(10), '')"),
    (models.JSONField, ("jsonb",), "{0}"),
]
_KEY_ARRAYS = dict.fromkeys(_INTEGERS, "bigint") | dict.fromkeys(_TEXTS, "text") | {"uuid": "uuid"}

_TYPE_NAMES = {kind.oid: kind.regtype for kind in postgres.types}

_DOCUMENTS = """
SELECT t.{key}::text, convert_to(row_to_json(document.*)::text, 'UTF8')
FROM {table} AS t, LATERAL (SELECT {columns}) AS document
WHERE t.{key} = ANY(ARRAY(SELECT json_array_elements_text(%s::json)::{kind}))
"""


def documents(document: Document, keys: list[str]) -> dict[str, bytes] | None:
    meta = document.model._meta
    if document.is_set or not document.key.is_plain or has_own_loading(document.model):
        return None
    table = connection.ops.quote_name(meta.db_table)
    types = _column_types(table)
    key = document.key.fields[0]
    columns = [(field.attname, _value(field, meta.db_table, types)) for field in document.row.fields]
    columns += [(embed.name, _links(embed, meta.db_table)) for embed in document.embeds]
    kind = _KEY_ARRAYS.get(types.get(key.column, ""))
    # PostgreSQL cuts longer names short.
    if not (kind and _value(key, meta.db_table, types) and all(sql and len(n.encode()) < 64 for n, sql in columns)):
        return None
    listed = ", ".join(f"{sql} AS {_quoted(name)}" for name, sql in columns)
    statement = _DOCUMENTS.format(key=_quoted(key.column), columns=listed, table=table.replace("%", "%%"), kind=kind)
    if "double precision" in types.values():
        execute("SET LOCAL extra_float_digits = 1")
    with binary_cursor() as cursor:
        return dict(cursor.execute(statement, [_fitting(document.key, kind, keys)]).fetchall())


def _fitting(key: Key, kind: str, texts: list[str]) -> str:
    """As a JSON array. After a retype, a waiting key may not fit the column."""
    array = orjson.dumps(texts).decode()
    if kind == "text" or (kind == "bigint" and _SURELY_INT64S.fullmatch(array)):
        return array
    parsed = (values[0] for values in map(key.parse, texts) if values)
    return orjson.dumps([value for value in parsed if kind != "bigint" or value in _INT64]).decode()


def _column_types(table: str) -> dict[str, str]:
    """Not from the catalogue, which a snapshot shows as it was. This also keeps them from changing."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table} LIMIT 0")
        return {column.name: _TYPE_NAMES.get(column.type_code, "") for column in cursor.description}


def _value(field: AnyField, table: str, types: dict[str, str]) -> str | None:
    kind = stored_as(field)
    if field.model._meta.db_table != table or not is_djangos(field):
        return None
    if getattr(kind, "decoder", None) or (isinstance(kind, models.DateTimeField) and not settings.USE_TZ):
        return None
    for field_class, column_types, expression in _EXPRESSIONS:
        if isinstance(kind, field_class):
            fits = types.get(field.column or "") in column_types
            return expression.format(f"t.{_quoted(field.column)}") if fits else None
    return None


def _links(embed: Embed, table: str) -> str | None:
    if not isinstance(embed, Links) or not embed.through._meta.auto_created:
        return None
    owner, far = embed.near.target_field, stored_as(embed.far)
    if owner.model._meta.db_table != table or not isinstance(far, models.IntegerField) or not is_djangos(far):
        return None
    through = connection.ops.quote_name(embed.through._meta.db_table).replace("%", "%%")
    return (
        f"ARRAY(SELECT DISTINCT link.{_quoted(embed.far.column)} FROM {through} AS link "
        f"WHERE link.{_quoted(embed.near.column)} = t.{_quoted(owner.column)} ORDER BY 1)"
    )


def _quoted(name: str | None) -> str:
    assert name
    return '"' + name.replace('"', '""').replace("%", "%%") + '"'
