"""The exported columns of one model, and how to read them."""

from collections.abc import Collection
from typing import Any

from django.db import DEFAULT_DB_ALIAS, models
from django.db.models import Model, QuerySet
from django.db.models.functions import Cast
from django.db.models.signals import post_init

from exchange.formats import jsontext
from exchange.mapping.fields import AnyField, is_custom, value_reader

_JSON_TEXT = "exchange_json_"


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
        self._readers = [(field.attname, value_reader(field)) for field in self.fields]
        # Django parses JSON numbers into floats, so these columns are read as text.
        self._json = [
            field.attname
            for field in self.fields
            if isinstance(field, models.JSONField) and not is_custom(field) and field.decoder is None
        ]

    def read(self, rows: QuerySet[Any]) -> list[Any]:
        texts = {_JSON_TEXT + name: Cast(name, models.TextField()) for name in self._json}
        found = list(rows.defer(*self._json).annotate(**texts) if texts else rows)
        for name in self._json:
            for row in found:
                text = row.__dict__.pop(_JSON_TEXT + name)
                setattr(row, name, None if text is None else jsontext.loads(text))
        return found

    def value(self, row: Model) -> dict[str, Any]:
        return {name: read(row) for name, read in self._readers}
