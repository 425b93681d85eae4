"""The tables whose writes can change a document, and which of their columns matter."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import F, Model, Q, Subquery
from django.db.models.expressions import RawSQL

from exchange.mapping.document import Document
from exchange.mapping.embeds import Children, Embed, Links
from exchange.mapping.fields import AnyField, is_djangos
from exchange.mapping.filters import Lookup, follow
from exchange.mapping.keys import Key
from exchange.mapping.relations import Join, Relation
from exchange.mapping.rows import Row, has_own_loading
from exchange.mapping.watchable import refusal

#: Separates a generic relation's lookup from its model's label. The registered values are then (content type, id).
TYPED = "@"


@dataclass(frozen=True)
class Route:
    """How a write to one table leads to objects of the source."""

    #: The table is the one that holds these fields; a trigger registers their values.
    fields: tuple[AnyField, ...]
    #: Paths from the source's model that those values match. Empty where they are the key itself.
    lookups: tuple[str, ...]

    @property
    def table(self) -> str:
        return self.fields[0].model._meta.db_table


class Routes:
    """All routes of a document.

    A written row registers only the value that ties it to its owner, so a write costs the same under any document. The
    run follows that value to the objects. If a row on the way has moved or gone, it has registered its old owner.
    """

    def __init__(self, document: Document, *, has_handler: bool) -> None:
        own = Route(document.key.fields, ())
        #: For each route, the fields whose change matters. None if every update does.
        self.used: dict[Route, set[AnyField] | None] = dict.fromkeys([own, *_parts(document.model, "", own.fields[0])])
        self._add_lookups((), document.filter.lookups)
        for path in document.embedded:
            relations, embed = tuple(one.relation for one in path), path[-1]
            self._add(relations, _read(embed, has_handler=has_handler))
            self._add_lookups(relations, embed.filter.lookups)
            if isinstance(embed, Children):
                self._add_lookups(relations, _ordered_by(embed.model, embed.ordering))

    def ignored(self, route: Route) -> tuple[str, ...] | None:
        """The columns whose change does not matter. Listing these makes a column that is added later count."""
        if (used := self.used[route]) is None:
            return None
        columns = {str(field.column) for field in route.fields[0].model._meta.local_concrete_fields}
        return tuple(sorted(columns - {field.column for field in used if _table(field) == route.table}))

    def _add_lookups(self, start: tuple[Relation, ...], lookups: Iterable[Lookup]) -> None:
        for lookup in lookups:
            self._add((*start, *lookup.relations), [lookup.field])

    def _add(self, path: Sequence[Relation], fields: Sequence[AnyField] | None) -> None:
        """Watch these fields of the rows at the end of the path, and the fields of each join on the way there."""
        if not path:
            return
        *above, relation = path
        first, *rest = relation.joins
        prefix = "".join(f"{one.field.name}__" for one in above)
        inside = f"{prefix}{relation.field.name}__"
        self._add(above, [first.link, *([first.link_type.field] if first.link_type else [])])
        if rest:
            self._use([_route(first, prefix, inside)], [rest[0].link])
        last = relation.joins[-1]
        routes = [Route((last.pointer,), (inside + last.pointer.attname,)) if rest else _route(last, prefix, inside)]
        if last.model is relation.field.related_model:  # No lookup leads into a through model.
            routes += _parts(last.model, inside, last.pointer)
        self._use(routes, fields)

    def _use(self, routes: Iterable[Route], fields: Sequence[AnyField] | None) -> None:
        for route in routes:
            known = self.used.setdefault(route, {*route.fields, *route.fields[0].model._meta.pk_fields})
            self.used[route] = None if known is None or fields is None else known | {*fields}


def _route(join: Join, prefix: str, inside: str) -> Route:
    if kind := join.pointer_type:
        return Route((kind.field, join.pointer), (f"{prefix}{join.link.attname}{TYPED}{kind.label}",))
    return Route((join.pointer,), (inside + join.pointer.attname if join.link_type else prefix + join.link.attname,))


def _parts(model: type[Model], prefix: str, known: AnyField) -> Iterator[Route]:
    """A route for each table that holds a part of the model's rows, except the table of `known`."""
    for table, part in {_table(field): field.model for field in model._meta.concrete_fields}.items():
        if table != _table(known):
            key = Key.primary(part)
            yield Route(key.fields, tuple(prefix + lookup for lookup in key.lookups))


def _read(embed: Embed, *, has_handler: bool) -> Sequence[AnyField] | None:
    """The fields of the embedded rows that can affect a message. None if any column can."""
    if isinstance(embed, Links):
        return None if has_handler else [embed.far]
    row = embed.row
    assert row
    if has_handler and not row.is_listed:
        return None  # The handler may read any column.
    return row.fields if _is_plain(row) else row.model._meta.concrete_fields


def _is_plain(row: Row) -> bool:
    """Whether each value depends on its own column alone. The host's code may compute one field from another."""
    return not has_own_loading(row.model) and all(map(is_djangos, row.fields))


def _ordered_by(model: type[Model], terms: Iterable[Any]) -> Iterator[Lookup]:
    for name in _ordering_names(model, terms):
        with suppress(ValidationError):
            lookup = follow(model, name)
            if all(one.model._meta.managed and not refusal(one.model) for one in lookup.relations):
                yield lookup


def _ordering_names(model: type[Model], terms: Iterable[Any]) -> Iterator[str]:
    for term in terms:
        if isinstance(term, str):
            yield (name := term.lstrip("-"))
            with suppress(ValidationError):
                field = follow(model, name).field
                # A relation's name stands for its model's ordering.
                if field.is_relation and name.endswith(field.name):
                    target: Any = field.related_model
                    yield from (f"{name}__{inner}" for inner in _ordering_names(target, target._meta.ordering))
            continue
        for part in [term] if isinstance(term, F) else term.flatten():
            if isinstance(part, F):
                yield part.name
            elif isinstance(part, Q):
                yield from (child[0] for child in part.children if isinstance(child, tuple))
            elif isinstance(part, RawSQL | Subquery):  # Such an expression may read any column.
                yield from (field.attname for field in model._meta.concrete_fields)


def _table(field: AnyField) -> str:
    return field.model._meta.db_table
