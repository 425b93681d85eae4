"""One model of a replica: converts what was sent for it, and finds its rows."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import FileField, Model, QuerySet
from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange.db.reading import reader_class
from exchange.handlers import PermanentError
from exchange.incoming.replica.change import Fields
from exchange.incoming.replica.value_limits import fits_sqlite
from exchange.incoming.replica.values import converter
from exchange.mapping.keys import Key, Values
from exchange.mapping.names import names_of
from exchange.mapping.rows import all_rows
from exchange.mapping.tables.columns import wire_name

_KEYS_AT_ONCE = 2000


class Table:
    def __init__(self, model: type[Model], exclude: Collection[str] = ()) -> None:
        self.model = model
        self.primary = Key.primary(model)
        meta = (model._meta.concrete_model or model)._meta
        #: The models whose tables are written, parents first.
        self.parts: list[type[Model]] = [*reversed(meta.get_parent_list()), meta.model]
        writable = [field for field in meta.concrete_fields if not field.generated]
        self.converters = {
            field.attname: converter(field) for field in writable if set(names_of(field)).isdisjoint(exclude)
        }
        #: From a column's name in messages to its attribute name, where the two differ.
        self.attributes = {wire_name(f): f.attname for f in meta.concrete_fields if wire_name(f) != f.attname}
        self.writable = writable
        self.files = [field for field in writable if isinstance(field, FileField)]
        self.ids = {field.attname for part in self.parts for field in part._meta.pk_fields}
        self._has_auto_id = self.parts[0]._meta.auto_field is not None

    def leave_parents(self) -> None:
        """Stop writing the parent models' tables, because the parent has a topic of its own."""
        self.parts = self.parts[-1:]
        self.writable = [field for field in self.writable if field.model is self.parts[0]]
        self.converters = {f.attname: self.converters[f.attname] for f in self.writable if f.attname in self.converters}

    def by_attribute(self, sent: Any) -> Any:
        if not self.attributes or not isinstance(sent, dict):
            return sent
        taken = set(self.attributes.values())
        return {self.attributes.get(name, name): value for name, value in sent.items() if name not in taken}

    def convert(self, sent: Any, *, keep_id: bool) -> Fields:
        """Convert a sent row to field values. Unknown names are ignored, so the sender may be a migration ahead."""
        if not isinstance(sent, dict):
            raise PermanentError(
                gettext_noop("A row of %(model)s is a JSON object, not %(type)s.")
                % {"model": self.model._meta.label, "type": type(sent).__name__}
            )
        fields = {}
        for name, convert in self.converters.items():
            if name in sent and (keep_id or not self._has_auto_id or name not in self.ids):
                try:
                    fields[name] = convert(sent[name])
                except (ValidationError, ValueError, TypeError, ArithmeticError) as error:
                    cause = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
                    raise PermanentError(f"{self.model._meta.label}.{name}: {cause[:500]}") from None
        return fields

    def check_names(self, sent: dict[str, Any], *, embedded: Collection[str] = (), given: Collection[str] = ()) -> None:
        """Refuse a row that seems meant for another model, since it would be written blank.

        `given` names the fields whose values come from elsewhere, such as the message's key.
        """
        if sent and (sent.keys() >= self.converters.keys() or self.converters.keys() <= {*sent, *given}):
            return
        known = [field.attname for field in self.model._meta.concrete_fields]
        misspelt = {name.lower() for name in sent} & {name.lower() for name in self.converters.keys() - {*sent, *given}}
        if misspelt or sent.keys().isdisjoint([*known, *embedded]):
            raise PermanentError(
                gettext_noop(
                    "The message's names do not match those of %(model)s. It has: %(sent)s. The model has: %(known)s."
                )
                % {"model": self.model._meta.label, "sent": ", ".join(sent)[:500] or "none", "known": ", ".join(known)}
            )

    def with_ids(self, ids: Collection[str]) -> Iterator[QuerySet[Any]]:
        return matching(self.model, self.primary, parsed(self.primary, ids))

    def stored(self, ids: Collection[str], key: Key) -> dict[str, str | None]:
        """The text of this key in each of these rows that exists."""
        return {pk: text for rows in self.with_ids(ids) for pk, text in texts(rows, self.primary, key)}


def text_in(fields: Fields, key: Key) -> str | None:
    """The key's text in these fields. None if a part of the key is missing or null."""
    values = tuple(map(fields.get, key.lookups))
    return None if None in values or key.stores_null(values) else key.text(values)


def parsed(key: Key, keys: Collection[str]) -> list[Values]:
    """Parse key texts, leaving out those that no row can have."""
    found = [values for values in map(key.parse, keys) if values is not None]
    return [values for values in found if all(map(fits_sqlite, values))] if connection.vendor == "sqlite" else found


def matching(model: type[Model], key: Key, keys: Sequence[Values]) -> Iterator[QuerySet[Any]]:
    for some in chunked(keys, _KEYS_AT_ONCE):
        yield from map(all_rows(model).filter, key.filters(some))


def texts(rows: QuerySet[Any], *keys: Key) -> Iterator[Any]:
    """Each row's values of these keys, as texts, since Django cannot load every value that a column can hold."""
    return reader_class().key_texts(rows, *keys)
