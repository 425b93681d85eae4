"""Other tables' data inside an object's message: children, related rows and many-to-many links."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Model

from exchange.mapping.fields import AnyField, exported, stored_as
from exchange.mapping.keys import Key
from exchange.mapping.rows import Row, all_rows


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


def table_routes(model: type[Model], path: str, *, without: type[Model] | None = None) -> Iterator[Route]:
    """A route for each table that holds a part of the model's rows, except the table of `without`."""
    for part in {field.model._meta.db_table: field.model for field in model._meta.concrete_fields}.values():
        if without is None or part._meta.db_table != without._meta.db_table:
            key = Key.primary(part)
            yield Route(key.fields, tuple(path + lookup for lookup in key.lookups))


class Embed(ABC):
    name: str
    #: The attribute of an owner by which `load` groups its result.
    link: str

    @abstractmethod
    def routes(self) -> Iterator[Route]: ...

    @abstractmethod
    def load(self, links: Collection[Any]) -> dict[Any, Any]:
        """The embedded value for each of these links."""

    def load_for(self, owners: Sequence[Model]) -> list[Any]:
        links = [getattr(owner, self.link) for owner in owners]
        values = self.load(set(links) - {None})
        return [values[link] for link in links]


class Children(Embed):
    def __init__(self, name: str, relation: Any, exclude: Collection[str]) -> None:
        self.name = name
        self.relation = relation
        self.row = Row(relation.related_model, exclude=exclude)
        self.link = relation.field.target_field.attname

    def routes(self) -> Iterator[Route]:
        pointer = self.relation.field
        yield Route((pointer,), (self.link,))
        yield from table_routes(self.row.model, f"{self.relation.name}__", without=pointer.model)

    def load(self, links: Collection[Any]) -> dict[Any, Any]:
        pointer = self.relation.field.attname
        # The primary key breaks ties, and a random order would make every message look new.
        ordering = [term for term in self.row.model._meta.ordering or () if term != "?"]
        rows = all_rows(self.row.model).filter(**{f"{pointer}__in": links}).order_by(*ordering, "pk")
        children = defaultdict(list)
        for row in self.row.read(rows):
            children[getattr(row, pointer)].append(self.row.value(row))
        return children


class Related(Embed):
    def __init__(self, field: Any, exclude: Collection[str]) -> None:
        self.name = field.name
        self.link = field.attname
        self.target = field.target_field
        self.row = Row(field.related_model, exclude=exclude)

    def routes(self) -> Iterator[Route]:
        yield Route((self.target,), (self.link,))
        yield from table_routes(self.row.model, f"{self.name}__", without=self.target.model)

    def load(self, links: Collection[Any]) -> dict[Any, Any]:
        rows = self.row.read(all_rows(self.row.model).filter(**{f"{self.target.attname}__in": links}))
        return defaultdict(lambda: None, {getattr(row, self.target.attname): self.row.value(row) for row in rows})


class Links(Embed):
    def __init__(self, field: Any) -> None:
        self.name = field.name
        self.through = field.remote_field.through
        self.near = self.through._meta.get_field(field.m2m_field_name())
        self.far = self.through._meta.get_field(field.m2m_reverse_field_name())
        self.link = self.near.target_field.attname

    def routes(self) -> Iterator[Route]:
        yield Route((self.near,), (self.link,))

    def load(self, links: Collection[Any]) -> dict[Any, Any]:
        rows = all_rows(self.through).filter(
            **{f"{self.near.attname}__in": links, f"{self.far.attname}__isnull": False}
        )
        kind = stored_as(self.far)
        keys = defaultdict(list)
        # Sorted here, because a database's collation may change.
        for near, far in sorted(set(rows.values_list(self.near.attname, self.far.attname)), key=lambda r: r[1]):
            keys[near].append(exported(kind, far))
        return keys
