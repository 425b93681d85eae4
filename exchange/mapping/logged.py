"""What a change log's trigger stores of a row, and which sources can have one.

A stored row is a JSON object. It may wait through edits and migrations, so its names say all that it takes to send it:

- `price` is a field's attname.
- `["email","mail","hash"]` adds the name in the message and the mask, for the day when that field is gone.
- `+colour` is a column that was added after the trigger was installed.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Self

import orjson
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.formats import types
from exchange.mapping.fields import AnyField, form_of, has_json, holds_json, is_djangos, stored_as
from exchange.mapping.names import by_name, pick
from exchange.mapping.removed import was_removed
from exchange.mapping.rows import Row, has_own_loading

if TYPE_CHECKING:
    from exchange.mapping.document import Document

NEW_COLUMN = "+"


class Member(NamedTuple):
    """One name in a stored row, in the first two forms that the module's docstring lists."""

    attname: str
    wire_name: str
    mask: str | None

    @classmethod
    def of(cls, row: Row, field: AnyField) -> Self:
        return cls(field.attname, row.names[field.attname], row.masks.get(field.attname))

    @classmethod
    def parse(cls, name: str) -> Self:
        return cls(*orjson.loads(name)) if name.startswith("[") else cls(name, name, None)

    @property
    def is_plain(self) -> bool:
        return self.attname == self.wire_name and not self.mask

    def __str__(self) -> str:
        return self.attname if self.is_plain else orjson.dumps(tuple(self)).decode()


def layout(row: Row) -> int:
    """A checksum of the row's fields and types. A row that a trigger stored under it can be sent as it is.

    It is 0 if the values always need converting in Python.
    """
    if has_own_loading(row.model) or not all(_needs_no_python(row, field) for field in row.fields):
        return 0
    forms = [(field.attname, stored_as(field).get_internal_type()) for field in row.fields]
    return zlib.crc32(orjson.dumps(forms)) >> 1 or 1


def watched(model: type[Model], names: Sequence[str]) -> list[AnyField] | None:
    """The fields that `watched_fields` names. None if it is empty, which means that every update counts."""
    known = by_name(*model._meta.concrete_fields)
    kept = [name for name in names if name in known or not was_removed(model, name)]
    return [pick("watched_fields", model, name, known) for name in kept] if names else None


def check_loggable(document: "Document", children: Sequence[str]) -> None:
    """Raises ValidationError if the source needs more than one row of one table, which is all that a trigger sees."""
    model = document.model
    for embed in document.embeds:
        setting = "fields" if document.row.is_listed else "related"
        text = _('A bus that sends changes cannot embed "%(name)s". Give that model a source of its own.')
        _refuse("children" if any(path.split(".")[0] == embed.name for path in children) else setting, text, embed.name)
    if document.filter.crosses_relations:
        text = _("On a bus that sends changes, a filter can read only the columns of %(name)s itself.")
        _refuse("filter", text, model._meta.label)
    if document.is_set:
        text = _("A bus that sends changes needs a unique key, but several rows of %(name)s can share this one.")
        _refuse("key_fields", text, model._meta.label)
    for setting, fields in (
        ("exclude", document.row.fields),
        ("filter", [lookup.field for lookup in document.filter.lookups]),
        ("watched_fields", document.watched or []),
    ):
        for field in fields:
            if field.model._meta.db_table != model._meta.db_table:
                text = _(
                    '"%(name)s" is stored in a parent\'s table, and a change is about one table. '
                    "Leave the parent's fields out, and give the parent a source of its own."
                )
                _refuse(setting, text, field.name)


def _needs_no_python(row: Row, field: AnyField) -> bool:
    if not (Member.of(row, field).is_plain and is_djangos(field)):
        return False
    return holds_json(field) if has_json(field) else settings.USE_TZ or form_of(stored_as(field)) is not types.DATETIME


def _refuse(setting: str, text: str, name: str) -> NoReturn:
    raise ValidationError({setting: text % {"name": name}})
