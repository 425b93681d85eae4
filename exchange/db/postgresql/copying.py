"""Many rows in or out in PostgreSQL's binary format, which neither side has to escape or parse."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.db import connection
from django.db.models import Model
from psycopg import Cursor, postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format
from psycopg.types.datetime import DatetimeBinaryDumper

from exchange.db.base import columns_of


class _Uuid(Dumper):
    """Also accepts a UUID's text, which is far cheaper to make than a UUID."""

    format, oid = Format.BINARY, postgres.types["uuid"].oid

    def dump(self, obj: object) -> bytes:
        return bytes.fromhex(str(obj).replace("-", ""))


class _Datetime(DatetimeBinaryDumper):
    """Also accepts naive local time, for a project without USE_TZ."""

    def dump(self, obj: dt.datetime) -> Any:
        return super().dump(obj if obj.tzinfo else obj.astimezone())


@contextmanager
def binary_cursor() -> Iterator[Cursor[Any]]:
    """A cursor in binary format. Django's own cursor puts every value into the statement's text, and reads text."""
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    with connection.wrap_database_errors, Cursor(connection.connection) as cursor:
        cursor.format = Format.BINARY
        yield cursor


def copy_in(model: type[Model], fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with binary_cursor() as cursor:
        cursor.adapters.register_dumper(None, _Uuid)
        cursor.adapters.register_dumper(None, _Datetime)
        with cursor.copy(f"COPY {model._meta.db_table} ({columns_of(model, fields)}) FROM STDIN BINARY") as copy:
            copy.set_types(types_of(model, fields))
            for row in rows:
                copy.write_row(row)


def types_of(model: type[Model], fields: Sequence[str]) -> list[str]:
    return [_type_of(model._meta.get_field(name)) for name in fields]


@cache
def _type_of(field: Any) -> str:
    return str(field.db_type(connection)).partition("(")[0]
