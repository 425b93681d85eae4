"""The types of a document's keys and values, for the serdes that carry a schema."""

from dataclasses import replace
from typing import Any

from django.db import models
from django.db.models import Model

from exchange.formats import jsontext, types
from exchange.formats.schemas.inferring import decimal
from exchange.formats.schemas.types import NAMESPACE, Kind, Type, legal
from exchange.mapping.document import Document
from exchange.mapping.embeds import Children, Embed, Links
from exchange.mapping.fields import AnyField, form_of, has_json, is_written_as_text, stored_as
from exchange.mapping.rows import Row
from exchange.mapping.tables.columns import wire_name
from exchange.mapping.tables.models import is_table

_KINDS = {
    types.BOOLEAN: Kind.BOOLEAN,
    types.FLOAT: Kind.FLOAT,
    types.DATE: Kind.DATE,
    types.TIME: Kind.TIME,
    types.DATETIME: Kind.TIMESTAMP,
    types.DURATION: Kind.DURATION,
    types.UUID_FORM: Kind.UUID,
    types.BINARY: Kind.BYTES,
}
# For tables without a model, whose columns can hold more than Django's fields write. An interval may have months.
_COLUMNS = {
    "time with time zone": Kind.ZONED_TIME,
    "timestamp without time zone": Kind.LOCAL_TIMESTAMP,
    "interval": Kind.STRING,
}
_TEXT, _NUMBER = Type(Kind.STRING), Type(Kind.INT64)
_SOURCE = Type(
    Kind.RECORD,
    name=f"{NAMESPACE}.Source",
    fields=(
        *((name, _TEXT) for name in ("connector", "name", "db", "schema", "table")),
        ("txId", _NUMBER),
        ("ts_ms", _NUMBER),
        ("snapshot", _TEXT),
        ("context", Type(Kind.MAP)),
    ),
)


def key_type(document: Document) -> Type:
    fields = zip(key_names(document), document.key.fields, strict=True)
    typed = tuple((name, _key_field(field)) for name, field in fields)
    return Type(Kind.RECORD, name=f"{_namespace(document.model)}.Key", fields=typed, is_key=True)


def key_names(document: Document) -> list[str]:
    return [document.row.names.get(field.attname) or wire_name(field) for field in document.key.fields]


def key_record(document: Document, text: str) -> dict[str, Any]:
    """The key as a record of its fields, from its canonical text."""
    return dict(zip(key_names(document), jsontext.plain(document.key.stored(text) or ()), strict=False))


def value_type(document: Document, *, in_envelope: bool) -> Type:
    namespace = _namespace(document.model)
    row = _record(document.row, namespace)
    if in_envelope:
        fields = (("before", row), ("after", row), ("source", _SOURCE), ("op", _TEXT), ("ts_ms", _NUMBER))
        return Type(Kind.RECORD, name=f"{namespace}.Envelope", fields=fields)
    return _list_of(row) if document.is_set else row


def _key_field(field: AnyField) -> Type:
    """Integer keys are always 64-bit. Otherwise a move to BigAutoField would give every object a new key."""
    own = _stored(stored_as(field), field)
    return replace(own, kind=Kind.INT64 if own.kind in (Kind.INT16, Kind.INT32) else own.kind, null=field.null)


def _namespace(model: type[Model]) -> str:
    names = model._table.name if is_table(model) else model._meta.label.split(".")
    return ".".join([NAMESPACE, *map(legal, names)])


def _record(row: Row, namespace: str) -> Type:
    fields = [(row.names[one.attname], _TEXT if one.attname in row.masks else _field(one)) for one in row.fields]
    fields += [(embed.wire_name, _embedded(embed, f"{namespace}.{legal(embed.wire_name)}")) for embed in row.embeds]
    return Type(Kind.RECORD, name=f"{namespace}.Value", fields=tuple(fields))


def _embedded(embed: Embed, namespace: str) -> Type:
    if isinstance(embed, Links):
        return _list_of(_field(embed.far))
    assert embed.row
    record = _record(embed.row, namespace)
    return _list_of(record) if isinstance(embed, Children) else record


def _list_of(item: Type) -> Type:
    return Type(Kind.ARRAY, null=False, item=replace(item, null=False))


def _field(field: AnyField) -> Type:
    return _TEXT if is_written_as_text(field) and not has_json(field) else _stored(stored_as(field), field)


def _stored(kind: Any, field: Any) -> Type:
    """The type of a stored value. It is always nullable, so that changing NOT NULL does not change the schema."""
    column = field.described.type if hasattr(field, "described") else ""
    if kind.get_internal_type() == "ArrayField":
        return Type(Kind.ARRAY, item=_stored(kind.base_field, field))
    if isinstance(kind, models.JSONField) or hasattr(kind, "base_field") or column.endswith("range"):
        return Type(Kind.JSON)
    if kind.get_internal_type() == "HStoreField":
        return Type(Kind.JSON)
    form = form_of(kind)
    if form is types.DECIMAL:
        return decimal(getattr(kind, "max_digits", None), getattr(kind, "decimal_places", None), null=True)
    if form is types.INTEGER:
        name = kind.get_internal_type()
        is_plain = name in ("IntegerField", "PositiveIntegerField", "AutoField")
        return Type(Kind.INT16 if "Small" in name else Kind.INT32 if is_plain else Kind.INT64)
    return Type(_COLUMNS.get(column) or _KINDS.get(form, Kind.STRING))  # type: ignore[arg-type]
