"""A source's settings, resolved against its model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.mapping.embeds import Children, Embed, Links, Related, Route, table_routes
from exchange.mapping.fields import stored_as
from exchange.mapping.keys import Key, Values
from exchange.mapping.rows import Row, all_rows, is_exported
from exchange.mapping.watchable import refusal, watchable_model

_EMBEDDED = "_exchange_embedded"


class Document:
    """Raises ValidationError, keyed by the source's field, where a setting does not fit the model."""

    def __init__(
        self,
        label: str,
        *,
        key_fields: Sequence[str],
        fields: Sequence[str],
        exclude: Sequence[str],
        children: Sequence[str],
        related: Sequence[str],
    ) -> None:
        self.model = model = watchable_model(label)
        self.key = _key(model, key_fields)
        self.is_set = not _is_unique(model, self.key)
        _pick("fields", model, fields, _by_name(*model._meta.concrete_fields, *model._meta.many_to_many))
        self.row = Row(model, fields, exclude)

        reverse = {r.get_accessor_name(): r for r in model._meta.related_objects if not r.many_to_many}
        forward = {field.name: field for field in model._meta.concrete_fields if field.is_relation}
        self.embeds: list[Embed] = [
            *(Links(field) for field in model._meta.many_to_many if is_exported(field, fields, exclude)),
            *(
                Children(name, relation, _nested(exclude, name))
                for name, relation in _pick_embedded("children", model, children, reverse).items()
            ),
            *(
                Related(field, _nested(exclude, name))
                for name, field in _pick_embedded("related", model, related, forward).items()
            ),
        ]

    def routes(self) -> list[Route]:
        own = Route(self.key.fields, ())
        inherited = table_routes(self.model, "", without=own.fields[0].model)
        return list(dict.fromkeys([own, *inherited, *(r for embed in self.embeds for r in embed.routes())]))

    def rows(self) -> Iterator[tuple[str, Row]]:
        """Each kind of row in a message, with the prefix of its fields in `exclude`."""
        yield "", self.row
        for embed in self.embeds:
            if isinstance(embed, Children | Related):
                yield f"{embed.name}.", embed.row

    def check_exclude(self, exclude: Sequence[str]) -> None:
        """For forms only: a run does not mind that an excluded field is gone."""
        known = dict(_by_name(*self.model._meta.many_to_many))
        for prefix, row in self.rows():
            known |= {prefix + name: f for name, f in _by_name(*row.model._meta.concrete_fields).items()}
        _pick("exclude", self.model, exclude, known)

    def auto_now_fields(self) -> list[str]:
        """Exported fields that change on every save, so that no save is a repeat."""
        return [
            prefix + field.name
            for prefix, row in self.rows()
            for field in row.fields
            if getattr(field, "auto_now", False)
        ]

    def read(self, keys: Sequence[Values]) -> dict[str, list[Any]]:
        """The rows of these objects, by the text of their keys."""
        found: dict[str, list[Any]] = defaultdict(list)
        for condition in self.key.filters(keys):
            rows = all_rows(self.model).filter(condition)
            for row in self.row.read(rows.order_by("pk") if self.is_set else rows):
                found[self.key.text(self.key.of(row))].append(row)
        if self.embeds:
            # Embedded data is loaded for the whole batch, but only once a value is asked for.
            batch = _Embedded(self.embeds, [row for rows_of_key in found.values() for row in rows_of_key])
            for row in batch.rows:
                setattr(row, _EMBEDDED, batch)
        return found

    def value(self, rows: Sequence[Model]) -> Any:
        values = [self.row.value(row) for row in rows]
        if self.embeds:
            for row, value in zip(rows, values, strict=True):
                value.update(getattr(row, _EMBEDDED).of(row))
        return values if self.is_set else values[0]


class _Embedded:
    def __init__(self, embeds: list[Embed], rows: list[Model]) -> None:
        self.embeds = embeds
        self.rows = rows
        self._values: dict[int, dict[str, Any]] = {}

    def of(self, row: Model) -> dict[str, Any]:
        if not self._values:
            names = [embed.name for embed in self.embeds]
            columns = [embed.load_for(self.rows) for embed in self.embeds]
            for owner, *values in zip(self.rows, *columns, strict=True):
                self._values[id(owner)] = dict(zip(names, values, strict=True))
        return self._values[id(row)]


def _key(model: type[Model], names: Sequence[str]) -> Key:
    if not names:
        return Key.primary(model)
    fields = _pick("key_fields", model, names, _by_name(*model._meta.concrete_fields)).values()
    key = Key(model, list(dict.fromkeys(field.attname for field in fields)))
    for field in key.fields:
        kind = stored_as(field)
        if field.model._meta.db_table != model._meta.db_table:
            problem = _('"%(name)s" is stored in a parent\'s table. Watch the parent, or pick another key.')
        elif key.is_single and field.null:
            problem = _('"%(name)s" allows NULL, which would leave rows without a key. Add a second key field.')
        elif (
            isinstance(kind, models.JSONField)
            or hasattr(kind, "base_field")
            or kind.get_internal_type() == "HStoreField"
        ):
            problem = _('"%(name)s" holds several values, so it cannot be part of a key.')
        else:
            continue
        raise ValidationError({"key_fields": problem % {"name": field.name}})
    return key


def _is_unique(model: type[Model], key: Key) -> bool:
    meta = (model._meta.concrete_model or model)._meta
    # NULLs are distinct to a unique index, but equal in a key.
    names = set(_by_name(*(field for field in key.fields if not field.null)))
    unique = [
        [field.name for field in meta.pk_fields],
        *([field.name] for field in key.fields if field.unique),
        *meta.unique_together,
        *(constraint.fields for constraint in meta.total_unique_constraints),
    ]
    return any(names.issuperset(fields) for fields in unique)


def _by_name(*fields: Any) -> dict[str, Any]:
    return {name: field for field in fields for name in (field.name, field.attname)}


def _nested(exclude: Sequence[str], relation: str) -> list[str]:
    return [name.removeprefix(f"{relation}.") for name in exclude if name.startswith(f"{relation}.")]


def _pick(setting: str, model: type[Model], names: Sequence[str], known: dict[Any, Any]) -> dict[str, Any]:
    for name in names:
        if name not in known:
            message = _('%(model)s has no "%(name)s" to use here. It has: %(known)s.') % {
                "model": model._meta.label,
                "name": name,
                "known": ", ".join(known) or "—",
            }
            raise ValidationError({setting: message})
    return {name: known[name] for name in names}


def _pick_embedded(setting: str, model: type[Model], names: Sequence[str], known: dict[Any, Any]) -> dict[str, Any]:
    relations = _pick(setting, model, names, known)
    for relation in relations.values():
        if reason := refusal(relation.related_model):
            raise ValidationError({setting: reason})
    return relations
