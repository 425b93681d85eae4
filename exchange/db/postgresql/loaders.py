"""Loaders for the values that psycopg's own refuse or round. They also serve for array items and range bounds."""

import datetime as dt
from collections.abc import Callable
from typing import Any

from django.conf import settings
from psycopg import postgres
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.pq import Format
from psycopg.types.string import TextLoader

from exchange.formats import temporal


class _Date(Loader):
    def load(self, data: Any) -> Any:
        return temporal.read_date(str(data, "ascii"))


class _Time(Loader):
    def load(self, data: Any) -> Any:
        return temporal.read_time(str(data, "ascii"))


class _Duration(Loader):
    def load(self, data: Any) -> Any:
        return temporal.read_duration(str(data, "ascii"))


class _Timestamp(Loader):
    def load(self, data: Any) -> Any:
        return temporal.read_datetime(str(data, "ascii"))


class _Instant(Loader):
    """Loads a timestamptz as Django would, without assuming that the session's time zone is Django's."""

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        self.zone, self.is_aware = temporal.connection_zone(), settings.USE_TZ

    def load(self, data: Any) -> Any:
        instant = temporal.read_datetime(str(data, "ascii"))
        return _in_zone(instant, self.zone, self.is_aware) if isinstance(instant, dt.datetime) else instant


def as_django_gives(instant: dt.datetime) -> dt.datetime:
    return _in_zone(instant, temporal.connection_zone(), settings.USE_TZ)


def _in_zone(instant: dt.datetime, zone: dt.tzinfo, is_aware: bool) -> dt.datetime:
    try:
        instant = instant.astimezone(zone)
    except OverflowError:
        return instant
    return instant if is_aware else instant.replace(tzinfo=None)


_LOADERS: dict[str, type[Loader]] = {
    "date": _Date,
    "time": _Time,
    "timetz": _Time,
    "interval": _Duration,
    "timestamp": _Timestamp,
    "timestamptz": _Instant,
    "json": TextLoader,
}


def register(adapters: AdaptersMap) -> None:
    for name, loader in _LOADERS.items():
        adapters.register_loader(name, loader)


def of_type(name: str) -> Callable[[Any], Any]:
    """A function that loads PostgreSQL's text for a value of this type."""
    adapters = AdaptersMap(postgres.adapters)
    register(adapters)
    known = adapters.types.get(name)
    loader = Transformer(adapters).get_loader(known.oid if known else 0, Format.TEXT)
    return lambda text: loader.load(text.encode()) if known and isinstance(text, str) else text
