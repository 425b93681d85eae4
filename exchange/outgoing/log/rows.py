"""Turns a row that a trigger stored into a model instance, and into the row of a message.

The source and the model may have changed since the row was stored. A field that the model still has is sent, masked and
named as the source says today. A field that has since been renamed or removed is sent under its old name, and is hidden
if it was hidden then or is hidden today.
"""

import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.models import Model

from exchange import db
from exchange.db.objects import json_nulls, parse_json
from exchange.formats import jsontext
from exchange.formats.json_nulls import Path
from exchange.formats.types import Number
from exchange.mapping.document import Document
from exchange.mapping.fields import AnyField, has_json, holds_json
from exchange.mapping.logged import NEW_COLUMN, Member
from exchange.mapping.masks import masker
from exchange.mapping.removed import later_names, was_removed
from exchange.mapping.rows import JSON_NULLS, unreadable

_EXACTLY = json.JSONDecoder(parse_float=Number, parse_int=Number)


class StoredRow(NamedTuple):
    #: An unsaved instance. A field that was not stored is None.
    instance: Model
    value: dict[str, Any]


class StoredRows:
    """Reads the stored rows of one document. Raises ExchangeError if the document cannot be read."""

    def __init__(self, document: Document) -> None:
        document.check_readable()
        self._document, self._row = document, document.row
        every = document.model._meta.concrete_fields
        self._attnames = [field.attname for field in every]
        self._fields = {name: field for field in every for name in (field.attname, f"{NEW_COLUMN}{field.column}")}
        self._converters = {field: _converter(field) for field in self._row.fields}
        self._load_any = db.log().loader(models.Field())

    def read(self, text: str | bytes, key: str = "") -> StoredRow:
        """Parse one stored row. An error that it raises concerns only this row."""
        values, nulls, former = dict[str, Any](), list[Path](), dict[Member, Any]()
        for name, stored in _EXACTLY.decode(text if isinstance(text, str) else text.decode()).items():
            member = Member.parse(name)
            if (field := self._fields.get(member.attname)) is None or self._may_be_another(member, field):
                former[member] = stored
            elif field in self._converters:
                loaded, values[field.attname] = self._convert(field, stored)
                nulls += json_nulls(loaded, (field.attname,)) if has_json(field) else ()
        known = self._key_values(key) | values
        instance = self._document.model.from_db(DEFAULT_DB_ALIAS, self._attnames, list(map(known.get, self._attnames)))
        setattr(instance, JSON_NULLS, nulls)
        value = self._row.columns(instance, values)
        gone = self._former(former, values) if former else {}
        return StoredRow(instance, value | {name: one for name, one in gone.items() if name not in value})

    def _convert(self, field: AnyField, stored: Any) -> tuple[Any, Any]:
        try:
            return self._converters[field](stored)
        except Exception as error:
            if field in self._row.hidden:
                raise unreadable(field, error) from None
            raise

    def _may_be_another(self, member: Member, field: AnyField) -> bool:
        """Whether a masked field has been renamed, and one that is sent in the clear has taken its name."""
        if not member.mask or field in self._row.hidden:
            return False
        return bool(later_names(self._document.model, member.attname) - {field.name})

    def _former(self, members: dict[Member, Any], present: Collection[str]) -> dict[str, Any]:
        """The values whose fields the model no longer has under these names."""
        document, row, found = self._document, self._row, {}
        later = {m: later_names(document.model, m.attname) for m in members if not m.attname.startswith(NEW_COLUMN)}
        # A column that was renamed in raw SQL leaves no migration, so an unknown name may be a hidden field's old name.
        # Such values are dropped, unless the row lacks enough visible fields to account for all of them.
        unexplained = [
            m for m, names in later.items() if not (names or m.mask or was_removed(document.model, m.attname))
        ]
        lacking = [
            field in row.hidden for field in document.model._meta.concrete_fields if field.attname not in present
        ]
        maybe_hidden = unexplained if any(lacking) and lacking.count(False) < len(unexplained) else []
        for member, names in later.items():
            hidden = [field for field in row.hidden if field.name in names]
            masks = [row.masks.get(field.attname) for field in hidden]
            every = {*names, member.attname, member.attname.removesuffix("_id")}
            if member in maybe_hidden or not all(masks) or not every.isdisjoint(document.exclude):
                continue
            value = jsontext.plain(None if members[member] is None else self._load_any(members[member]))
            mask = next(filter(None, (*masks, *map(document.mask.get, sorted(every)), member.mask)), None)
            found[member.wire_name] = masker(mask)(value) if mask else value
        return found

    def _key_values(self, text: str) -> dict[str, Any]:
        """The key's field values, taken from its text, since those fields may be excluded from the stored row."""
        key = self._document.key
        return dict(zip(key.lookups, (key.parse(text) if text else None) or (), strict=False))


def _converter(field: AnyField) -> Callable[[Any], tuple[Any, Any]]:
    """A function that returns a stored value twice: as the driver would have read it, and as the ORM would."""
    load, column = db.log().loader(field), field.get_col(field.model._meta.db_table)
    own = connection.ops.get_db_converters(column) + column.get_db_converters(connection)
    converters = [parse_json] if holds_json(field) else own

    def convert(stored: Any) -> tuple[Any, Any]:
        value = loaded = None if stored is None else load(stored)
        for one in converters:
            value = one(value, column, connections[DEFAULT_DB_ALIAS])
        return loaded, value

    return convert
