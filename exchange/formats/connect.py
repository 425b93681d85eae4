"""Kafka Connect's schemas, with its own logical types and Debezium's, as its JsonConverter writes them.

Each `read` function gives the wire form, and raises one of UNREADABLE for a value that is not of its type.
"""

import base64
import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from django.utils.translation import gettext_noop

from exchange.formats import jsontext, temporal

Schema: TypeAlias = dict[str, Any]

UNREADABLE = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError, RecursionError)

DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
DATE = "io.debezium.time.Date"
CONNECT_DATE = "org.apache.kafka.connect.data.Date"
MICRO_TIME = "io.debezium.time.MicroTime"
ZONED_TIME = "io.debezium.time.ZonedTime"
MICRO_TIMESTAMP = "io.debezium.time.MicroTimestamp"
ZONED_TIMESTAMP = "io.debezium.time.ZonedTimestamp"
MICRO_DURATION = "io.debezium.time.MicroDuration"
INTERVAL = "io.debezium.time.Interval"
BITS = "io.debezium.data.Bits"
JSON = "io.debezium.data.Json"
UUID = "io.debezium.data.Uuid"

#: What decimal.handling.mode=string writes for a numeric that is no number.
NOT_FINITE = {"NAN": "NaN", "POSITIVE_INFINITY": "Infinity", "NEGATIVE_INFINITY": "-Infinity"}

# Units in a second.
_MILLI, _MICRO, _NANO = 10**3, 10**6, 10**9
_DAY = 86_400 * _MICRO
_DAYS_IN_400_YEARS = 146_097
# Debezium's infinities lie beyond these, in whichever unit.
_LAST_DAY, _LAST_TIMESTAMP, _LAST_YEAR = 2_145_042_905, 9_223_372_036_825_199_999, 5_874_897
# PostgreSQL's limits. A larger scale or length would only fill the memory with zeros.
_MAX_DIGITS, _MAX_BITS = 147_455, 83_886_080
_INTERVAL = re.compile(r"P(-?\d+)Y(-?\d+)M(-?\d+)DT(-?\d+)H(-?\d+)M(-?\d+(?:\.\d+)?)S")


def is_wrapper(value: Any) -> bool:
    """Whether it is what schemas.enable=true makes of a key or a value."""
    if not isinstance(value, dict) or value.keys() != {"schema", "payload"}:
        return False
    return value["schema"] is None or (isinstance(value["schema"], dict) and "type" in value["schema"])


def fields_of(schema: Schema | None) -> dict[str, Schema]:
    return {field["field"]: field for field in schema.get("fields", ())} if schema else {}


def read(schema: Schema | None, value: Any, *, parses_json: bool = False) -> Any:
    """Types that are texts already, such as Uuid and Enum, stay as they are. So do unknown ones."""
    if schema is None or value is None or value is jsontext.JSON_NULL:
        return value
    name, parameters = schema.get("name"), schema.get("parameters") or {}
    if name == DECIMAL:
        return read_decimal(value, int(parameters["scale"])) if isinstance(value, str) else value
    if name == BITS:
        return _read_bits(value, int(parameters.get("length", 0)))
    if name == JSON and parses_json:
        with suppress(ValueError):  # Debezium's placeholder for a value that it does not have is no JSON.
            return jsontext.loads(value)
    if name in _READERS:
        return _READERS[name](value)
    return _read_members(schema, value, partial(read, parses_json=parses_json))


def is_logical(name: Any) -> bool:
    return name in _READERS or name in (DECIMAL, BITS, JSON)


def _read_members(schema: Schema, value: Any, read: Callable[[Schema | None, Any], Any]) -> Any:
    match schema["type"]:
        case "array":
            return [read(schema["items"], item) for item in _exactly(list, value)]
        case "map":
            pairs = value.items() if isinstance(value, dict) else value
            return {str(read(schema["keys"], key)): read(schema["values"], item) for key, item in pairs}
        case "struct":
            fields = fields_of(schema)
            return {name: read(fields.get(name), item) for name, item in _exactly(dict, value).items()}
    return value


def read_decimal(text: str, scale: int) -> str:
    if max(abs(scale), len(text)) > _MAX_DIGITS:
        raise ValueError(gettext_noop("the decimal has too many digits"))
    if not (data := base64.b64decode(text, validate=True)):
        raise ValueError(gettext_noop("the decimal has no digits"))
    sign, digits, _exponent = Decimal(int.from_bytes(data, signed=True)).as_tuple()
    return f"{Decimal((sign, digits, -scale)):f}"


def read_variable_decimal(value: dict[str, Any]) -> str:
    return read_decimal(value["value"], _exactly(int, value["scale"]))


def read_date(days: int) -> str:
    if abs(_exactly(int, days)) > 2**31:
        raise ValueError(gettext_noop("%(number)s is not a number of days") % {"number": days})
    return _infinity(days < 0) if abs(days) > _LAST_DAY else _day(days)


