"""One field's value as the built-in handler writes it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from django.db import connection, models
from django.db.models import Model
from django.db.models.fields.files import FieldFile
from psycopg import postgres

from exchange.formats import jsontext, temporal
from exchange.formats.types import FORMS, Form

AnyField: TypeAlias = "models.Field[Any, Any]"

_STANDARD = {"builtins", "datetime", "decimal", "uuid", "psycopg.types.range", temporal.__name__}


def stored_as(field: Any) -> AnyField:
    """The field that decides the type: a foreign key's target, a generated field's output."""
    if field.is_relation:
        return stored_as(field.target_field)
    result: AnyField = field.output_field if field.generated else field
    return result


def form_of(kind: AnyField) -> Form | None:
    """The form of what the field stores. None for one that holds several values, or a type of the host's own."""
    for form in FORMS:
        if kind.get_internal_type() in (known.__name__ for known in form.fields):
            return form
    for form in FORMS:
        if isinstance(kind, form.fields):
            return form
    column = str(kind.db_type(connection)).partition("(")[0]
    column = known.regtype if (known := postgres.types.get(column)) else column
    return next((form for form in FORMS if column in (*form.sql, form.columns[0])), None)


def holds_json(field: AnyField) -> bool:
    """Whether Django itself parses the values, or an array's items, as JSON. It would round their numbers."""
    kind: Any = stored_as(field)
    if is_custom(kind):
        return False
    if kind.get_internal_type() == "ArrayField":
        return holds_json(kind.base_field)
    return isinstance(kind, models.JSONField) and kind.decoder is None


def has_json(field: AnyField) -> bool:
    """Whether a `null` in the field, or among its items, may be JSON's null rather than SQL's NULL."""
    return isinstance(innermost(stored_as(field))[0], models.JSONField)


def innermost(kind: Any) -> tuple[AnyField, int]:
    """The field of an array's items or a range's bounds, or else the field itself, and how deep it lies."""
    depth = 0
    while hasattr(kind, "base_field"):
        kind, depth = kind.base_field, depth + 1
    return kind, depth


def has_own_parsing(field: AnyField) -> bool:
    return _overridden(field, "to_python")


def is_custom(field: AnyField) -> bool:
    """Whether code outside Django converts the field's values."""
    return any(_overridden(field, method) for method in ("from_db_value", "get_prep_value", "value_to_string"))


def is_djangos(field: AnyField) -> bool:
    """Whether the field's class is Django's own. A subclass may change values by a descriptor, a converter or SQL."""
    return all(type(one).__module__.startswith("django.") and not is_custom(one) for one in (field, stored_as(field)))


def is_written_as_text(field: AnyField) -> bool:
    return _overridden(field, "value_to_string")


def value_reader(field: AnyField) -> Callable[[Model], Any]:
    if is_written_as_text(field):
        return lambda row: None if field.value_from_object(row) is None else field.value_to_string(row)
    kind = stored_as(field)
    name = field.attname
    if not is_djangos(field) or hasattr(kind, "base_field") or isinstance(kind, models.FileField):
        return lambda row: exported(kind, getattr(row, name))
    return lambda row: jsontext.plain(getattr(row, name))


def exported(field: Any, value: Any) -> Any:
    """A field's value in the wire form."""
    if isinstance(value, FieldFile):
        return value.name
    if isinstance(value, list) and hasattr(field, "base_field"):
        return [exported(field.base_field, item) for item in value]
    # Python's own types skip get_prep_value(): an encrypting field would give another result at every call.
    if type(value).__module__ not in _STANDARD and is_custom(field):
        value = field.get_prep_value(value)
    return jsontext.plain(value)


def _overridden(field: AnyField, method: str) -> bool:
    function = getattr(type(field), method, None)
    return function is not None and not function.__module__.startswith("django.")
