"""One field's value as the built-in handler writes it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from django.db import models
from django.db.models import Model
from django.db.models.fields.files import FieldFile
from psycopg.types.range import Range

from exchange.formats import jsontext

AnyField: TypeAlias = "models.Field[Any, Any]"

_STANDARD = {"builtins", "datetime", "decimal", "uuid"}


def stored_as(field: Any) -> AnyField:
    """The field that decides the type: a foreign key's target, a generated field's output."""
    if field.is_relation:
        return stored_as(field.target_field)
    result: AnyField = field.output_field if field.generated else field
    return result


def is_custom(field: AnyField) -> bool:
    """Whether code outside Django converts the field's values."""
    return any(_overridden(field, method) for method in ("from_db_value", "get_prep_value", "value_to_string"))


def is_djangos(field: AnyField) -> bool:
    """A subclass can change a value in many ways: a descriptor, a converter, its own SQL."""
    return all(type(one).__module__.startswith("django.") and not is_custom(one) for one in (field, stored_as(field)))


def value_reader(field: AnyField) -> Callable[[Model], Any]:
    if _overridden(field, "value_to_string"):
        return lambda row: None if field.value_from_object(row) is None else field.value_to_string(row)
    kind = stored_as(field)
    return lambda row: exported(kind, getattr(row, field.attname))


def exported(field: Any, value: Any) -> Any:
    if isinstance(value, FieldFile):
        return value.name
    if isinstance(value, Range):
        if value.isempty:
            return {"empty": True}
        return {
            "lower": jsontext.plain(value.lower),
            "upper": jsontext.plain(value.upper),
            "bounds": value.bounds,
        }
    if isinstance(value, list) and hasattr(field, "base_field"):
        return [exported(field.base_field, item) for item in value]
    # Python's own types need no conversion, and an encrypting field's would change at every call.
    if type(value).__module__ not in _STANDARD and is_custom(field):
        value = field.get_prep_value(value)
    return jsontext.plain(value)


def _overridden(field: AnyField, method: str) -> bool:
    function = getattr(type(field), method, None)
    return function is not None and not function.__module__.startswith("django.")
