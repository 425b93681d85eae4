"""An object's key: typed values in Python, one canonical text everywhere else."""

import base64
import datetime as dt
import json
import operator
from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from functools import reduce
from typing import Any, TypeAlias

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Model, Q
from django.utils import timezone

from exchange.formats import jsontext
from exchange.mapping.fields import AnyField, is_custom, stored_as

Values: TypeAlias = tuple[Any, ...]

# A B-tree entry holds about 2,700 bytes, and keys are indexed.
MAX_KEY_BYTES = 2000
# SQLite refuses an expression that is 1,000 levels deep.
_ALTERNATIVES = 200


class Key:
    """The fields at the end of `lookups`, which are ORM paths from `model`."""

    def __init__(self, model: type[Model], lookups: Sequence[str]) -> None:
        self.lookups = tuple(lookups)
        self.fields = tuple(_follow(model, lookup) for lookup in lookups)
        self.types = tuple(stored_as(field) for field in self.fields)
        self.is_single = len(self.fields) == 1
        #: Whether `str()` of the value is the canonical text.
        self.is_plain = (
            self.is_single
            and not is_custom(self.types[0])
            and isinstance(self.types[0], models.IntegerField | models.CharField | models.TextField | models.UUIDField)
        )

    @classmethod
    def primary(cls, model: type[Model]) -> "Key":
        return cls(model, [field.attname for field in model._meta.pk_fields])

    def of(self, row: Model) -> Values:
        return tuple(getattr(row, field.attname) for field in self.fields)

    def typed(self, values: Values) -> Any:
        return values[0] if self.is_single else values

    def text(self, values: Values) -> str:
        if self.is_plain:
            return str(values[0])
        parts = [_canonical(field, value) for field, value in zip(self.types, values, strict=True)]
        if self.is_single and isinstance(parts[0], str):
            return parts[0]
        return jsontext.dumps(parts[0] if self.is_single else parts).decode()

    def parse(self, text: str) -> Values | None:
        """Read the canonical text or a trigger's. None if no row can have this key, as after a retype."""
        try:
            if self.is_plain:
                return (self.types[0].to_python(text),)
            parts = [text] if self.is_single else json.loads(text, parse_float=str)
            return tuple(_parsed(field, part) for field, part in zip(self.types, parts, strict=True))
        except (ValidationError, ValueError, TypeError):
            return None

    def filters(self, keys: Sequence[Values]) -> Iterator[Q]:
        """Conditions that together match the rows with these keys."""
        if self.is_single:
            yield Q(**{f"{self.lookups[0]}__in": [values[0] for values in keys]})
            return
        for start in range(0, len(keys), _ALTERNATIVES):
            some = keys[start : start + _ALTERNATIVES]
            yield reduce(operator.or_, (Q(*zip(self.lookups, values, strict=True)) for values in some))


def _follow(model: type[Model], lookup: str) -> AnyField:
    *relations, name = lookup.split("__")
    target: Any = model
    for relation in relations:
        target = target._meta.get_field(relation).related_model
    field: AnyField = target._meta.get_field(name)
    return field


def _canonical(field: AnyField, value: Any) -> Any:
    if value is None:
        return None
    if is_custom(field):
        value = field.get_prep_value(value)
    if isinstance(field, models.DecimalField):
        value = Decimal(value).quantize(Decimal(1).scaleb(-field.decimal_places), context=Context(prec=1000))
    return jsontext.plain(value)


def _parsed(field: AnyField, part: Any) -> Any:
    if part is None:
        return None
    if isinstance(field, models.BooleanField):
        return {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}.get(str(part).lower())
    if isinstance(field, models.BinaryField):
        return bytes.fromhex(part[2:]) if part.startswith("\\x") else base64.b64decode(part)
    value = field.to_python(part)
    if isinstance(value, dt.datetime) and timezone.is_aware(value) != settings.USE_TZ:
        if settings.USE_TZ:
            return value.replace(tzinfo=dt.UTC)
        return timezone.make_naive(value, timezone.get_default_timezone())
    return value
