"""Converts a value from its wire form to what a format's library takes. Each format overrides only its scalars."""

import base64
import datetime as dt
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from django.utils.translation import gettext_noop

from exchange.formats import connect, jsontext, temporal
from exchange.formats.schemas.types import Kind, Type
from exchange.formats.types import FORMS, Number

#: Converts one value, which is never None. Raises one of connect.UNREADABLE.
Convert: TypeAlias = Callable[[Any], Any]

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_OUTSIDE_YEARS = gettext_noop("it is outside the years 1 to 9999")
_HAS_MONTHS = gettext_noop("it has months, or is too long")
_BITS = {Kind.INT16: 16, Kind.INT32: 32, Kind.INT64: 64}
# The Python type that a scalar of each kind must be readable as.
_PYTHON = {
    Kind.BYTES: bytes,
    Kind.DATE: dt.date,
    Kind.TIME: dt.time,
    Kind.ZONED_TIME: dt.time,
    Kind.TIMESTAMP: dt.datetime,
    Kind.LOCAL_TIMESTAMP: dt.datetime,
    Kind.DURATION: dt.timedelta,
}


class Unfit(ValueError):
    """A value that does not fit its schema. The message names the field."""

    def __init__(self, cause: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(
            gettext_noop('"%(field)s" does not fit its schema: %(cause)s') % {"field": ".".join(path), "cause": cause}
            if path
            else cause
        )
        self.cause, self.path = cause, path


class Converter:
    """Builds the conversion function for a type. Without `checks`, values are trusted and records changed in place."""

    def __init__(self, *, checks: bool) -> None:
        self.checks = checks

    def scalar(self, kind: Type) -> Convert | None:
        """The conversion for a scalar. None if the library takes the wire form as it is."""
        return None

    def names(self, record: Type) -> Mapping[str, str]:
        """The format's names for those of the record's fields that it has to rename."""
        return {}

    def member(self, name: str, kind: Type) -> Convert | None:
        """The conversion for one field of a record."""
        return self.of(kind)

    def of(self, kind: Type) -> Convert | None:
        if kind.kind == Kind.RECORD:
            return self._record(kind)
        if kind.kind == Kind.ARRAY:
            return self._array(kind)
        check, convert = _check(kind) if self.checks else None, self.scalar(kind)
        return (lambda value: convert(check(value))) if check and convert else check or convert

    def _array(self, kind: Type) -> Convert | None:
        convert, may_be_null = self.of(kind.items) or _same, kind.items.null

        def array(values: Any) -> list[Any]:
            if None in _exactly(list, values) and not may_be_null:
                raise ValueError(gettext_noop("an item is null"))
            return [None if value is None else convert(value) for value in values]

        return array if self.checks or convert is not _same else None

    def _record(self, kind: Type) -> Convert | None:
        names, known = self.names(kind), {name for name, _ in kind.fields}
        steps = [(name, names.get(name, name), self.member(name, one) or _same) for name, one in kind.fields]
        is_copied = self.checks or bool(names)
        if not (is_copied or (steps := [step for step in steps if step[2] is not _same])):
            return None
        required = [name for name, one in kind.fields if kind.is_key and not one.null and self.checks]

        def record(given: Any) -> dict[str, Any]:
            result = {} if is_copied else given
            if is_copied and kind.is_closed and not _exactly(dict, given).keys() <= known:
                raise Unfit(gettext_noop("the schema has no such field"), (min(given.keys() - known),))
            for name, new_name, convert in steps:
                try:
                    value = given.get(name)
                    result[new_name] = None if value is None else convert(value)
                except Unfit as error:
                    raise Unfit(error.cause, (name, *error.path)) from None
                except connect.UNREADABLE as error:
                    raise Unfit(str(error), (name,)) from None
            for name in required:
                if given.get(name) is None:
                    raise Unfit(gettext_noop("a key cannot do without it"), (name,))
            return result

        return (lambda given: record(_exactly(dict, given))) if self.checks else record


def unscaled(scale: int) -> Callable[[str], bytes]:
    """A decimal's digits as a signed big-endian number, as Avro and Kafka Connect have them."""

    def digits(text: str) -> bytes:
        whole, _, fraction = text.partition(".")
        if len(fraction) != scale:
            if fraction[scale:].strip("0"):
                raise ValueError(gettext_noop("it has more than %(places)s decimal places") % {"places": scale})
            fraction = fraction[:scale].ljust(scale, "0")
        if not (whole + fraction).lstrip("-").isdigit():
            raise ValueError(gettext_noop("it is not a finite number"))
        number = int(whole + fraction)
        return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)

    return digits


def variable_decimal(text: str) -> tuple[int, bytes]:
    scale = len(text.partition(".")[2])
    return scale, unscaled(scale)(text)


def days(text: str) -> int:
    if isinstance(day := temporal.read_date(text), dt.date):
        return (day - _EPOCH.date()).days
    return connect.days_beyond_python(text)


def time_of_day(text: str) -> int:
    hours, minutes, seconds = text.split(":")
    return (int(hours) * 60 + int(minutes)) * 60 * 10**6 + int(Decimal(seconds) * 10**6)


def since_epoch(text: str) -> int:
    """In microseconds. A time without a zone counts as UTC."""
    value = _in_python(temporal.read_datetime(text), _OUTSIDE_YEARS)
    return (dt.datetime.combine(value.date(), value.time(), dt.UTC) - _EPOCH) // _MICROSECOND


def microseconds(text: str) -> int:
    return _in_python(temporal.read_duration(text), _HAS_MONTHS) // _MICROSECOND


def json_text(value: Any) -> str:
    return jsontext.dumps(value).decode()


def text_map(values: dict[str, Any]) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items()}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _check(kind: Type) -> Convert | None:
    """A function that checks a scalar of this type, and returns it in the canonical wire form."""
    if kind.kind in _BITS:
        return lambda value: _integer(value, _BITS[kind.kind])
    if kind.kind in _PYTHON:
        read = next(form.read for form in FORMS if _PYTHON[kind.kind] is form.python[0])
        return lambda value: jsontext.plain(read(_exactly(str, value)))
    checks: dict[Kind, Convert] = {
        Kind.BOOLEAN: lambda value: _exactly(bool, value),
        Kind.FLOAT: lambda value: jsontext.plain(float(value)),
        Kind.STRING: _text,
        Kind.UUID: lambda value: _exactly(str, value),
        Kind.DECIMAL: _decimal,
        Kind.VARIABLE_DECIMAL: _decimal,
        Kind.MAP: lambda value: _exactly(dict, value),
    }
    return checks.get(kind.kind)


def _text(value: Any) -> str:
    """A field of the host's own can give any value."""
    return value if isinstance(value, str) else json_text(value)


def _decimal(value: Any) -> str:
    try:
        return f"{Decimal(str(value)):f}"
    except ArithmeticError:
        raise ValueError(gettext_noop("it is not a decimal")) from None


def _integer(value: Any, bits: int) -> int:
    if isinstance(value, Number) or not -(2 ** (bits - 1)) <= _exactly(int, value) < 2 ** (bits - 1):
        raise ValueError(gettext_noop("it is not an integer of %(bits)s bits") % {"bits": bits})
    return value


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise Unfit(
            gettext_noop("it is of the type %(type)s, not %(expected)s")
            % {"type": type(value).__name__, "expected": kind.__name__}
        )
    return value


def _in_python(value: Any, otherwise: str) -> Any:
    if isinstance(value, temporal.RawValue):
        raise ValueError(otherwise)
    return value


def _same(value: Any) -> Any:
    return value
