"""Frees a row's unique values by giving it temporary ones, until the row itself is written or deleted."""

import datetime as dt
import ipaddress
import secrets
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal
from itertools import filterfalse
from typing import Any

from django.conf import settings
from django.db import DataError, IntegrityError, connection, models, transaction

from exchange.incoming.replica.change import ReplicaRow
from exchange.incoming.replica.table import Table, text_in
from exchange.mapping.fields import is_djangos, stored_as
from exchange.mapping.keys import Key
from exchange.mapping.tables.columns import for_writing, is_fixed

_FAR_OFF = dt.datetime(9000, 1, 1, 23, 59, 59, 999_999, dt.UTC)


def vacate(table: Table, pk: str, names: Collection[str], number: int) -> None:
    """Give one of the named fields a temporary value. A different `number` gives a different value."""
    fields = [field for field in table.writable if field.attname in names and field.attname not in table.ids]
    for field in sorted(filterfalse(is_fixed, fields), key=lambda field: field.is_relation):
        spare = None if field.null else _spare(stored_as(field), number)
        if field.null or spare is not None:
            for rows in table.with_ids([pk]):
                rows._update([(for_writing(field), None, spare)])  # type: ignore[attr-defined]
            return


def vacate_changed(table: Table, rows: Collection[ReplicaRow]) -> None:
    """Vacate every field that the rows are about to change. This serves indexes whose columns are unknown."""
    stored = {row.id: row for row in rows if row.id is not None and row.exists is not False}
    for name in table.converters.keys() - table.ids if len(stored) > 1 else ():
        key = Key(table.model, [name])
        for number, (pk, text) in enumerate(table.stored(stored, key).items() if key.is_plain else ()):
            if name in stored[pk].fields and text_in(stored[pk].fields, key) != text:
                with suppress(IntegrityError, DataError), transaction.atomic():
                    vacate(table, pk, [name], number)


def _spare(kind: Any, number: int) -> object:
    """A value of this type that real data is unlikely to have, or None if none is known."""
    if is_djangos(kind) or isinstance(kind, models.IntegerField | models.UUIDField):
        return next((make(kind, number) for base, make in _SPARES if isinstance(kind, base)), None)
    return None


_SPARES: list[tuple[Any, Callable[[Any, int], object]]] = [
    (models.IntegerField, lambda kind, n: connection.ops.integer_field_range(kind.get_internal_type())[1] - n),
    (
        models.CharField | models.TextField | models.FileField,
        lambda kind, _: secrets.token_urlsafe()[: kind.max_length],
    ),
    (models.UUIDField, lambda *_: uuid.uuid4()),
    # SQLite keeps 15 digits.
    (
        models.DecimalField,
        lambda kind, n: Decimal(10 ** min(kind.max_digits or 15, 15) - 1 - n).scaleb(-(kind.decimal_places or 0)),
    ),
    (models.FloatField, lambda _, n: 1e30 * (n + 1)),
    (models.DateTimeField, lambda _, n: _FAR_OFF.replace(tzinfo=dt.UTC if settings.USE_TZ else None) + dt.timedelta(n)),
    (models.DateField, lambda _, n: _FAR_OFF.date() + dt.timedelta(n)),
    (models.TimeField, lambda _, n: (_FAR_OFF - dt.timedelta(seconds=n)).time()),
    (models.DurationField, lambda _, n: dt.timedelta(1_000_000 + n)),
    (models.BinaryField, lambda *_: secrets.token_bytes()),
    (models.GenericIPAddressField, lambda _, n: str(ipaddress.ip_address("240.0.0.0") + n)),
]
