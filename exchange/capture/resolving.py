"""Finds the objects that a registered change of a related row affects, following one join at a time.

A trigger could not do this: when a category is renamed, it does not see a product that another transaction is just
moving into that category.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import orjson
from django.db.models import QuerySet

from exchange.capture import matches
from exchange.capture.paging import Reading, all_keys, matching_keys
from exchange.capture.registering import key_of_via
from exchange.mapping.document import Document
from exchange.mapping.filters import Filter
from exchange.mapping.keys import Key
from exchange.mapping.relations import Join, content_type_ids, relation
from exchange.mapping.routes import TYPED
from exchange.mapping.rows import all_rows
from exchange.models import QueueRow
from exchange.plugins.changes import SourceView


class _Step(NamedTuple):
    join: Join
    #: The embedded list's filter. A change below a row that the filter leaves out affects no object.
    narrowing: Filter | None


def affected(
    source: SourceView, via: str, texts: Iterable[str], reading: Reading, is_known: Callable[[str], bool]
) -> Iterator[str]:
    """The keys of the existing objects that these registrations affect, or for WITHDRAWN of those that are gone.

    A key may come more than once. A key for which `is_known` is true may be left out.
    """
    document = source.document
    if via == QueueRow.UNPARSED:
        return map(document.key.canonical, texts)
    if via == QueueRow.WITHDRAWN:
        return matches.withdrawn(source.pk, document, reading)
    resolver = _Resolver(document, reading, is_known)
    if (match := key_of_via(document.model, via)) is None:
        return resolver.everything()
    *names, _ = match.lookups[0].split("__")
    steps = resolver.steps(names)
    model = steps[-1].join.model if steps else document.model
    if is_typed := TYPED in via:
        texts = (pk for _pair, pk in typed_ids(via.partition(TYPED)[2], texts, reading))
    key = Key(model, [field.attname for field in match.fields])
    return resolver.climb(steps, all_rows(model), key, texts, is_loose=is_typed)


class _Resolver:
    def __init__(self, document: Document, reading: Reading, is_known: Callable[[str], bool]) -> None:
        self._document, self._reading, self._is_known = document, reading, is_known

    def everything(self) -> Iterator[str]:
        """Every object's key. Also used when a migration has changed the path, since sending too much is harmless."""
        return all_keys(all_rows(self._document.model), self._document.key, self._reading)

    def steps(self, names: Sequence[str]) -> list[_Step]:
        model, embeds, steps = self._document.model, self._document.embeds, []
        filtered = [lookup.relations for lookup in self._document.filter.lookups]
        for name in names:
            crossed = relation(model, model._meta.get_field(name))
            assert crossed
            model, embed = crossed.model, next((one for one in embeds if one.relation == crossed), None)
            embeds = embed.embeds if embed else ()
            filtered = [path[1:] for path in filtered if path[:1] == (crossed,)]
            filtered += [one.relations for one in embed.filter.lookups if one.relations] if embed else []
            # The list's filter can be applied only if nothing else depends on the rows that it leaves out. A filter
            # further up sees those rows. And a change in a related or parent table may be what made the row stop
            # matching.
            is_own = not (filtered or model._meta.get_parent_list())
            steps += [_Step(join, None) for join in crossed.joins[:-1]]
            steps.append(_Step(crossed.joins[-1], embed.filter if embed and is_own else None))
        return steps

    def climb(
        self, steps: Sequence[_Step], rows: QuerySet[Any], key: Key, texts: Iterable[str], *, is_loose: bool = False
    ) -> Iterator[str]:
        """Follow the joins back to the objects, from the `rows` whose `key` is among `texts`.

        With `is_loose`, a text that does not fit the key's field is ignored.
        """
        if not steps:
            if key.is_plain and key.fields == self._document.key.fields:
                texts = filterfalse(self._is_known, texts)
            yield from matching_keys(rows, key, texts, self._document.key, self._reading, is_loose=is_loose)
            return
        *above, (join, narrowing) = steps
        pointer = Key(join.model, [join.pointer.attname])
        # If the registered value is the join's own column, we can follow it without the row, which may be deleted.
        if key.fields != pointer.fields or join.pointer_type:
            rows = rows & join.rows()
            if join.pointer.model._meta.db_table != join.model._meta.db_table and key.fields[0].primary_key:
                # The column is in a parent model's table, whose row may outlive the child's.
                rows, key = all_rows(join.pointer.model), Key.primary(join.pointer.model)
                rows = rows.filter(join.pointer_type.condition()) if join.pointer_type else rows
            rows = narrowing.apply(rows) if narrowing else rows
            texts = matching_keys(rows, key, texts, pointer, self._reading, is_loose=is_loose)
        yield from self.climb(
            above, join.owners(), Key(join.owner, [join.link.attname]), texts, is_loose=join.is_generic
        )


def typed_ids(label: str, pairs: Iterable[str], reading: Reading) -> Iterator[tuple[str, str]]:
    """From a generic relation's (content type, id) registrations, yield those of this model, each with its id."""
    with reading():
        wanted = set(content_type_ids(label))
    for pair in pairs:
        kind, pk = orjson.loads(pair)
        if kind is not None and pk is not None and int(kind) in wanted:
            yield pair, str(pk)
