"""Dates, times and durations over PostgreSQL's whole range, which is wider than Python's.

Each `read_` function takes PostgreSQL's text or the wire form, and raises ValueError for anything else.
"""

import datetime as dt
import re
from contextlib import suppress
from dataclasses import dataclass

from django.db import connection
from django.utils import timezone
from django.utils.dateparse import parse_duration


@dataclass(frozen=True, slots=True)
class RawValue:
    """A value that Python's types cannot hold, such as infinity, 44 BC or one month. Arithmetic on it fails."""

    #: The wire form.
    text: str
    #: As PostgreSQL reads it.
    literal: str

    def __str__(self) -> str:
        return self.text


class LocalDateTime(dt.datetime):
    """The value of a `timestamp without time zone`. Unlike other naive datetimes, it is not in TIME_ZONE."""


_INFINITE = ("infinity", "-infinity")
_UTC_NAMES = {"UTC", "Etc/UTC", "GMT", "Etc/GMT"}
_YEAR = re.compile(r"([+-]?\d{4,7})(-\d\d-\d\d.*?)( BC)?")
_END_OF_DAY = re.compile(r"24:00:00(?:\.0+)?([+-][\d:]+)?")
_INTERVAL = re.compile(
    r"(?=.)(?:(?P<years>[+-]?\d+) years? ?)?(?:(?P<months>[+-]?\d+) mons? ?)?(?:(?P<days>[+-]?\d+) days? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>\d\d):(?P<seconds>\d\d)(?:\.(?P<fraction>\d{1,6}))?)?"
)
_ISO_DURATION = re.compile(r"(-?)P(?:(-?\d+)M)?(-?)(\d+)DT-?(\d+)H-?(\d+)M-?(\d+)(?:\.(\d{6}))?S")
_MICROSECOND = dt.timedelta(microseconds=1)
_DAY = 86_400_000_000


def read_date(text: str) -> dt.date | RawValue:
    try:
        return dt.date.fromisoformat(text)
    except ValueError:
        if text in _INFINITE:
            return RawValue(text, text)
    shift, shifted = _shifted(text)
    day = dt.date.fromisoformat(shifted)
    return _with_year(day.year + shift, day.isoformat()[4:])


def read_datetime(text: str) -> dt.datetime | RawValue:
    """In UTC, or a LocalDateTime if the text has no offset."""
    try:
        value = dt.datetime.fromisoformat(text)
        return value.astimezone(dt.UTC) if value.tzinfo else LocalDateTime.fromisoformat(text)
    except (ValueError, OverflowError):
        if text in _INFINITE:
            return RawValue(text, text)
    shift, shifted = _shifted(text)
    value = dt.datetime.fromisoformat(shifted)
    value = value.astimezone(dt.UTC) if value.tzinfo else LocalDateTime.fromisoformat(shifted)
    year = value.year + shift
    return value.replace(year=year) if 1 <= year <= dt.MAXYEAR else _with_year(year, write_datetime(value)[4:])


