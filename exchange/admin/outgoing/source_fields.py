"""One model's fields and relations, as the editor of a source needs them."""

from typing import Any

from django.db.models import Model

from exchange.mapping.credentials import is_password, is_secret
from exchange.mapping.fields import AnyField, stored_as
from exchange.mapping.names import names_of
from exchange.mapping.relations import Relation, relations
from exchange.mapping.tables.columns import wire_name
from exchange.mapping.tables.models import is_table
from exchange.mapping.watchable import refusal

#: The editor's kinds of field, by the ending of Django's internal type. The kind decides a filter's operators and
#: input.
_KINDS = {
    "boolean": ("BooleanField",),
    "number": ("IntegerField", "AutoField", "FloatField"),
    "decimal": ("DecimalField",),
    "datetime": ("DateTimeField",),
    "date": ("DateField",),
    "time": ("TimeField",),
    "text": ("CharField", "TextField", "SlugField", "FileField", "FilePathField"),
    "json": ("JSONField", "ArrayField", "HStoreField"),
}


def describe(model: type[Model]) -> dict[str, Any]:
    meta = model._meta
    primary = () if is_table(model) and not model._table.primary_key else meta.pk_fields
    return {
        "fields": [
            *(_column(field, field in primary) for field in meta.concrete_fields),
            *(_names(field) | {"kind": "links"} for field in meta.many_to_many),
        ],
        "relations": [_relation(one) for one in relations(model).values()],
    }


def _names(field: AnyField) -> dict[str, Any]:
    return {"name": field.name, "attname": field.attname, "wireName": wire_name(field), "spellings": names_of(field)}


def _column(field: AnyField, is_primary: bool) -> dict[str, Any]:
    internal = stored_as(field).get_internal_type()
    kind = next((kind for kind, endings in _KINDS.items() if internal.endswith(endings)), "other")
    choices = [(value, str(label)) for value, label in field.flatchoices if value is not None]
    return {
        **_names(field),
        "password": is_password(field),
        "kind": kind,
        "primary": is_primary,
        "secret": is_secret(field),
        "choices": choices if all(isinstance(value, str | int) for value, _label in choices) else [],
    }


def _relation(relation: Relation) -> dict[str, Any]:
    return {
        "name": relation.name,
        "lookup": relation.field.name,
        "model": relation.model._meta.label,
        "many": relation.is_many,
        "refusal": refusal(relation.model),
    }
