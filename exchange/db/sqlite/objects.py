"""Reading objects on SQLite."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

from django.db import models
from django.db.models import F, Func, QuerySet, Value
from django.db.models.functions import Replace

from exchange.db.base import fetch
from exchange.db.objects import ObjectReader, Wanted
from exchange.mapping.fields import AnyField, holds_json, stored_as
from exchange.mapping.keys import Key
from exchange.mapping.relations import Join

_INT64 = range(-(2**63), 2**63)


class SQLiteReader(ObjectReader):
    @classmethod
    def key_texts(cls, rows: QuerySet[Any], *keys: Key) -> Iterator[tuple[str | None, ...]]:
        names = list(dict.fromkeys(name for key in keys for name in key.lookups))
        places = [[names.index(name) for name in key.lookups] for key in keys]
        for row in rows.values_list(*names).iterator():
            values = [tuple(row[place] for place in some) for some in places]
            yield tuple(None if one == (None,) else key.text(one) for key, one in zip(keys, values, strict=True))

    @classmethod
    def after(cls, rows: QuerySet[Any], primary: Key, text: str) -> QuerySet[Any]:
        last = primary.parse(text)
        return rows if last is None else rows.filter(pk__gt=primary.typed(tuple(last)))

    def fitting(self, keys: Sequence[str], limit: int) -> int:
        sizes: Counter[int] = Counter()
        for nulls, (wanted, values) in self._wanted(keys):
            for (query, parameters), size in self._sized(nulls):
                statement = f"WITH {wanted} SELECT exchange_place, sum({size}) FROM ({query}) GROUP BY 1"
                sizes.update(dict(fetch(statement, (*values, *parameters))))
        return sum(total <= limit for total in accumulate(sizes[place] for place in range(len(keys))))

    def _wanted(self, keys: Sequence[str]) -> list[Wanted]:
        names = ", ".join(f"part{number}" for number in range(len(self.key.fields)))
        marks = ", %s" * len(self.key.fields)
        found = []
        for nulls, rows in self._by_nulls(keys).items():
            listed = ", ".join(f"({row[0]}{marks})" for row in rows)
            values = chain.from_iterable(row[1:] for row in rows)
            parameters = tuple(str(v) if isinstance(v, int) and v not in _INT64 else v for v in values)
            found.append((nulls, (f"exchange_wanted (place, {names}) AS (VALUES {listed})", parameters)))
        return found

    def _equal(self, field: AnyField, column: str, wanted: str) -> str:
        return f"{column} = {wanted} AND {column} = {wanted} COLLATE BINARY"

    def _tag(self, link: Any) -> Func:
        return Func(link, function="quote", output_field=models.TextField())

    def _sides(self, join: Join) -> tuple[Any, Any]:
        link, pointer = join.link_value(), F(join.pointer.attname)
        # A generic foreign key holds a UUID with the hyphens that its own column lacks.
        if join.is_generic and any(isinstance(stored_as(one), models.UUIDField) for one in (join.link, join.pointer)):
            return _without_hyphens(link), _without_hyphens(pointer)
        return link, pointer

    def _size(self, field: AnyField, column: str) -> str:
        return f"{self.PARSED if holds_json(field) else 1} * length(CAST({column} AS blob))"

    def _fetch(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        return fetch(statement, parameters)


def _without_hyphens(value: Any) -> Func:
    return Replace(value, Value("-"), output_field=models.TextField())