def days_beyond_python(text: str) -> int:
    """Days since 1970 for a date in the wire form that is infinite, or outside the years 1 to 9999."""
    if text.endswith("infinity"):
        return -(2**31 - 1) if text.startswith("-") else 2**31 - 1
    cycles, year = divmod(int(text[:-6]) - 2000, 400)
    return (dt.date.fromisoformat(f"{2000 + year}{text[-6:]}") - dt.date(1970, 1, 1)).days + cycles * _DAYS_IN_400_YEARS


def read_time(number: int, unit: int = _MICRO) -> str:
    if not 0 <= (microseconds := _exactly(int, number) * _MICRO // unit) <= _DAY:
        raise ValueError(gettext_noop("%(number)s is not a time of the day") % {"number": number})
    return _clock(microseconds)


def read_timestamp(number: int, unit: int = _MICRO) -> str:
    """The wire form of a timestamp that has no zone, like the column that it comes from."""
    if abs(_exactly(int, number)) > _LAST_TIMESTAMP:
        return _infinity(number < 0)
    days, rest = divmod(number * _MICRO // unit, _DAY)
    return jsontext.plain(temporal.read_datetime(f"{_day(days)}T{_clock(rest)}"))


def read_duration(number: float, unit: int = _MICRO) -> str:
    return _duration(0, int(Decimal(str(number)) * _MICRO / unit))


def read_interval(text: str) -> str:
    if not (found := _INTERVAL.fullmatch(text)):
        return text
    years, months, days, hours, minutes = map(int, found.groups()[:5])
    seconds = ((days * 24 + hours) * 60 + minutes) * 60 + Decimal(found[6])
    return _duration(years * 12 + months, int(seconds * _MICRO))


def read_iso_datetime(text: str) -> str:
    """A date or a timestamp. With time.precision.mode=isostring, even a date ends in Z."""
    if (year := re.match(r"[+-]\d{7,10}", text)) and abs(int(year[0])) > _LAST_YEAR:
        return _infinity(text.startswith("-"))
    return text if "T" in text else text.removesuffix("Z")


def read_zoned_time(text: str) -> str:
    return jsontext.plain(temporal.read_time(text.replace("Z", "+00:00")))


def _read_bits(text: str, length: int) -> str:
    """Of a bit string without a fixed length, Debezium drops the leading zeros."""
    bits = int.from_bytes(base64.b64decode(text, validate=True), "little")
    return f"{bits:b}".zfill(length if length <= _MAX_BITS else 0)


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(gettext_noop("a %(type)s does not fit its schema") % {"type": type(value).__name__})
    return value


def _infinity(is_negative: bool) -> str:
    return "-infinity" if is_negative else "infinity"


def _day(days: int) -> str:
    """The ISO date this many days after 1970, in any year. The calendar repeats every 400 years."""
    cycles, rest = divmod(days, _DAYS_IN_400_YEARS)
    day = dt.date(1970, 1, 1) + dt.timedelta(rest)
    year = day.year + 400 * cycles
    return (f"{year:04d}" if 0 <= year <= dt.MAXYEAR else f"{year:+05d}") + day.isoformat()[4:]


def _clock(microseconds: int) -> str:
    seconds, fraction = divmod(microseconds, _MICRO)
    return f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}.{fraction:06d}"


def _duration(months: int, microseconds: int) -> str:
    sign = "-" if microseconds < 0 else "+"
    return jsontext.plain(temporal.read_duration(f"{months} mons {sign}{_clock(abs(microseconds))}"))


_READERS: dict[Any, Callable[[Any], Any]] = {
    VARIABLE_DECIMAL: read_variable_decimal,
    DATE: read_date,
    CONNECT_DATE: read_date,
    "io.debezium.time.IsoDate": read_iso_datetime,
    MICRO_TIME: read_time,
    "org.apache.kafka.connect.data.Time": partial(read_time, unit=_MILLI),
    "io.debezium.time.Time": partial(read_time, unit=_MILLI),
    "io.debezium.time.NanoTime": partial(read_time, unit=_NANO),
    "io.debezium.time.IsoTime": lambda text: text.removesuffix("Z"),
    ZONED_TIME: read_zoned_time,
    MICRO_TIMESTAMP: read_timestamp,
    "org.apache.kafka.connect.data.Timestamp": partial(read_timestamp, unit=_MILLI),
    "io.debezium.time.Timestamp": partial(read_timestamp, unit=_MILLI),
    "io.debezium.time.NanoTimestamp": partial(read_timestamp, unit=_NANO),
    "io.debezium.time.IsoTimestamp": read_iso_datetime,
    ZONED_TIMESTAMP: read_iso_datetime,
    MICRO_DURATION: read_duration,
    "io.debezium.time.NanoDuration": partial(read_duration, unit=_NANO),
    INTERVAL: read_interval,
}
