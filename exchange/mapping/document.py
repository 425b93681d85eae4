"""A source's settings, resolved against its model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Model
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange.conf import options
from exchange.errors import ExchangeError
from exchange.formats.json_nulls import Path
from exchange.mapping.embeds import Links, walk
from exchange.mapping.fields import stored_as
from exchange.mapping.filters import Filter
from exchange.mapping.keys import Key
from exchange.mapping.logged import check_loggable, watched
from exchange.mapping.masks import HASH
from exchange.mapping.names import by_name, pick, split
from exchange.mapping.relations import relations_along
from exchange.mapping.removed import was_removed
from exchange.mapping.renamed_columns import Positions, exposed, positions, was_dropped
from exchange.mapping.rows import Row, all_rows
from exchange.mapping.tables.models import is_keyless, is_table
from exchange.mapping.tolerance import TOLERATED
from exchange.mapping.tree import Tree
from exchange.mapping.watchable import watchable_model


class Document:
    """Describes a source's messages: their key, fields, embedded relations and filter.

    Raises ValidationError, keyed by the source's field, if a setting does not fit the model.
    """

    def __init__(
        self,
        label: str,
        *,
        key_fields: Sequence[str] = (),
        fields: Sequence[str] = (),
        exclude: Sequence[str] = (),
        children: Sequence[str] = (),
        related: Sequence[str] = (),
        filter: Mapping[str, Any] | None = None,
        mask: Mapping[str, str] | None = None,
        rename: Mapping[str, str] | None = None,
        watched_fields: Sequence[str] = (),
        columns: Positions | None = None,
        is_log: bool = False,
    ) -> None:
        #: Whether its bus sends changes.
        self.is_log = is_log
        self.model = model = watchable_model(label, key_fields)
        self.key = _key(model, key_fields)
        self.is_set = not _is_unique(model, self.key)
        self._dropped = [path for path in (*exclude, *(mask or ())) if _was_dropped(model, path, columns or {})]
        tree = Tree(
            model,
            fields=fields,
            exclude=exclude,
            children=children,
            related=related,
            filter=filter or {},
            mask={path: kind for path, kind in (mask or {}).items() if path not in self._dropped},
            rename=rename or {},
            lists_ids=not is_log,
        )
        _check_key_is_open(self.key, [name for prefix, name in tree.masks if not prefix])
        self.row, self.embeds, self.filter, self.has_json = tree.row, tree.row.embeds, tree.filter, tree.row.has_json
        #: The path to each embed, at any depth.
        self.embedded = list(walk(self.row))
        self.reads_other_tables = bool(self.embeds) or self.filter.crosses_relations
        self.exclude, self.mask = exclude, mask or {}
        self._exposed = [(row.model, *names) for _prefix, row in self.rows() for names in exposed(row, columns or {})]
        self._lacks_mask_key = HASH in tree.masks.values() and not options().MASK_KEY
        #: What the readers in `exchange.db` have compiled for this document. Threads share it.
        self.compiled: dict[type, Any] = {}
        #: A change log records an update only if it changes one of these fields. None means every update.
        self.watched = watched(model, watched_fields) if is_log else None
        if is_log:
            check_loggable(self, children)

    def matching(self) -> models.QuerySet[Any]:
        """The rows that the filter lets through."""
        return self.filter.apply(all_rows(self.model))

    def filters(self) -> list[Filter]:
        """The object's own filter, and that of each embed."""
        return [self.filter, *(path[-1].filter for path in self.embedded)]

    def rows(self) -> Iterator[tuple[str, Row]]:
        """Each kind of row in a message, with the prefix of its fields in a source's settings."""
        yield "", self.row
        for path in self.embedded:
            if row := path[-1].row:
                yield "".join(f"{embed.name}." for embed in path), row

    def paths(self) -> dict[str, str]:
        """Every field of a message, as a map from its dotted path in the model to its dotted path in the message."""
        found = dict(self.row.names)
        for path in self.embedded:
            own, sent = ".".join(embed.name for embed in path), ".".join(embed.wire_name for embed in path)
            if row := path[-1].row:
                found |= {f"{own}.{name}": f"{sent}.{wire_name}" for name, wire_name in row.names.items()}
            elif isinstance(path[-1], Links):
                found[own] = sent
        return found

    def check_exclude(self, exclude: Sequence[str], *, allow_removed: bool = False) -> None:
        """Refuse unknown names in `exclude`. Names that a migration has removed pass only with `allow_removed`."""
        known = self._excludable()
        for path in exclude:
            if path not in known and not (allow_removed and self._was_removed(path)):
                pick("exclude", self.model, path, known)

    def check_mask_key(self) -> None:
        if self._lacks_mask_key:
            raise ValidationError({"mask": _('The mask "hash" needs a secret in the setting EXCHANGE["MASK_KEY"].')})

    def column_positions(self) -> Positions:
        """The present column positions, which a source stores and passes back as `columns`.

        Raises ValidationError if a hidden column was dropped or renamed, since storing them would lose track of it.
        """
        if self._dropped:
            text = _('The column "%(name)s" was dropped. Take it out of the source.')
            raise ValidationError({"mask": text % {"name": self._dropped[0]}})
        if self._exposed:
            raise ValidationError({"exclude": self._exposure()})
        return positions(row for _prefix, row in self.rows())

    def _exposure(self) -> str:
        model, old, new = self._exposed[0]
        return _(
            'The hidden column "%(old)s" of %(model)s seems to be called "%(new)s" now. '
            "Nothing is sent until the source excludes or masks that name."
        ) % {"model": model._meta.label, "old": old, "new": new}

    def check_not_empty(self) -> None:
        paths = self.paths()
        for prefix, row in self.rows():
            if not any(path.startswith(prefix) for path in paths):
                text = _("This leaves no field of %(model)s, so its messages would be empty. Keep at least one.")
                error = ValidationError(text % {"model": row.model._meta.label}, code=TOLERATED)
                raise ValidationError({"exclude": error})

    def check_readable(self) -> None:
        """Raises ExchangeError if this process could send what the source hides."""
        if self._lacks_mask_key:
            raise ExchangeError(
                gettext_noop(
                    'The source %(model)s has the mask "hash", but this process lacks the setting '
                    'EXCHANGE["MASK_KEY"]. Set it, and restart.'
                )
                % {"model": self.model._meta.label}
            )
        if self._exposed:
            raise ExchangeError(self._exposure())
        if self._unknown_excluded and is_table(self.model):
            raise ExchangeError(
                gettext_noop(
                    'The source %(model)s excludes "%(name)s", but there is no such column. It may have been '
                    'renamed, so nothing is sent. Correct "exclude" in the source.'
                )
                % {"model": self.model._meta.label, "name": self._unknown_excluded[0]}
            )
        if self._unknown_excluded:
            raise ExchangeError(
                gettext_noop(
                    'The source %(model)s excludes "%(name)s", but this process knows no such field. It may have '
                    "been renamed, so nothing is sent. Finish the deploy: run migrate and restart the workers. If"
                    ' that is done, correct "exclude" in the source.'
                )
                % {"model": self.model._meta.label, "name": self._unknown_excluded[0]}
            )

    @cached_property
    def _unknown_excluded(self) -> list[str]:
        # Levels that list their fields are safe: a renamed field is not on that list, so it is not sent.
        known, open_levels = self._excludable(), {prefix for prefix, row in self.rows() if not row.is_listed}
        in_use = (path for path in self.exclude if split(path)[0] in open_levels)
        return [path for path in in_use if not (path in known or path in self._dropped or self._was_removed(path))]

    def _was_removed(self, path: str) -> bool:
        prefix, name = split(path)
        row = dict(self.rows()).get(prefix)
        return row is not None and was_removed(row.model, name)

    def _excludable(self) -> dict[str, Any]:
        return {
            prefix + name: field
            for prefix, row in self.rows()
            for name, field in by_name(*row.model._meta.concrete_fields, *row.model._meta.many_to_many).items()
        }

    def auto_now_fields(self) -> list[str]:
        """Exported fields that change on every save, so that no save is a repeat."""
        return [
            prefix + field.name
            for prefix, row in self.rows()
            for field in row.fields
            if getattr(field, "auto_now", False)
        ]

    def value(self, rows: Sequence[Model]) -> Any:
        """The message value of one object, from the rows that `outgoing.reading.load` gave for it."""
        values = [self.row.value(row) for row in rows]
        return values if self.is_set else values[0]

    def json_nulls(self, rows: Sequence[Model], value: Any) -> list[Path]:
        """The paths in `value` where `null` is JSON's null and not SQL's.

        A handler may have changed or built `value`.
        """
        values = value if self.is_set else [value]
        if not isinstance(values, list) or len(values) != len(rows):
            return []
        return [
            (index, *path) if self.is_set else path
            for index, (row, one) in enumerate(zip(rows, values, strict=True))
            for path in self.row.json_nulls(row, one)
        ]


