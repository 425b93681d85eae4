"""The wire form of each scalar type.

A form's `write` is the definition. Its `sql` is a short cut that gives the same JSON for the values that meet
`sql_covers`; a row with any other value goes through `write`.
"""

import base64
import datetime as dt
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db import models

from exchange.formats import temporal


class Number(Decimal):
    """A JSON number that a float cannot hold. Unlike a Decimal, it is written back as a number."""


@dataclass(frozen=True, eq=False)
class Form:
    #: Django's fields for this type. The first can store any of its values.
    fields: tuple[type[Any], ...]
    #: PostgreSQL's types whose values `read` and `literal` carry there and back.
    columns: tuple[str, ...]
    python: tuple[type, ...]
    #: From a Python value to one of JSON's own.
    write: Callable[[Any], Any]
    #: From PostgreSQL's text, or the wire form, to a Python value. Raises ValueError or ArithmeticError.
    read: Callable[[str], Any]
    #: From a Python value to a text that PostgreSQL reads.
    literal: Callable[[Any], str] = str
    #: By the column's type, an expression of the column `{0}` for row_to_json().
    sql: Mapping[str, str] = field(default_factory=dict)
    sql_covers: str = ""


def exact_number(text: str) -> float | Number:
    number = float(text)
    return number if math.isnan(number) or Decimal(repr(number)) == Decimal(text) else Number(text)


def _write_integer(value: int) -> int | Number:
    return int(value) if -(2**63) <= value < 2**63 else Number(value)


def _write_float(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(Decimal(value))


def _number_literal(value: float | Decimal) -> str:
    """The number without trailing zeros after the point, which an integer column would refuse."""
    text = format(Decimal(str(value)), "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def _read_boolean(text: str) -> bool:
    if text.lower() not in ("t", "true", "1", "f", "false", "0"):
        raise ValueError(f"{text!r} is not a boolean")
    return text.lower() in ("t", "true", "1")


def _read_binary(text: str) -> bytes:
    return bytes.fromhex(text[2:]) if text.startswith("\\x") else base64.b64decode(text, validate=True)


#: What a value of any form can be, once its JSON is parsed.
SCALARS = (str, int, float, Decimal)
INTEGERS = ("smallint", "integer", "bigint")
TEXTS = ("text", "character varying")
_NUMBERS = (*INTEGERS, "numeric", "double precision", "real")
_DATE_COLUMNS = ("timestamp with time zone", "timestamp without time zone", "date")

BOOLEAN = Form((models.BooleanField,), ("boolean",), (bool,), bool, _read_boolean, sql={"boolean": "{0}"})
INTEGER = Form((models.IntegerField,), _NUMBERS, (int,), _write_integer, int, sql=dict.fromkeys(INTEGERS, "{0}"))
TEXT = Form(
    (models.TextField, models.CharField, models.FileField, models.GenericIPAddressField),
    TEXTS,
    (str,),
    str,
    str,
    sql=dict.fromkeys(TEXTS, "{0}"),
)
FLOAT = Form(
    (models.FloatField,),
    _NUMBERS,
    (float,),
    _write_float,
    exact_number,
    _number_literal,
    # A whole number keeps its point, or a reader would take it for an integer.
    sql={"double precision": "CASE WHEN {0}::text ~ '^-?[0-9]+$' THEN ({0}::text || '.0')::json ELSE to_json({0}) END"},
)
DECIMAL = Form(
    (models.DecimalField,),
    _NUMBERS,
    (Decimal,),
    "{:f}".format,
    Decimal,
    _number_literal,
    sql={"numeric": "{0}::text"},
)
DATETIME = Form(
    (models.DateTimeField,),
    _DATE_COLUMNS,
    (dt.datetime,),
    temporal.write_datetime,
    temporal.read_datetime,
    temporal.datetime_literal,
    sql={
        # to_char() has no text for infinity.
        "timestamp with time zone": "CASE WHEN isfinite({0}) "
        """THEN to_char({0} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') ELSE {0}::text END"""
    },
    sql_covers="{0} >= '0001-01-01Z' AND {0} < '10000-01-01Z' OR NOT isfinite({0})",
)
DATE = Form(
    (models.DateField,),
    _DATE_COLUMNS,
    (dt.date,),
    dt.date.isoformat,
    temporal.read_date,
    sql={"date": "{0}"},
    sql_covers="{0} >= '0001-01-01' AND {0} < '10000-01-01' OR NOT isfinite({0})",
)
TIME = Form(
    (models.TimeField,),
    ("time without time zone", "time with time zone"),
    (dt.time,),
    temporal.write_time,
    temporal.read_time,
    sql={"time without time zone": "to_char({0}::interval, 'HH24:MI:SS.US')"},
)
DURATION = Form(
    (models.DurationField,),
    ("interval",),
    (dt.timedelta,),
    temporal.write_duration,
    temporal.read_duration,
    temporal.duration_literal,
)
UUID_FORM = Form((models.UUIDField,), ("uuid",), (UUID,), str, UUID, sql={"uuid": "{0}"})
BINARY = Form(
    (models.BinaryField,),
    ("bytea",),
    (bytes, bytearray, memoryview),
    lambda value: base64.b64encode(value).decode(),
    _read_binary,
    lambda value: f"\\x{value.hex()}",
    sql={"bytea": "replace(encode({0}, 'base64'), chr(10), '')"},
)

#: A subclass comes before its base: bool before int, datetime before date.
FORMS = (BOOLEAN, INTEGER, TEXT, FLOAT, DECIMAL, DATETIME, DATE, TIME, DURATION, UUID_FORM, BINARY)
