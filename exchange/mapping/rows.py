"""The exported columns of one model."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model, QuerySet
from django.db.models.signals import post_init

from exchange.formats.json_nulls import Path, leads_to_null
from exchange.mapping.fields import AnyField, has_json, value_reader

#: The attribute of a loaded row that lists the paths to its columns' JSON nulls, if it has any.
JSON_NULLS = "_exchange_json_nulls"


def all_rows(model: type[Model]) -> QuerySet[Any]:
    """Every row, whatever the model's managers hide."""
    return QuerySet(model, using=DEFAULT_DB_ALIAS).order_by()


def has_own_loading(model: type[Model]) -> bool:
    """Whether the host's code runs when an instance is built, and so may change its values."""
    own = (base for base in model.__mro__ if not base.__module__.startswith(("django.", "builtins")))
    return any({"__init__", "from_db"} & vars(base).keys() for base in own) or post_init.has_listeners(model)


def is_exported(field: AnyField, only: Collection[str], exclude: Collection[str]) -> bool:
    names = {field.name, field.attname}
    if not names.isdisjoint(exclude):
        return False
    return not names.isdisjoint(only) if only else field.name != "password"


class Row:
    def __init__(self, model: type[Model], only: Collection[str] = (), exclude: Collection[str] = ()) -> None:
        self.model = model
        self.fields = [field for field in model._meta.concrete_fields if is_exported(field, only, exclude)]
        self.json_fields = [field for field in self.fields if has_json(field)]
        self._readers = [(field.attname, value_reader(field)) for field in self.fields]

    def value(self, row: Model) -> dict[str, Any]:
        return {name: read(row) for name, read in self._readers}

    def json_nulls(self, row: Model, value: Any) -> Iterator[Path]:
        return (path for path in getattr(row, JSON_NULLS, ()) if leads_to_null(value, path))
