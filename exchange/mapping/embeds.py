"""Other tables' data inside a message: lists of objects, single objects, and lists of ids."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.db.models import F, QuerySet
from django.utils.translation import gettext_noop

from exchange.errors import MessageError
from exchange.formats.json_nulls import Path
from exchange.mapping.fields import exported, stored_as
from exchange.mapping.filters import Filter
from exchange.mapping.relations import Relation
from exchange.mapping.rows import Row


class Embed(ABC):
    """A relation whose rows appear inside a message."""

    #: None for a list of ids.
    row: Row | None = None

    def __init__(self, relation: Relation, wire_name: str, narrowing: Filter | None = None) -> None:
        self.relation = relation
        self.name, self.wire_name = relation.name, wire_name
        self.model, self.joins = relation.model, relation.joins
        self.pointer, self.link = self.joins[0].pointer.attname, self.joins[0].link.attname
        self.filter = narrowing or Filter(self.model)

    @property
    def embeds(self) -> Sequence["Embed"]:
        return self.row.embeds if self.row else ()

    def rows(self) -> QuerySet[Any]:
        """The embedded rows of all owners."""
        return self.filter.apply(self.joins[-1].rows())

    def in_order(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows

    @abstractmethod
    def value(self, rows: Sequence[Any]) -> Any:
        """What the embedded rows of one owner become in its message."""

    def json_nulls(self, rows: Sequence[Any], value: Any) -> Iterator[Path]:
        return iter(())


class Children(Embed):
    """A relation embedded as a list of objects."""

    row: Row

    def __init__(self, relation: Relation, wire_name: str, row: Row, narrowing: Filter) -> None:
        super().__init__(relation, wire_name, narrowing)
        self.row = row
        # The primary key breaks ties, and a random order would make every message look new.
        self.ordering = [term for term in self.model._meta.ordering or () if term != "?"]
        self.ordering += [field.attname for field in self.model._meta.pk_fields]

    def in_order(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.order_by(*self.ordering)

    def value(self, rows: Sequence[Any]) -> Any:
        return [self.row.value(row) for row in rows]

    def json_nulls(self, rows: Sequence[Any], value: Any) -> Iterator[Path]:
        if isinstance(value, list) and len(value) == len(rows):
            for index, row in enumerate(rows):
                yield from ((index, *path) for path in self.row.json_nulls(row, value[index]))


class Related(Embed):
    """A relation embedded as one object, or null."""

    row: Row

    def __init__(self, relation: Relation, wire_name: str, row: Row) -> None:
        super().__init__(relation, wire_name)
        self.row = row

    def value(self, rows: Sequence[Any]) -> Any:
        if len(rows) > 1:
            raise MessageError(
                gettext_noop('%(count)s rows match the foreign key "%(name)s". Make its target unique.')
                % {"count": len(rows), "name": self.name}
            )
        return self.row.value(rows[0]) if rows else None

    def json_nulls(self, rows: Sequence[Any], value: Any) -> Iterator[Path]:
        for row in rows:
            yield from self.row.json_nulls(row, value)


class Links(Embed):
    """A many-to-many field as the list of its targets' keys."""

    def __init__(self, relation: Relation, wire_name: str) -> None:
        super().__init__(relation.to_through(), wire_name)
        self.through = self.model
        self.near: Any = relation.joins[0].pointer
        self.far: Any = relation.joins[1].link

    def in_order(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        far = self.far.attname
        return rows.filter(**{f"{far}__isnull": False}).order_by(F(far)).values_list(far)

    def value(self, rows: Sequence[Any]) -> Any:
        keys = [key for (key,) in rows]
        # Sorted here, because a database's collation may change. What Python cannot compare keeps the database's order.
        with suppress(TypeError, ArithmeticError):
            keys = sorted(keys)
        kind = stored_as(self.far)
        return list({repr(value): value for value in (exported(kind, key) for key in keys)}.values())


def walk(row: Row, above: tuple[Embed, ...] = ()) -> Iterator[tuple[Embed, ...]]:
    """Yield the path to each embed under the row, every embed before those inside it."""
    for embed in row.embeds:
        yield (path := (*above, embed))
        if embed.row:
            yield from walk(embed.row, path)
