"""Loaders for the values that psycopg's own refuse or round. They also serve for array items and range bounds."""

import datetime as dt
from typing import Any

from django.conf import settings
from psycopg.adapt import AdaptersMap, Loader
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
    """Gives what Django would, but does not trust the session's time zone to be Django's."""

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        self.zone, self.is_aware = temporal.connection_zone(), settings.USE_TZ

    def load(self, data: Any) -> Any:
        moment = temporal.read_datetime(str(data, "ascii"))
        if not isinstance(moment, dt.datetime):
            return moment
        try:
            moment = moment.astimezone(self.zone)
        except OverflowError:
            return moment
        return moment if self.is_aware else moment.replace(tzinfo=None)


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
