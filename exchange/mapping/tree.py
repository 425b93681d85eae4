"""From a source's dotted paths to the tree of rows that its messages hold."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from django.core.exceptions import ValidationError
from django.db.models import Model, OneToOneField
from django.utils.translation import gettext as _

from exchange.mapping.embeds import Children, Embed, Links, Related
from exchange.mapping.filters import MAX_DEPTH, Filter, by_level, too_deep
from exchange.mapping.masks import MASKS
from exchange.mapping.names import by_name, nearest, pick, split
from exchange.mapping.relations import Relation, joins, relations
from exchange.mapping.removed import was_removed
from exchange.mapping.rows import Row, is_exported
from exchange.mapping.watchable import refusal

MAX_EMBEDS = 100
MAX_NAME = 200


class Tree:
    """Builds a document's Row and Embed objects from a source's settings.

    Each level is known by its prefix, such as "lines.product.". Raises ValidationError, keyed by the setting.
    """

    def __init__(
        self,
        model: type[Model],
        *,
        fields: Sequence[str],
        exclude: Sequence[str],
        children: Sequence[str],
        related: Sequence[str],
        filter: Any,
        mask: Mapping[str, str],
        rename: Mapping[str, str],
        lists_ids: bool,
    ) -> None:
        """With `lists_ids`, the top-level object includes the ids of its many-to-many relations by default."""
        self._model, self._exclude, self._lists_ids = model, exclude, lists_ids
        self._embedded: dict[str, Relation] = {}
        self._lists = {f"{path}." for path in children}
        self._listed: dict[str, set[str]] = defaultdict(set)
        for setting, paths in (("children", children), ("related", related)):
            for path in paths:
                self._check_kind(setting, path, self._embed(setting, path))
        for path in fields:
            self._list(path)
        self._filters = {prefix: self._filter(prefix, terms) for prefix, terms in by_level(filter).items()}
        #: Each masked field's mask, by its prefix and attname.
        self.masks = self._spread(dict(self._masks(mask)))
        self._names = dict(self._renames(rename))
        self.filter = self._filters.get("") or Filter(model)
        self.row = self._row("")

    def _model_at(self, prefix: str) -> type[Model]:
        return self._embedded[prefix].model if prefix else self._model

    def _embed(self, setting: str, path: str) -> Relation:
        """Embed the relation at this path, and every relation on the way to it."""
        if path.count(".") >= MAX_DEPTH:
            _refuse(setting, too_deep(path))
        if f"{path}." not in self._embedded:
            prefix, name = split(path)
            model = self._embed(setting, prefix[:-1]).model if prefix else self._model
            relation = pick(setting, model, name, relations(model))
            if reason := refusal(relation.model):
                _refuse(setting, reason)
            if len(self._embedded) == MAX_EMBEDS:
                _refuse(setting, _("A source can embed %(most)d relations at most.") % {"most": MAX_EMBEDS})
            self._embedded[f"{path}."] = relation
        return self._embedded[f"{path}."]

    def _check_kind(self, setting: str, path: str, relation: Relation) -> None:
        # The far side of a one-to-one can be a list too, as the first release had it.
        may_be_list = relation.is_many or (relation.field.one_to_one and not relation.field.concrete)
        if setting == "children" and not may_be_list:
            _refuse(setting, _('"%(path)s" leads to one object. List it under "related".') % {"path": path})
        if setting == "related" and relation.is_many:
            _refuse(setting, _('"%(path)s" leads to many objects. List it under "children".') % {"path": path})

    def _list(self, path: str) -> None:
        prefix, name = split(path)
        model = self._embed("fields", prefix[:-1]).model if prefix else self._model
        if name not in (columns := _columns(model)):
            pick("fields", model, name, columns | relations(model))
            self._embed("fields", path)
        self._listed[prefix].add(name)

    def _level(self, setting: str, prefix: str) -> type[Model]:
        """The model at a prefix that must already be embedded. Masking one field must not start sending the others."""
        if prefix and prefix not in self._embedded:
            text = _('"%(path)s" is not embedded. Add it to "children" or "related".') % {"path": prefix[:-1]}
            _refuse(setting, " ".join([text, *nearest(prefix[:-1], [known[:-1] for known in self._embedded])]))
        return self._model_at(prefix)

    def _is_list(self, prefix: str) -> bool:
        return prefix in self._lists or self._embedded[prefix].is_many

    def _filter(self, prefix: str, terms: list[tuple[str, Any]]) -> Filter:
        if prefix and not (prefix in self._embedded and self._is_list(prefix)):
            text = _(
                'A dot in a filter narrows an embedded list, but "%(path)s" is not one. '
                'To pick objects by a relation, write "__" instead.'
            )
            lists = [known[:-1] for known in self._embedded if self._is_list(known)]
            _refuse("filter", " ".join([text % {"path": prefix[:-1]}, *nearest(prefix[:-1], lists)]))
        return Filter(self._model_at(prefix), terms)

    def _named(self, setting: str, values: Mapping[str, str]) -> Iterator[tuple[str, str, type[Model], str]]:
        """Yield each entry's prefix, name, model and value.

        Fields that a migration has removed are skipped, not refused: an older process may still have them.
        """
        for path, value in values.items():
            prefix, name = split(path)
            model = self._level(setting, prefix)
            if name in _columns(model) or not was_removed(model, name):
                yield prefix, name, model, value

    def _masks(self, given: Mapping[str, str]) -> Iterator[tuple[tuple[str, str], str]]:
        for prefix, name, model, mask in self._named("mask", given):
            if f"{prefix}{name}." in self._embedded:
                _refuse("mask", _('"%(path)s" is embedded. Mask its fields instead.') % {"path": prefix + name})
            field = pick("mask", model, name, by_name(*model._meta.concrete_fields))
            if mask not in MASKS:
                text = _('There is no mask "%(mask)s". There are: %(known)s.')
                _refuse("mask", " ".join([text % {"mask": mask, "known": ", ".join(MASKS)}, *nearest(mask, MASKS)]))
            yield (prefix, field.attname), mask

    def _spread(self, masks: dict[tuple[str, str], str]) -> dict[tuple[str, str], str]:
        """Both ends of a join hold one value, so a mask on either hides the other too."""
        ends = [
            ((split(prefix[:-1])[0], join.link.attname), (prefix, join.pointer.attname))
            for prefix, relation in self._embedded.items()
            for join in relation.joins
            if len(relation.joins) == 1
        ]
        ends += [  # A child model holds its parent's key twice.
            ((prefix, field.attname), (prefix, field.target_field.attname))
            for prefix in ("", *self._embedded)
            for field in self._model_at(prefix)._meta.concrete_fields
            if isinstance(field, OneToOneField) and field.remote_field.parent_link
        ]
        ends += [pair[::-1] for pair in ends]
        while more := {other: masks[one] for one, other in ends if one in masks and other not in masks}:
            masks |= more
        return masks

    def _renames(self, given: Mapping[str, str]) -> Iterator[tuple[tuple[str, str], str]]:
        for prefix, name, model, new in self._named("rename", given):
            if not (0 < len(new) <= MAX_NAME and new.isprintable() and new == new.strip()):
                text = _('Give "%(path)s" a name of 1 to %(most)d visible characters.')
                _refuse("rename", text % {"path": prefix + name, "most": MAX_NAME})
            embedded = {inner.name: inner.name for _path, inner in self._embedded_in(prefix)}
            known = {one: field.attname for one, field in _columns(model).items()} | embedded
            yield (prefix, pick("rename", model, name, known)), new

    def _embedded_in(self, prefix: str) -> list[tuple[str, Relation]]:
        return [(path, relation) for path, relation in self._embedded.items() if split(path[:-1])[0] == prefix]

    def _row(self, prefix: str) -> Row:
        model, only = self._model_at(prefix), self._listed[prefix]
        exclude = [name for start, name in map(split, self._exclude) if start == prefix]
        names = _at(prefix, self._names)
        embeds: list[Embed] = list(self._links(prefix, only, exclude, names))
        for path, relation in self._embedded_in(prefix):
            name, inner = names.get(relation.name, relation.name), self._row(path)
            if self._is_list(path):
                embeds.append(Children(relation, name, inner, self._filters.get(path) or Filter(relation.model)))
            else:
                embeds.append(Related(relation, name, inner))
        row = Row(model, only, exclude, names=names, masks=_at(prefix, self.masks), embeds=embeds)
        for name, count in Counter([*row.names.values(), *(embed.wire_name for embed in embeds)]).items():
            if count > 1:
                text = _('Two parts of %(model)s would both be called "%(name)s". Rename one.')
                _refuse("rename", text % {"model": model._meta.label, "name": name})
        return row

    def _links(
        self, prefix: str, only: Collection[str], exclude: Collection[str], names: Mapping[str, str]
    ) -> Iterator[Links]:
        """The many-to-many lists of ids at this level. An embedded row has them only if `fields` names them."""
        model = self._model_at(prefix)
        for field in model._meta.many_to_many if only or (self._lists_ids and not prefix) else ():
            if is_exported(field, only, exclude) and f"{prefix}{field.name}." not in self._embedded:
                yield Links(Relation(field.name, field, joins(model, field)), names.get(field.name, field.name))


def _columns(model: type[Model]) -> dict[str, Any]:
    return by_name(*model._meta.concrete_fields, *model._meta.many_to_many)


def _at(prefix: str, values: Mapping[tuple[str, str], str]) -> dict[str, str]:
    return {name: value for (start, name), value in values.items() if start == prefix}


def _refuse(setting: str, text: str) -> NoReturn:
    raise ValidationError({setting: text})
