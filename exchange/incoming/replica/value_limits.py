"""Limits that PostgreSQL's columns enforce and SQLite's do not, and values that Django cannot load from SQLite."""

import datetime as dt
import math
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation
from functools import partial
from typing import Any

from django.db.backends.base.operations import BaseDatabaseOperations
from django.db.models import DecimalField
from django.utils.translation import gettext_noop

from exchange import db
from exchange.formats import temporal
from exchange.handlers import PermanentError
from exchange.mapping.fields import AnyField, stored_as

_RANGES = BaseDatabaseOperations.integer_field_ranges
_INT64 = _RANGES["BigIntegerField"]
_COLUMN_RANGES = {"smallint": _RANGES["SmallIntegerField"], "integer": _RANGES["IntegerField"], "bigint": _INT64}
_VARCHARS = ("CharField", "SlugField", "FileField", "FilePathField")
# SQLite stores a decimal as a float, of which Django reads this many digits.
_LOADED = Context(prec=15)


def sqlite_limit(field: AnyField) -> Callable[[Any], Any] | None:
    """A function that gives the value to store, or raises ValueError or ArithmeticError."""
    kind = stored_as(field)
    name = kind.get_internal_type()
    # An unmanaged table's columns may be wider than its model says.
    is_declared = field.model._meta.managed
    if name in _RANGES:
        return partial(_integer, *(_RANGES[name] if is_declared else _INT64))
    if name in _VARCHARS and kind.max_length and is_declared:
        return partial(_text, kind.max_length)
    if isinstance(kind, DecimalField) and name == "DecimalField":
        return partial(_decimal, kind, Decimal(1).scaleb(-kind.decimal_places))
    return _OTHERS.get(name)


def check_integers(field: AnyField, values: Sequence[Any]) -> None:
    """Refuse foreign key values that the column cannot hold.

    Otherwise the message would wait for ever for their row.
    """
    declared = _RANGES.get(stored_as(field).get_internal_type())
    outside = [value for value in values if declared and type(value) is int and not declared[0] <= value <= declared[1]]
    if outside and (real := _COLUMN_RANGES.get(db.database().column_type(field))):
        for value in outside:
            if not real[0] <= value <= real[1]:
                label = f"{field.model._meta.label}.{field.attname}"
                raise PermanentError(f"{label}: {_not_between(*real)}")


def fits_sqlite(value: Any) -> bool:
    """SQLite's driver refuses an integer beyond 64 bits, even in a condition."""
    return type(value) is not int or _INT64[0] <= value <= _INT64[1]


def _integer(lowest: int, highest: int, value: int) -> int:
    if not lowest <= value <= highest:
        raise ValueError(_not_between(lowest, highest))
    return value


def _not_between(lowest: int, highest: int) -> str:
    return gettext_noop("the number is not between %(lowest)s and %(highest)s") % {"lowest": lowest, "highest": highest}


def _text(longest: int, value: str) -> str:
    # PostgreSQL does not count spaces at the end either.
    if len(value) > longest and len(value.rstrip(" ")) > longest:
        raise ValueError(
            gettext_noop("the text has %(length)s characters, and the limit is %(limit)s")
            % {"length": len(value), "limit": longest}
        )
    return value


def _decimal(kind: Any, step: Decimal, value: Decimal) -> Decimal:
    try:
        rounded = value.quantize(step, ROUND_HALF_UP, kind.context)
        if kind.max_digits > _LOADED.prec:
            _LOADED.create_decimal_from_float(float(rounded)).quantize(step, context=kind.context)
    except InvalidOperation:
        raise ValueError(
            gettext_noop("the number does not fit in %(digits)s digits, %(places)s of them after the point")
            % {"digits": kind.max_digits, "places": kind.decimal_places}
        ) from None
    return rounded


def _float(value: float) -> float:
    if math.isnan(value):
        raise ValueError(gettext_noop("SQLite cannot store NaN"))
    return value


def _datetime(value: dt.datetime) -> dt.datetime:
    if value.tzinfo and value.year in (dt.MINYEAR, dt.MAXYEAR):
        value.astimezone(temporal.connection_zone())
    return value


def _duration(value: dt.timedelta) -> dt.timedelta:
    if not _INT64[0] <= value // dt.timedelta.resolution <= _INT64[1]:
        raise ValueError(gettext_noop("SQLite cannot store so long a duration"))
    return value


_OTHERS: dict[str, Callable[[Any], Any]] = {
    "FloatField": _float,
    "DateTimeField": _datetime,
    "DurationField": _duration,
}