def write_datetime(value: dt.datetime) -> str:
    if value.tzinfo is None:
        if isinstance(value, LocalDateTime):
            # Django fills such a column in the connection's zone. Only if that is UTC do the digits name an instant.
            return value.isoformat(timespec="microseconds") + ("Z" if connection.timezone_name in _UTC_NAMES else "")
        value = value.replace(tzinfo=timezone.get_default_timezone())
    return value.astimezone(dt.UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def connection_zone() -> dt.tzinfo:
    """The zone of the times that Django stores without an offset."""
    return connection.timezone or timezone.get_default_timezone()


def instant(value: dt.datetime) -> dt.datetime:
    """A naive time as an instant in the connection's zone. A time that the zone's clocks skipped stays local."""
    if value.tzinfo:
        return value
    zone = connection_zone()
    plain = dt.datetime.combine(value.date(), value.time())
    with suppress(OverflowError):
        found = plain.replace(tzinfo=zone).astimezone(dt.UTC)
        if found.astimezone(zone).replace(tzinfo=None) == plain:
            return found
    return LocalDateTime.combine(value.date(), value.time())


def datetime_literal(value: dt.datetime) -> str:
    """In the connection's zone, because a column without a zone drops the offset."""
    with suppress(OverflowError):
        value = value.astimezone(connection_zone()) if value.tzinfo else value
    return value.isoformat()


def read_time(text: str) -> dt.time | RawValue:
    if not text.startswith("24"):
        return dt.time.fromisoformat(text)
    if not (found := _END_OF_DAY.fullmatch(text)):
        raise ValueError(f"{text!r} is not a time")
    wire = "24" + write_time(dt.time.fromisoformat(f"00:00:00{found[1] or ''}"))[2:]
    return RawValue(wire, wire)


def write_time(time: dt.time) -> str:
    return time.isoformat(timespec="microseconds")


def read_duration(text: str) -> dt.timedelta | RawValue:
    """A day is 24 hours, as in Django. A month has no fixed length, so it stays a month."""
    if text in _INFINITE:
        return RawValue(text, text)
    if found := _INTERVAL.fullmatch(text):
        years, months, days, sign, *clock = found.groups("0")
        return _duration(12 * int(years) + int(months), int(days) * _DAY + _sign(sign) * _microseconds(*clock))
    if found := _ISO_DURATION.fullmatch(text):
        whole, months, sign, days, *clock = found.groups("0")
        rest = _sign(sign) * (int(days) * _DAY + _microseconds(*clock))
        return _duration(_sign(whole) * int(months), _sign(whole) * rest)
    if (duration := parse_duration(text)) is None:
        raise ValueError(f"{text!r} is not a duration")
    return duration


def write_duration(duration: dt.timedelta) -> str:
    return _iso_duration(0, duration // _MICROSECOND)


def duration_literal(duration: dt.timedelta) -> str:
    return _interval(0, duration // _MICROSECOND)


def _shifted(text: str) -> tuple[int, str]:
    """Move a date of any year into Python's range by whole 400-year cycles.

    Returns the years moved and the new text.
    """
    if not (found := _YEAR.fullmatch(text)):
        raise ValueError(f"{text!r} is not a date")
    year = 1 - int(found[1]) if found[3] else int(found[1])
    near = 2000 + year % 400
    return year - near, f"{near}{found[2]}"


def _with_year(year: int, rest: str) -> RawValue:
    """ISO 8601 has a year 0, which is 1 BC, and a sign on years that four digits cannot hold."""
    text = f"{year:04d}{rest}" if 0 <= year <= dt.MAXYEAR else f"{year:+05d}{rest}"
    return RawValue(text, f"{year:04d}{rest}" if year > 0 else f"{1 - year:04d}{rest} BC")


def _sign(text: str) -> int:
    return -1 if text == "-" else 1


def _microseconds(hours: str, minutes: str, seconds: str, fraction: str) -> int:
    return ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 10**6 + int(fraction.ljust(6, "0"))


def _clock(microseconds: int) -> tuple[int, int, int, int]:
    seconds, fraction = divmod(microseconds, 10**6)
    return seconds // 3600, seconds // 60 % 60, seconds % 60, fraction


def _duration(months: int, microseconds: int) -> dt.timedelta | RawValue:
    if not months:
        with suppress(OverflowError):
            return microseconds * _MICROSECOND
    return RawValue(_iso_duration(months, microseconds), _interval(months, microseconds))


def _iso_duration(months: int, microseconds: int) -> str:
    whole = ""
    if months <= 0 and microseconds <= 0 and (months or microseconds):
        whole, months, microseconds = "-", -months, -microseconds
    sign = "-" if microseconds < 0 else ""
    days, rest = divmod(abs(microseconds), _DAY)
    hours, minutes, seconds, fraction = _clock(rest)
    start = f"{whole}P{months}M" if months else f"{whole}P"
    end = f".{fraction:06d}S" if fraction else "S"
    return f"{start}{sign}{days}DT{sign}{hours:02d}H{sign}{minutes:02d}M{sign}{seconds:02d}{end}"


def _interval(months: int, microseconds: int) -> str:
    sign = "-" if microseconds < 0 else "+"
    days = min(abs(microseconds) // _DAY, 2**31 - (microseconds >= 0))
    hours, minutes, seconds, fraction = _clock(abs(microseconds) - days * _DAY)
    return f"{months:+d} mons {sign}{days} days {sign}{hours}:{minutes:02d}:{seconds:02d}.{fraction:06d}"
