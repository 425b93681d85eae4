"""What a message holds of one model: its columns, and the relations that it embeds."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model, QuerySet
from django.db.models.signals import post_init
from django.utils.translation import gettext_noop

from exchange.errors import MessageError
from exchange.formats.json_nulls import Path, leads_to_null
from exchange.mapping.credentials import is_password
from exchange.mapping.fields import AnyField, has_json, value_reader
from exchange.mapping.masks import masker
from exchange.mapping.names import names_of
from exchange.mapping.tables.columns import wire_name

if TYPE_CHECKING:
    from exchange.mapping.embeds import Embed

#: The attribute of a loaded row that holds a function from an Embed to the rows which it embeds there.
EMBEDDED = "_exchange_embedded"
#: The attribute of a loaded row that lists the paths to its columns' JSON nulls, if it has any.
JSON_NULLS = "_exchange_json_nulls"


def all_rows(model: type[Model]) -> QuerySet[Any]:
    """Every row, whatever the model's managers hide."""
    return QuerySet(model, using=DEFAULT_DB_ALIAS).order_by()


def has_own_loading(model: type[Model]) -> bool:
    """Whether the host's code runs when an instance is built, and so may change its values."""
    own = (base for base in model.__mro__ if not base.__module__.startswith(("django.", "builtins")))
    return any({"__init__", "from_db"} & vars(base).keys() for base in own) or post_init.has_listeners(model)


def is_exported(field: AnyField, only: Collection[str], exclude: Collection[str]) -> bool:
    names = set(names_of(field))
    if not names.isdisjoint(exclude):
        return False
    return not names.isdisjoint(only) if only else not is_password(field)


class Row:
    """One level of a document. `names` and `masks` are by the fields' attnames."""

    def __init__(
        self,
        model: type[Model],
        only: Collection[str] = (),
        exclude: Collection[str] = (),
        *,
        names: Mapping[str, str] | None = None,
        masks: Mapping[str, str] | None = None,
        embeds: Sequence["Embed"] = (),
    ) -> None:
        self.model = model
        self.is_listed = bool(only)
        self.fields = [field for field in model._meta.concrete_fields if is_exported(field, only, exclude)]
        #: From each attname to its name in the message.
        self.names = {field.attname: (names or {}).get(field.attname, wire_name(field)) for field in self.fields}
        self.masks = {name: mask for name, mask in (masks or {}).items() if name in self.names}
        #: The fields that are left out or masked.
        self.hidden = [f for f in model._meta.concrete_fields if f.attname not in self.names or f.attname in self.masks]
        self.embeds = embeds
        self.json_fields = [field for field in self.fields if has_json(field)]
        self._with_json = [embed for embed in embeds if embed.row and embed.row.has_json]
        self.has_json: bool = bool(self.json_fields or self._with_json)
        self._readers = [(self.names[field.attname], self._reader(field)) for field in self.fields]

    def value(self, row: Model) -> dict[str, Any]:
        value = {name: read(row) for name, read in self._readers}
        for embed in self.embeds:
            value[embed.wire_name] = embed.value(getattr(row, EMBEDDED)(embed))
        return value

    def columns(self, row: Model, attnames: Collection[str]) -> dict[str, Any]:
        """The part of the row's message value that these fields make up."""
        readers = zip(self.fields, self._readers, strict=True)
        return {name: read(row) for field, (name, read) in readers if field.attname in attnames}

    def json_nulls(self, row: Model, value: Any) -> Iterator[Path]:
        """The paths in `value` where `null` is JSON's null and not SQL's.

        A handler may have changed or built `value`.
        """
        for name, *rest in getattr(row, JSON_NULLS, ()):
            if leads_to_null(value, path := (self.names.get(name, name), *rest)):
                yield path
        for embed in self._with_json:
            if isinstance(value, dict) and (part := value.get(embed.wire_name)) and hasattr(row, EMBEDDED):
                paths = embed.json_nulls(getattr(row, EMBEDDED)(embed), part)
                yield from ((embed.wire_name, *path) for path in paths)

    def _reader(self, field: AnyField) -> Callable[[Model], Any]:
        read = value_reader(field)
        if field.attname not in self.masks:
            return read
        mask = masker(self.masks[field.attname])

        def read_masked(row: Model) -> str | None:
            try:
                return mask(read(row))
            except Exception as error:
                raise unreadable(field, error) from None

        return read_masked


def unreadable(field: AnyField, error: Exception) -> MessageError:
    """The error for a masked or excluded field. It leaves out the original text, which may quote the value."""
    return MessageError(
        gettext_noop("%(error)s in %(model)s.%(field)s. Its text is withheld, as the value is.")
        % {"error": type(error).__name__, "model": field.model._meta.label, "field": field.name}
    )
