"""A file of keys, whose objects are to be registered for export."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext as _
from more_itertools import chunked

from exchange.capture.registering import keys_of
from exchange.errors import storable
from exchange.mapping.document import Document
from exchange.mapping.keys import MAX_KEY_BYTES, Key
from exchange.mapping.rows import all_rows
from exchange.mapping.topics import TABLE_PREFIX
from exchange.models import Registration, Source
from exchange.transfer.cells import exact_text, whole_number
from exchange.transfer.reading import BadFile, Converted, ExpectedColumns, FileRow, is_empty, read_rows
from exchange.transfer.writing import cell_text

_CHUNK = 500


@dataclass(frozen=True)
class KeyList:
    #: The keys in their canonical text, without duplicates.
    keys: list[str]
    #: The keys that no object has now. Registering such a key sends a deletion.
    absent: list[str]


def read_keys(source: Source, name: str, content: bytes) -> KeyList:
    """Other columns than `key` are ignored, so a downloaded list will do. Raises BadFile."""
    try:
        document = source.document()
    except ValidationError as error:
        raise BadFile(" ".join(error.messages)) from None
    rows = [row for row in read_rows(name, content, ExpectedColumns(["key"])) if not _repeats_header(document.key, row)]
    typed = [_key_text(source, document.key, row) for row in rows]
    present = _present(document, list({*typed, *(text.strip() for text in typed)}))
    for row, text in zip(rows, typed, strict=True):
        if isinstance(cell := row.cells["key"], Converted) and present.isdisjoint((text, text.strip())):
            raise BadFile(f"{row.place}: {cell.refusal()}")
    # Spaces around a key are dropped, unless an object's key really has them.
    keys = list(dict.fromkeys(text if text in present else text.strip() for text in typed))
    return KeyList(keys, [text for text in keys if text not in present])


def _repeats_header(key: Key, row: FileRow) -> bool:
    text = str(row.cells["key"]).strip()
    return text.casefold() == "key" and key.parse(text) is None


def _key_text(source: Source, key: Key, row: FileRow) -> str:
    try:
        _check_origin(source, row)
        text = _text(key, row.cells["key"])
        values = key.parse(text) or key.parse(text.strip())
        if values is None or len(text.encode()) > MAX_KEY_BYTES or not _fits(key, values):
            if isinstance(row.cells["key"], Converted):
                raise row.cells["key"].refusal()
            problem = _('"%(text)s" is not a key of %(model)s, whose key is: %(fields)s.')
            raise ValueError(problem % {"text": text[:100], "model": source, "fields": ", ".join(key.lookups)})
    except ValueError as error:
        raise BadFile(storable(f"{row.place}: {error}")) from None
    return key.text(values)


def _check_origin(source: Source, row: FileRow) -> None:
    """Refuses a row of a list downloaded from the admin that is not a key of this source.

    Other files may use the column names "model" and "via" for something else.
    """
    model, via = (str(row.cells.get(column) or "").strip() for column in ("model", "via"))
    is_own = model.casefold() == source.model.casefold()
    if not is_own and (model.startswith(("event:", TABLE_PREFIX)) or _names_a_model(model)):
        raise ValueError(_("This key is of %(other)s, not of %(model)s.") % {"other": model, "model": source})
    if is_own and "bus" in row.cells and via not in (Registration.EXACT, Registration.UNPARSED):
        raise ValueError(_('This is not an object\'s own key, as the column "via" shows. Remove the row.'))


def _names_a_model(text: str) -> bool:
    app, _dot, name = text.casefold().partition(".")
    return name in apps.all_models.get(app, ())


def _text(key: Key, cell: Any) -> str:
    if is_empty(cell):
        raise ValueError(_("The key is empty."))
    if isinstance(cell, list) and not key.is_single:
        return cell_text(cell)
    if isinstance(cell, dt.datetime) and type(key.types[0]) is models.DateField:
        return cell.date().isoformat()
    text = exact_text(cell)
    number = whole_number(text) if isinstance(key.types[0], models.IntegerField) else None
    return text if number is None else str(number)


def _fits(key: Key, values: Sequence[Any]) -> bool:
    """A number beyond its column's range parses, but the database would refuse the query of a run."""
    try:
        for field, value in zip(key.types, values, strict=True):
            if isinstance(field, models.IntegerField | models.DecimalField):
                field.run_validators(value)
    except ValidationError:
        return False
    return not key.is_single or values[0] is not None


def _present(document: Document, texts: list[str]) -> set[str]:
    key, rows = document.key, all_rows(document.model)
    present: set[str] = set()
    for chunk in chunked(filter(None, map(key.parse, texts)), _CHUNK):
        for condition in key.filters(chunk):
            present.update(keys_of(key, rows.filter(condition)))
    return present
