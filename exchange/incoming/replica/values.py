"""Converts one value from the wire form to a field's value.

Django's field converts the usual values. A value that Django refuses or would change goes to PostgreSQL as a literal of
the column's real type. On SQLite such a value is refused.
"""

import ipaddress
import json
import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from types import NoneType
from typing import Any

import orjson
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connection, models
from django.utils import timezone
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.postgresql import literals
from exchange.db.postgresql.literals import expect
from exchange.formats import json_nulls, jsontext, types
from exchange.formats.jsontext import JSON_NULL
from exchange.formats.temporal import RawValue
from exchange.handlers import Message
from exchange.incoming.replica.value_limits import sqlite_limit
from exchange.mapping.fields import AnyField, form_of, has_json, has_own_parsing, innermost, is_custom, stored_as

Converter = Callable[[Any], Any]

_UNFIT = (ValidationError, ValueError, TypeError, ArithmeticError)
_RAW_NULL = RawValue("null", "null")


def sent_value(message: Message) -> Any:
    """The message's value, with JSON_NULL where the sender's column holds JSON's null."""
    header = message.headers.get(json_nulls.HEADER)
    return json_nulls.restore(message.value, header) if header else message.value


def converter(field: AnyField) -> Converter:
    """The converter for this field, which returns a value of the field or a RawValue.

    For a value that does not fit, it raises ValidationError, ValueError, TypeError or ArithmeticError.
    """
    kind, column = stored_as(field), _Column(field)
    if isinstance(kind, models.JSONField):
        return partial(_json, field, kind.to_python if is_custom(kind) else _standard_json)
    read = _reader(kind, column)
    if hasattr(kind, "base_field") and column.takes_literals and not column.is_hosts:
        read = partial(_cast, read, column)
    if not column.takes_literals and (limit := sqlite_limit(field)):
        read = _limited(kind, read, limit)

    def convert(value: Any) -> Any:
        if value is None or value is JSON_NULL:
            return None
        try:
            return read(value)
        except _UNFIT:
            if raw := column.raw(value):
                return raw
            raise

    return convert


class _Column:
    def __init__(self, field: AnyField) -> None:
        self.field = field
        self.takes_literals = connection.vendor == "postgresql"
        self._member, self._dimensions = innermost(stored_as(field))
        self.is_hosts = any(is_custom(one) or has_own_parsing(one) for one in (stored_as(field), self._member))

    @cached_property
    def type(self) -> str:
        """The column's SQL type, or "" on SQLite. It is looked up only when an unusual value arrives."""
        return db.database().column_type(self.field)

    @cached_property
    def member_type(self) -> str:
        return literals.member_type(self.type)

    @cached_property
    def is_as_declared(self) -> bool:
        return self.field.model._meta.managed or db.database().has_declared_types([self.field])

    def raw(self, value: Any) -> RawValue | None:
        # If the host's own field refuses a value, it stays refused, unless Python has no type that can hold it.
        if not self.takes_literals or (self.is_hosts and not _is_beyond_python(form_of(self._member), value)):
            return None
        with suppress(*_UNFIT):
            literal = literals.literal(self.type, value, self._dimensions)
            return RawValue(value if isinstance(value, str) else jsontext.dumps(value).decode(), _text(literal))
        return None


def _reader(kind: Any, column: _Column) -> Converter:
    if is_custom(kind):
        return kind.to_python
    if hasattr(kind, "range_type"):
        return partial(_range, kind.range_type, _reader(kind.base_field, column))
    if hasattr(kind, "base_field"):
        return partial(_array, _item_reader(kind.base_field, column))
    if isinstance(kind, models.JSONField):
        return _standard_json
    if kind.get_internal_type() == "HStoreField":
        return _hstore
    if isinstance(kind, models.IntegerField):
        return lambda value: value if type(value) is int else int(str(value))
    if isinstance(kind, models.DecimalField):
        return lambda value: kind.to_python(str(value))
    for base, read in _READERS:
        if isinstance(kind, base):
            return partial(read, kind, column)
    if form_of(kind) is types.TEXT:
        return lambda value: _text(kind.to_python(expect(value, types.SCALARS)))
    return lambda value: kind.to_python(expect(value, types.SCALARS))


def _cast(read: Converter, column: _Column, value: Any) -> Any:
    """Refuse an array or a range that Django would spoil, so that it is written as a literal instead.

    Django casts it to the field's declared type, and cannot tell JSON's null from NULL in an array's items.
    """
    if not column.is_as_declared or has_json(column.field):
        raise ValueError(gettext_noop("the value does not fit the type %(type)s") % {"type": column.type})
    return read(value)


def _item_reader(kind: Any, column: _Column) -> Converter:
    """Refuses what Django would change on its way into an array, so that the array goes as a literal."""
    read = _reader(kind, column)
    if is_custom(kind) or has_own_parsing(kind):
        return read

    def read_item(value: Any) -> Any:
        item = read(value)
        # Django casts the array to the field's type, which cuts a text short and rounds a decimal.
        is_cut = isinstance(item, str) and len(item) > (kind.max_length or len(item))
        if is_cut or (isinstance(item, Decimal) and not _has_digits(kind, item)):
            raise ValueError(gettext_noop("an item is longer than the field allows"))
        return item

    return read_item