def _was_dropped(model: type[Model], path: str, columns: Positions) -> bool:
    prefix, name = split(path)
    crossed = relations_along(model, prefix[:-1]) if columns else []
    return len(crossed) == prefix.count(".") and was_dropped(crossed[-1].model if crossed else model, name, columns)


def _check_key_is_open(key: Key, masked: Sequence[str]) -> None:
    for field in key.fields:
        if field.attname in masked:
            text = _('"%(name)s" is in the key, so neither it nor a foreign key to it can be masked.')
            raise ValidationError({"mask": text % {"name": field.name}})


def _key(model: type[Model], names: Sequence[str]) -> Key:
    if not names and is_table(model) and not model._table.primary_key:
        text = _('%(model)s has no primary key. List the columns that identify a row in "key_fields", or in "match".')
        raise ValidationError({"key_fields": text % {"model": model._meta.label}})
    if not names:
        return Key.primary(model)
    fields = [pick("key_fields", model, name, by_name(*model._meta.concrete_fields)) for name in names]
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
    if is_keyless(model):
        return False
    # NULLs are distinct to a unique index, but equal in a key.
    names = set(by_name(*(field for field in key.fields if not field.null)))
    unique = [
        [field.name for field in meta.pk_fields],
        *([field.name] for field in key.fields if field.unique),
        *meta.unique_together,
        *(constraint.fields for constraint in meta.total_unique_constraints),
    ]
    return any(names.issuperset(fields) for fields in unique)
