"""One field's value, read back from what the built-in export handler writes."""

import datetime as dt
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.functions import Cast
from django.utils import timezone

from exchange.formats import jsontext
from exchange.handlers import Message
from exchange.mapping.fields import AnyField, is_custom, stored_as

Converter = Callable[[Any], Any]


def sent_value(message: Message) -> Any:
    return message.value


def converter(field: AnyField) -> Converter:
    """The function raises ValidationError, ValueError or TypeError for what does not fit."""
    kind = stored_as(field)
    if isinstance(kind, models.JSONField) and not is_custom(kind):
        return lambda value: _json(field, value)
    convert = kind.to_python if is_custom(kind) else _standard(kind)
    return lambda value: None if value is None else convert(value)


def _standard(kind: Any) -> Converter:
    if hasattr(kind, "range_type"):
        bound = converter(kind.base_field)
        return lambda value: _range(kind.range_type, bound, _expect(value, dict))
    if hasattr(kind, "base_field"):
        item = converter(kind.base_field)
        return lambda value: [item(one) for one in _expect(value, list)]
    if kind.get_internal_type() == "HStoreField":
        return lambda value: _expect(value, dict)
    if isinstance(kind, models.IntegerField):
        return lambda value: value if type(value) is int else int(str(value))
    if isinstance(kind, models.DecimalField):
        return lambda value: kind.to_python(str(value))
    if isinstance(kind, models.DateTimeField):
        return lambda value: _moment(kind.to_python(_expect(value, str)))
    return lambda value: kind.to_python(_expect(value, str | int | float | Decimal))


def _expect(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} does not fit")
    return value


def _range(range_type: Any, bound: Converter, value: dict[str, Any]) -> Any:
    if value.get("empty"):
        return range_type(empty=True)
    return range_type(bound(value.get("lower")), bound(value.get("upper")), value.get("bounds", "[)"))


def _moment(value: dt.datetime) -> dt.datetime:
    if timezone.is_aware(value) == settings.USE_TZ:
        return value
    adjust = timezone.make_aware if settings.USE_TZ else timezone.make_naive
    return adjust(value, timezone.get_default_timezone())


def _json(field: AnyField, value: Any) -> Any:
    if value is None:
        return None if field.null else Cast(models.Value("null"), models.JSONField())
    try:
        json.dumps(value)
    except TypeError:  # A number that no float can hold goes as text.
        return Cast(models.Value(jsontext.dumps(value).decode()), models.JSONField())
    return value