def _has_digits(kind: Any, value: Decimal) -> bool:
    places = getattr(kind, "decimal_places", None)
    if places is None:
        return True
    return value.as_tuple().exponent == -places and value.adjusted() < kind.max_digits - places


def _limited(kind: AnyField, read: Converter, limit: Converter) -> Converter:
    if not is_custom(kind):
        return lambda value: None if (typed := read(value)) is None else limit(typed)
    form = form_of(kind)

    def read_custom(value: Any) -> Any:
        typed = read(value)
        if form and isinstance(stored := kind.get_prep_value(typed), form.python):
            limit(stored)
        return typed

    return read_custom


def _is_beyond_python(form: types.Form | None, value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(_is_beyond_python(form, one) for one in (value.values() if isinstance(value, dict) else value))
    with suppress(*_UNFIT):
        read = form.read(value) if form and isinstance(value, str) else None
        return isinstance(read, RawValue) or (isinstance(read, Decimal) and not read.is_finite())
    return False


def _array(item: Converter, value: Any) -> list[Any]:
    return [None if one is None else item(one) for one in expect(value, list)]


def _range(range_type: Any, bound: Converter, value: Any) -> Any:
    if expect(value, dict).get("empty"):
        return range_type(empty=True)
    return range_type(*_array(bound, [value.get("lower"), value.get("upper")]), value.get("bounds", "[)"))


def _hstore(value: Any) -> dict[str, Any]:
    return {_text(name): _text(expect(one, (*types.SCALARS, NoneType))) for name, one in expect(value, dict).items()}


def _text(value: Any) -> Any:
    if isinstance(value, str):
        if "\0" in value:
            raise ValueError(gettext_noop("a text cannot hold the character NUL"))
        if not value.isascii():
            value.encode()  # Refuses half of a surrogate pair.
    return value


def _file(kind: Any, _column: _Column, value: Any) -> Any:
    return _text(kind.to_python(str(expect(value, types.SCALARS))))


def _float(kind: Any, column: _Column, value: Any) -> Any:
    number = kind.to_python(expect(value, types.SCALARS))
    if type(value) is not float:
        if math.isinf(number) and Decimal(value).is_finite():
            raise ValueError(gettext_noop("the number is too large for a float"))
        if isinstance(value, str) and column.member_type == "numeric":
            raise ValueError("a float would round the number")
    if not number and column.takes_literals and math.copysign(1, number) < 0:
        raise ValueError("as a parameter, zero loses its sign")
    return number


def _datetime(kind: Any, column: _Column, value: Any) -> Any:
    parsed = kind.to_python(expect(value, str))
    if parsed.tzinfo and not settings.USE_TZ:
        parsed = parsed.astimezone(timezone.get_default_timezone())
        if column.takes_literals and parsed.replace(fold=1 - parsed.fold).utcoffset() != parsed.utcoffset():
            raise ValueError("the zone's clocks show this time twice")
        return parsed.replace(tzinfo=None)
    if not parsed.tzinfo and settings.USE_TZ:
        if column.member_type in ("timestamp without time zone", "date"):
            raise ValueError("a zone would change the digits")
        return timezone.make_aware(parsed, timezone.get_default_timezone())
    return parsed


def _time(kind: Any, column: _Column, value: Any) -> Any:
    # Django drops an offset, and Python 3.14 reads the end of the day as its start.
    if expect(value, str).startswith("24"):
        raise ValueError(gettext_noop("%(value)s is not a time of the day") % {"value": value})
    if not {"+", "-"}.isdisjoint(value) and column.member_type == "time with time zone":
        raise ValueError("the time has an offset")
    return kind.to_python(value)


def _binary(kind: Any, _column: _Column, value: Any) -> Any:
    data = kind.to_python(expect(value, str))
    return bytes(data) if isinstance(data, memoryview) else data


def _ip_address(kind: Any, column: _Column, value: Any) -> Any:
    if "/" in expect(value, str) and not column.takes_literals:
        return str(ipaddress.ip_interface(value))
    if address := kind.to_python(value):
        ipaddress.ip_address(address)
    return address


_READERS = (
    (models.FloatField, _float),
    (models.DateTimeField, _datetime),
    (models.TimeField, _time),
    (models.BinaryField, _binary),
    (models.GenericIPAddressField, _ip_address),
    (models.FileField | models.FilePathField, _file),
)


def _json(field: AnyField, read: Converter, value: Any) -> Any:
    if value is None and field.null:
        return None
    return _RAW_NULL if value is None or value is JSON_NULL else read(value)


def _standard_json(value: Any) -> Any:
    try:
        written = orjson.dumps(value)
    except TypeError:  # A number that no float can hold goes as text.
        written = jsontext.dumps(value)
        if connection.vendor == "sqlite":
            json.loads(written)  # Fail now if Django could not load it later.
        value = RawValue(written.decode(), written.decode())
    if b"\\u0000" in written and b"\\u0000" in written.replace(b"\\\\", b"") and connection.vendor == "sqlite":
        raise ValueError(gettext_noop("JSON cannot hold the character NUL"))
    return value
