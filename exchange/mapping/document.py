"""A source's settings, resolved against its model."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.errors import ExchangeError
from exchange.formats.json_nulls import Path
from exchange.mapping.embeds import Children, Embed, Links, Related, Route, table_routes
from exchange.mapping.fields import stored_as
from exchange.mapping.keys import Key
from exchange.mapping.removed import was_removed
from exchange.mapping.rows import Row, is_exported
from exchange.mapping.watchable import refusal, watchable_model
from exchange.tolerance import TOLERATED

#: The attribute of a loaded row that holds a function from an Embed to the rows which it embeds there.
EMBEDDED = "_exchange_embedded"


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
        self._exclude, self._has_field_list = exclude, bool(fields)
        #: What the readers in `exchange.db` have compiled for this document. Threads share it.
        self.compiled: dict[type, Any] = {}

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
        self._with_json = [e for e in self.embeds if isinstance(e, Children | Related) and e.row.json_fields]
        self.has_json = bool(self.row.json_fields or self._with_json)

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

    def paths(self) -> list[str]:
        """What a message holds, by the names that it has there."""
        links = [embed.name for embed in self.embeds if isinstance(embed, Links)]
        return [prefix + field.attname for prefix, row in self.rows() for field in row.fields] + links

    def check_exclude(self, exclude: Sequence[str], *, allow_removed: bool = False) -> None:
        """For forms, which also refuse the name of a field that a migration has removed."""
        names = [
            path for path in exclude if not allow_removed or path in self._excludable() or not self._was_removed(path)
        ]
        _pick("exclude", self.model, names, self._excludable())

    def check_not_empty(self) -> None:
        paths = self.paths()
        for prefix, row in self.rows():
            if not any(path.startswith(prefix) for path in paths):
                text = _("This leaves no field of %(model)s, so its messages would be empty. Keep at least one.")
                error = ValidationError(text % {"model": row.model._meta.label}, code=TOLERATED)
                raise ValidationError({"exclude": error})

    def check_readable(self) -> None:
        """Raises ExchangeError if an excluded field may have another name in this process, and so would be sent."""
        if self._unknown_excluded:
            raise ExchangeError(
                f'The source {self.model._meta.label} excludes "{self._unknown_excluded[0]}", but this process knows '
                "no such field. It may have been renamed, so nothing is sent. Finish the deploy: run migrate and "
                'restart the workers. If that is done, correct "exclude" in the source.'
            )

    @cached_property
    def _unknown_excluded(self) -> list[str]:
        known, rows = self._excludable(), dict(self.rows())
        if self._has_field_list:
            del rows[""]  # A renamed field is not on the list either.
        in_use = (path for path in self._exclude if "".join(path.rpartition(".")[:2]) in rows)
        return [path for path in in_use if path not in known and not self._was_removed(path)]

    def _was_removed(self, path: str) -> bool:
        relation, dot, name = path.rpartition(".")
        row = dict(self.rows()).get(relation + dot)
        return row is not None and was_removed(row.model, name)

    def _excludable(self) -> dict[str, Any]:
        known = dict(_by_name(*self.model._meta.many_to_many))
        for prefix, row in self.rows():
            known |= {prefix + name: f for name, f in _by_name(*row.model._meta.concrete_fields).items()}
        return known

    def auto_now_fields(self) -> list[str]:
        """Exported fields that change on every save, so that no save is a repeat."""
        return [
            prefix + field.name
            for prefix, row in self.rows()
            for field in row.fields
            if getattr(field, "auto_now", False)
        ]

    def value(self, rows: Sequence[Model]) -> Any:
        """`rows` are one object's, from `outgoing.reading.load`. An error concerns that object only."""
        values = [self.row.value(row) for row in rows]
        if self.embeds:
            for row, value in zip(rows, values, strict=True):
                rows_of = getattr(row, EMBEDDED)
                value.update({embed.name: embed.value(rows_of(embed)) for embed in self.embeds})
        return values if self.is_set else values[0]

    def json_nulls(self, rows: Sequence[Model], value: Any) -> list[Path]:
        """Where a `null` in these rows' value is JSON's. A handler may have changed the value, or made its own."""
        values = value if self.is_set else [value]
        if not isinstance(values, list) or len(values) != len(rows):
            return []
        found: list[Path] = []
        for place, (row, one) in enumerate(zip(rows, values, strict=True)):
            start = (place,) if self.is_set else ()
            found += [(*start, *path) for path in self.row.json_nulls(row, one)]
            for embed in self._with_json:
                if isinstance(one, dict) and (part := one.get(embed.name)) and hasattr(row, EMBEDDED):
                    paths = embed.json_nulls(getattr(row, EMBEDDED)(embed), part)
                    found += [(*start, embed.name, *path) for path in paths]
        return found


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
