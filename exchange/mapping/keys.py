"""An object's key: typed values in Python, one canonical text everywhere else.

The text depends only on what the database stores. A custom field's code never comes between the two, because
if it changed the value, the row would not be found and would pass for deleted.
"""

import datetime as dt
import json
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Context, Decimal
from functools import reduce
from typing import Any, TypeAlias

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connection, models
from django.db.models import F, Model, Q, Value
from django.db.models.lookups import Exact
from more_itertools import chunked

from exchange.formats import jsontext, temporal, types
from exchange.formats.temporal import RawValue
from exchange.mapping.fields import AnyField, form_of, is_custom, stored_as

Values: TypeAlias = tuple[Any, ...]

# A B-tree entry holds about 2,700 bytes, and keys are indexed.
MAX_KEY_BYTES = 2000
# SQLite refuses an expression that is 1,000 levels deep.
_ALTERNATIVES = 200
_UNREADABLE = (ValidationError, ValueError, TypeError, ArithmeticError)
_WIDE = Context(prec=2 * MAX_KEY_BYTES)


class _Parsed(tuple[Any, ...]):
    """Typed values that remember the stored ones."""

    stored: Values


class Key:
    """The fields at the end of `lookups`, which are ORM paths from `model`."""

    def __init__(self, model: type[Model], lookups: Sequence[str]) -> None:
        self.lookups = tuple(lookups)
        self.fields = tuple(_follow(model, lookup) for lookup in lookups)
        self.types = tuple(stored_as(field) for field in self.fields)
        self.parts = tuple(map(Part, self.types))
        self.is_single = len(self.fields) == 1
        self._is_custom = any(map(is_custom, self.types))
        #: Whether `str()` of the value is the canonical text.
        self.is_plain = (
            self.is_single
            and not self._is_custom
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
        return str(values[0]) if self.is_plain else self._text(self._stored_of(values))

    def stores_null(self, values: Values) -> bool:
        """A custom field may store a value such as "" as NULL."""
        return self._is_custom and None in self._stored_of(values)

    def parse(self, text: str) -> Values | None:
        """Parse the canonical text or a trigger's text.

        None if it does not fit the fields, though a row may have it.
        """
        try:
            if self.is_plain:
                return (self.types[0].to_python(text),)
            texts = self._split(text)
            stored = tuple(part.read(one) for part, one in zip(self.parts, texts, strict=True))
            parsed = _Parsed(map(Part.typed, self.parts, stored, texts))
        except _UNREADABLE:
            return None
        parsed.stored = stored
        return parsed

    def canonical(self, text: str) -> str:
        """The canonical text for a trigger's text. A text that cannot be read is returned unchanged."""
        stored = self.stored(text)
        return text if stored is None else self._text(stored)

    def stored(self, text: str) -> Values | None:
        """The key's values as the database has them. A part that does not fit its field stays text.

        None if the text has the wrong number of parts.
        """
        try:
            return tuple(part.read_or_keep(one) for part, one in zip(self.parts, self._split(text), strict=True))
        except ValueError:
            return None

    def filters(self, keys: Sequence[Values]) -> Iterator[Q]:
        """Conditions that together match the rows with these keys, as the database compares them."""
        if self.is_plain and not any(isinstance(values[0], RawValue) for values in keys):
            yield Q(**{f"{self.lookups[0]}__in": [values[0] for values in keys]})
            return
        for some in chunked(keys, _ALTERNATIVES):
            yield reduce(operator.or_, map(self._filter, some))

    def _filter(self, values: Values) -> Q:
        conditions = zip(self.lookups, self.parts, self._stored_of(values), strict=True)
        return Q(
            *(
                (lookup, None) if value is None else Exact(F(lookup), Value(part.parameter(value)))
                for lookup, part, value in conditions
            )
        )

    def _split(self, text: str) -> list[Any]:
        if self.is_single:
            return [text]
        parts = json.loads(text, parse_float=types.Number, parse_int=types.Number)
        if not isinstance(parts, list):
            raise ValueError(f"{text!r} is not a list")
        return parts

    def _stored_of(self, values: Values) -> Values:
        if isinstance(values, _Parsed):
            return values.stored
        return tuple(part.prepared(value) for part, value in zip(self.parts, values, strict=True))

    def _text(self, stored: Values) -> str:
        parts = jsontext.plain(stored)
        if self.is_single and isinstance(parts[0], str):
            return parts[0]
        return jsontext.dumps(parts[0] if self.is_single else parts).decode()


class Part:
    """One field of a key. It converts between the text, the stored value and the field's own type."""

    def __init__(self, field: Any) -> None:
        self.field = field
        self.form = form_of(field)
        self._is_custom = is_custom(field)
        self._standard = self.form.fields[0]() if self._is_custom and self.form else field

    def read(self, text: Any) -> Any:
        if text is None or self.form is None:
            return text
        text = text if isinstance(text, str) else jsontext.dumps(text).decode()
        try:
            return self._normal(self.form.read(text))
        except ValueError:
            # Django's field accepts more spellings, such as those that people type.
            return self._normal(self._standard.to_python(text))

    def read_or_keep(self, text: Any) -> Any:
        try:
            return self.read(text)
        except _UNREADABLE:
            return text

    def prepared(self, value: Any) -> Any:
        """Convert a value of the field's own type to the value that the database stores."""
        if value is None:
            return None
        if isinstance(value, RawValue):
            return value if self.form is None else self.read_or_keep(value.text)
        return self._normal(self.field.get_prep_value(value) if self._is_custom else value)

    def typed(self, stored: Any, text: Any) -> Any:
        if stored is None or isinstance(stored, RawValue):
            return stored
        if isinstance(stored, dt.datetime) and stored.tzinfo and not settings.USE_TZ:
            with suppress(OverflowError):
                stored = stored.astimezone(temporal.connection_zone()).replace(tzinfo=None)
        if self.form is not None and not self._is_custom:
            return stored
        with suppress(Exception):
            if convert := getattr(self.field, "from_db_value", None):
                return convert(stored, self.field, connection)
        with suppress(Exception):
            return self.field.to_python(str(text))
        return stored

    def parameter(self, stored: Any) -> Any:
        """The stored value as a query parameter. PostgreSQL gets text, which it reads as the column's real type."""
        if isinstance(stored, RawValue):
            return stored.literal
        if type(stored) is int:
            return stored
        if self.form is None or not isinstance(stored, self.form.python):
            return stored if isinstance(stored, str) else str(jsontext.plain(stored))
        if connection.vendor == "postgresql":
            return self.form.literal(stored)
        if isinstance(stored, dt.datetime) and stored.tzinfo:
            return str(stored.astimezone(temporal.connection_zone()).replace(tzinfo=None))
        if isinstance(stored, Decimal | dt.datetime):
            return str(stored)
        return self.form.fields[0]().get_db_prep_value(stored, connection)

    def _normal(self, value: Any) -> Any:
        """Normalise a value, so that equal values get the same text."""
        if isinstance(value, dt.datetime):
            return temporal.instant(value)
        if self.form is types.FLOAT and isinstance(value, types.Number) and connection.vendor == "sqlite":
            return float(str(value))  # SQLite's triggers write more digits than a double has.
        if self.form is types.DECIMAL and not isinstance(value, str) and (value := Decimal(str(value))).is_finite():
            places = getattr(self.field, "decimal_places", None)
            with suppress(ArithmeticError):
                rounded = value if places is None else value.quantize(Decimal(1).scaleb(-places), context=_WIDE)
                return rounded if rounded == value else value.normalize(_WIDE)
        return value


def _follow(model: type[Model], lookup: str) -> AnyField:
    *relations, name = lookup.split("__")
    target: Any = model
    for relation in relations:
        target = target._meta.get_field(relation).related_model
    field: AnyField = target._meta.get_field(name)
    return field
