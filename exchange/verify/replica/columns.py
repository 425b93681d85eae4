"""Whether a row's columns hold the values that a message has for them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Context, Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from exchange.errors import MessageError
from exchange.formats import jsontext
from exchange.formats.json_nulls import Path
from exchange.handlers import PermanentError
from exchange.incoming.replica.table import Table
from exchange.incoming.replica.values import Converter
from exchange.mapping.fields import AnyField, exported, has_json, holds_json, stored_as, value_reader
from exchange.mapping.rows import JSON_NULLS
from exchange.verify.digests import digest

#: The errors that converting an unfit value raises, whether it comes from the message or from the row.
UNFIT = (ValidationError, ValueError, TypeError, ArithmeticError, MessageError, PermanentError)


class WrittenColumn:
    """Compares one column with values in the wire form."""

    def __init__(self, field: AnyField, convert: Converter) -> None:
        self.read = value_reader(field)
        self._name = field.attname
        self._kind = stored_as(field)
        self._convert = convert
        self._is_json = holds_json(field)
        # Where the column allows no NULL, the handler writes JSON's for both.
        self._has_two_nulls = has_json(field) and (field.null or not isinstance(self._kind, models.JSONField))

    def holds(self, sent: Any, row: Any) -> bool:
        if self._has_two_nulls:
            held = {path for path in getattr(row, JSON_NULLS, ()) if path[0] == self._name}
            if held != set(_json_nulls(sent, (self._name,))):
                return False
        return self._equal(sent, self.read(row))

    def text(self, value: Any) -> bytes:
        """A text by which keys can be compared: equal keys give equal texts."""
        return jsontext.dumps(exported(self._kind, self._convert(value)))

    def _equal(self, sent: Any, held: Any) -> bool:
        if self._is_json:  # To Python, true equals 1.
            texts = jsontext.dumps(sent), jsontext.dumps(held)
            return texts[0] == texts[1] or digest("json", texts[0]) == digest("json", texts[1])
        if sent == held:
            return True
        one = self._convert(sent)
        try:
            other = self._convert(held)
        except UNFIT:
            return False
        if isinstance(self._kind, models.FileField) and not self._kind.null:  # Its null is written as "".
            return (one or "") == (other or "")
        if isinstance(one, Decimal) and isinstance(self._kind, models.DecimalField):
            with suppress(ArithmeticError, TypeError):
                if other in _rounded(one, self._kind):
                    return True
        return one == other or exported(self._kind, one) == exported(self._kind, other)


class WrittenColumns:
    """The columns of one table that the handler writes."""

    def __init__(self, table: Table) -> None:
        fields = [field for field in table.writable if field.attname in table.converters]
        self.all = {field.attname: WrittenColumn(field, table.converters[field.attname]) for field in fields}
        self.ids = table.ids
        self.automatic = table.ids if table.parts[0]._meta.auto_field else set()

    def differing(self, sent: dict[str, Any], row: Any, ignored: Collection[str]) -> list[str]:
        return [
            name
            for name, column in self.all.items()
            if name in sent and name not in ignored and not column.holds(sent[name], row)
        ]

    def in_order_of(self, sent: Sequence[dict[str, Any]], rows: Sequence[Any]) -> list[Any]:
        """Sort the rows like the sent ones. This only makes pairing them up faster."""
        ids = [(name, column) for name, column in self.all.items() if name in self.ids]
        indexes = {str([one.get(name) for name, _column in ids]): index for index, one in enumerate(sent)}
        return sorted(rows, key=lambda row: indexes.get(str([column.read(row) for _name, column in ids]), 0))


def _rounded(value: Decimal, kind: Any) -> list[Decimal]:
    """The value rounded both ways: as PostgreSQL's column does it, and as Django does on SQLite."""
    step, context = Decimal(1).scaleb(-kind.decimal_places), Context(prec=kind.max_digits)
    return [value.quantize(step, rounding, context) for rounding in (ROUND_HALF_UP, ROUND_HALF_EVEN)]


def _json_nulls(value: Any, path: Path) -> Iterator[Path]:
    if value is jsontext.JSON_NULL:
        yield path
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _json_nulls(item, (*path, index))
