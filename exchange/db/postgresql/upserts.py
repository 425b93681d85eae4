"""Upserts rows that PostgreSQL reads from one JSON text, which costs Python far less than Django's parameters."""

from collections.abc import Sequence
from typing import Any

import orjson
from django.db import connection, models

from exchange.db.base import columns_of, execute, on_conflict
from exchange.db.postgresql.copying import types_of
from exchange.formats.temporal import RawValue
from exchange.mapping.fields import AnyField, is_djangos, stored_as

# Fields whose values PostgreSQL reads from JSON text exactly as it would read Django's parameter.
_PLAIN = (
    *(models.IntegerField, models.DecimalField, models.BooleanField),
    *(models.CharField, models.TextField, models.UUIDField, models.DateField),
)
_OWN_TEXTS = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
_UPSERT = "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT * FROM json_to_recordset(%s::json) AS sent ({}) {}"


def upsert(model: type[models.Model], fields: Sequence[AnyField], rows: Sequence[dict[str, Any]]) -> bool:
    if not model._meta.managed or len(fields) == len(model._meta.pk_fields) or not all(map(_is_plain, fields)):
        return False
    columns = [(field.column, field.attname) for field in fields]
    try:
        records = [{column: row[name] for column, name in columns} for row in rows]
        text = orjson.dumps(records, default=_literal, option=_OWN_TEXTS).decode()
    except orjson.JSONEncodeError:  # An integer beyond 64 bits, or half of a surrogate pair.
        return False
    names = [field.name for field in fields]
    typed = [f"{columns_of(model, [name])} {kind}" for name, kind in zip(names, types_of(model, names), strict=True)]
    parts = (
        connection.ops.quote_name(model._meta.db_table),
        columns_of(model, names),
        ", ".join(typed),
        on_conflict(model, names, [field.name for field in model._meta.pk_fields]),
    )
    execute(_UPSERT.format(*(part.replace("%", "%%") for part in parts)), [text])
    return True


def _literal(value: object) -> str:
    return value.literal if isinstance(value, RawValue) else str(value)


def _is_plain(field: AnyField) -> bool:
    return isinstance(stored_as(field), _PLAIN) and is_djangos(field)
