"""For each column type, pairs of a PostgreSQL literal and its wire form, made without the product's code."""

import base64
import random
import struct
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
from django.db import models

INFINITE = [("infinity", "infinity"), ("-infinity", "-infinity")]
NOT_FINITE = [(text, text) for text in ("NaN", "Infinity", "-Infinity")]


@dataclass
class Kind:
    column: str
    field: Callable
    draw: Callable
    edges: list
    #: Whether PostgreSQL, and not Python, writes the JSON of a document with such a column.
    in_sql: bool = True

    def samples(self):
        """Pairs of a literal and its wire form. No two are equal, so they can serve as keys."""
        rng = random.Random(self.column)
        pairs = [*self.edges, *(self.draw(rng) for _ in range(40))]
        return list({repr(wire): (literal, wire) for literal, wire in pairs}.values())


def integer(rng):
    number = rng.randrange(-(2**63), 2**63) >> rng.randrange(64)
    return str(number), number


def text(rng):
    value = "".join(rng.choices("aA \"'\\%{},\n\t\x01\x1f\x7f/é\u2028😀", k=rng.randrange(8)))
    return value, value


def decimal(rng):
    value = f"{rng.choice('- ').strip()}{rng.randrange(1, 10 ** rng.randrange(1, 30))}.{rng.randrange(10**4):04d}"
    return value, value


def double(rng):
    (number,) = struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))
    number = rng.choice([number, -number, rng.uniform(-1000, 1000), float(rng.randrange(1, 10**12))])
    return repr(number), number


def date(rng):
    year = rng.choice([rng.randint(1, 9999), rng.randint(-4700, 0), rng.randint(10_000, 290_000)])
    rest = f"-{rng.randint(1, 12):02d}-{rng.randint(1, 28):02d}"
    literal = f"{year:04d}{rest}" if year > 0 else f"{1 - year:04d}{rest} BC"
    return literal, f"{'-' if year < 0 else '+' if year > 9999 else ''}{abs(year):04d}{rest}"


def time(rng, zone=""):
    fraction = rng.choice([0, 500_000, rng.randrange(10**6)])
    value = f"{rng.randrange(24):02d}:{rng.randrange(60):02d}:{rng.randrange(60):02d}.{fraction:06d}{zone}"
    return value, value


def moment(rng):
    (day, wire), (clock, _) = date(rng), time(rng)
    return f"{day} {clock}+00", f"{wire}T{clock}Z"


def interval(rng):
    months, days = rng.choice([0, rng.randrange(1, 10**6)]), rng.randrange(1, 2 ** rng.randrange(1, 31))
    hours, minutes, seconds = (clock := time(rng)[0]).removesuffix(".000000").split(":")
    ago = rng.choice(["", "ago"])
    start = f"{'-' if ago else ''}P{f'{months}M' if months else ''}"
    return f"{months} mons {days} days {clock} {ago}", f"{start}{days}DT{hours}H{minutes}M{seconds}S"


def identifier(rng):
    value = str(uuid.UUID(int=rng.getrandbits(128)))
    return value.upper(), value


def binary(rng):
    value = rng.randbytes(rng.randrange(100))
    return f"\\x{value.hex()}", base64.b64encode(value).decode()


def address(rng):
    value = ".".join(map(str, rng.randbytes(4)))
    return value, value


MOMENTS = [
    *INFINITE,
    ("0044-03-15 12:00+00 BC", "-0043-03-15T12:00:00.000000Z"),
    ("0001-12-31 23:59:59.999999+00 BC", "0000-12-31T23:59:59.999999Z"),
    ("0001-01-01 00:00+00", "0001-01-01T00:00:00.000000Z"),
    ("9999-12-31 23:59:59.999999+00", "9999-12-31T23:59:59.999999Z"),
    ("10000-01-01 00:00+00", "+10000-01-01T00:00:00.000000Z"),
    ("2025-03-01 12:00+00", "2025-03-01T12:00:00.000000Z"),
]
DATES = [*INFINITE, ("0001-02-29 BC", "0000-02-29"), ("5874897-12-31", "+5874897-12-31")]
INTERVALS = [
    ("0", "P0DT00H00M00S"),
    ("1 mon", "P1M0DT00H00M00S"),
    ("25 hours", "P1DT01H00M00S"),
    ("1 day -1 second", "P0DT23H59M59S"),
    ("1 year -2 days", "P12M-2DT-00H-00M-00S"),
    ("-1 mon 1 second", "P-1M0DT00H00M01S"),
    ("2147483647 days", "P2147483647DT00H00M00S"),
]
KINDS = [
    Kind("boolean", models.BooleanField, lambda _: ("t", True), [("f", False)]),
    Kind("bigint", models.BigIntegerField, integer, [(str(n), n) for n in (-(2**63), 2**63 - 1)]),
    Kind("text", models.TextField, text, [("", ""), ("NULL", "NULL")]),
    Kind("numeric", partial(models.DecimalField, max_digits=40, decimal_places=4), decimal, NOT_FINITE),
    Kind("float8", models.FloatField, double, [*NOT_FINITE, ("-0", -0.0), ("5e-324", 5e-324), ("1e15", 1e15)]),
    Kind("date", models.DateField, date, DATES),
    Kind("timestamptz", models.DateTimeField, moment, MOMENTS),
    Kind("timestamp", models.DateTimeField, moment, MOMENTS, in_sql=False),
    Kind("time", models.TimeField, time, [("24:00", "24:00:00.000000")]),
    Kind("timetz", models.TimeField, partial(time, zone="+05:45"), [("24:00-03", "24:00:00.000000-03:00")], False),
    Kind("interval", models.DurationField, interval, INTERVALS, in_sql=False),
    Kind("uuid", models.UUIDField, identifier, []),
    Kind("bytea", models.BinaryField, binary, [("\\x", "")]),
    Kind("inet", models.GenericIPAddressField, address, [("10.0.0.0/8", "10.0.0.0/8"), ("::1", "::1")], False),
]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.column)

ODD_SESSION = (
    "SET TimeZone = 'America/St_Johns'; SET DateStyle = German; SET IntervalStyle = iso_8601; SET bytea_output = escape"
)
