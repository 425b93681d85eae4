"""Other tables' data inside an object's message: children, related rows and many-to-many links."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db.models import F, Model, QuerySet

from exchange.errors import MessageError
from exchange.formats.json_nulls import Path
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
    """The rows of `model` whose `pointer` equals an owner's `link`, as the database compares them."""

    name: str
    model: type[Model]
    pointer: str
    link: str

    @abstractmethod
    def routes(self) -> Iterator[Route]: ...

    @abstractmethod
    def rows(self) -> QuerySet[Any]:
        """Those of all owners, in their order."""

    @abstractmethod
    def value(self, rows: Sequence[Any]) -> Any:
        """What one owner's rows give in its message."""


class Children(Embed):
    def __init__(self, name: str, relation: Any, exclude: Collection[str]) -> None:
        self.name = name
        self.relation = relation
        self.model = relation.related_model
        self.row = Row(self.model, exclude=exclude)
        self.pointer = relation.field.attname
        self.link = relation.field.target_field.attname

    def routes(self) -> Iterator[Route]:
        pointer = self.relation.field
        yield Route((pointer,), (self.link,))
        yield from table_routes(self.model, f"{self.relation.name}__", without=pointer.model)

    def rows(self) -> QuerySet[Any]:
        # The primary key breaks ties, and a random order would make every message look new.
        return all_rows(self.model).order_by(*(term for term in self.model._meta.ordering or () if term != "?"), "pk")

    def value(self, rows: Sequence[Any]) -> Any:
        return [self.row.value(row) for row in rows]

    def json_nulls(self, rows: Sequence[Any], value: Any) -> Iterator[Path]:
        if isinstance(value, list) and len(value) == len(rows):
            for place, row in enumerate(rows):
                yield from ((place, *path) for path in self.row.json_nulls(row, value[place]))


class Related(Embed):
    def __init__(self, field: Any, exclude: Collection[str]) -> None:
        self.name = field.name
        self.model = field.related_model
        self.row = Row(self.model, exclude=exclude)
        self.target = field.target_field
        self.pointer = self.target.attname
        self.link = field.attname

    def routes(self) -> Iterator[Route]:
        yield Route((self.target,), (self.link,))
        yield from table_routes(self.model, f"{self.name}__", without=self.target.model)

    def rows(self) -> QuerySet[Any]:
        return all_rows(self.model)

    def value(self, rows: Sequence[Any]) -> Any:
        if len(rows) > 1:
            raise MessageError(f'{len(rows)} rows match the foreign key "{self.name}". Make its target unique.')
        return self.row.value(rows[0]) if rows else None

    def json_nulls(self, rows: Sequence[Any], value: Any) -> Iterator[Path]:
        for row in rows:
            yield from self.row.json_nulls(row, value)


class Links(Embed):
    def __init__(self, field: Any) -> None:
        self.name = field.name
        self.model = self.through = field.remote_field.through
        self.near = self.through._meta.get_field(field.m2m_field_name())
        self.far = self.through._meta.get_field(field.m2m_reverse_field_name())
        self.pointer = self.near.attname
        self.link = self.near.target_field.attname

    def routes(self) -> Iterator[Route]:
        yield Route((self.near,), (self.link,))

    def rows(self) -> QuerySet[Any]:
        far = self.far.attname
        return all_rows(self.through).filter(**{f"{far}__isnull": False}).order_by(F(far)).values_list(far)

    def value(self, rows: Sequence[Any]) -> Any:
        keys = [key for (key,) in rows]
        # Sorted here, because a database's collation may change. What Python cannot compare keeps the database's order.
        with suppress(TypeError, ArithmeticError):
            keys = sorted(keys)
        kind = stored_as(self.far)
        return list({repr(value): value for value in (exported(kind, key) for key in keys)}.values())
