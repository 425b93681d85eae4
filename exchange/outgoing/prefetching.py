"""Lets a handler reach embedded rows in the usual way, as `order.lines.all()` or `line.product`, without a query.

Django's caches are filled on the first access. Until then they look empty, so a handler's own `Prefetch` still wins.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from weakref import ref

from django.db.models import Model

from exchange.db.reading import is_about_values
from exchange.mapping.embeds import Embed
from exchange.mapping.rows import EMBEDDED


class _Cache(dict[str, Any]):
    """Stands in for one of an instance's relation caches, and computes each entry on its first access."""

    __slots__ = ("_fills", "_owner")

    def __init__(self, owner: Model, fills: dict[str, Callable[[Any], Any]]) -> None:
        # A weak reference avoids a cycle, so a batch is freed at once and not by the garbage collector.
        self._owner, self._fills = ref(owner), fills

    def __missing__(self, name: str) -> Any:
        # Each entry is filled only once: when Django drops an entry, it wants it read from the database again.
        value = self[name] = self._fills.pop(name)(self._owner())
        return value

    def pop(self, name: str, *default: Any) -> Any:
        self._fills.pop(name, None)
        return super().pop(name, *default)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def prefetch(owners: Iterable[Model], embeds: Sequence[Embed]) -> None:
    """Prepare the owners' relation caches.

    Call it inside the snapshot. An owner whose embedded rows cannot be read is left as it is.
    """
    embeds = [embed for embed in embeds if embed.row and not _is_annotated(embed)]
    fills: dict[int, tuple[Model, dict[str, Any], dict[str, Any]]] = {id(one): (one, {}, {}) for one in owners}
    for embed in embeds:
        found = {owner_id: rows for owner_id, (owner, *_) in fills.items() if (rows := _rows(owner, embed)) is not None}
        every = [row for rows in found.values() for row in rows]
        prefetch(every, embed.embeds)
        if embed.relation.is_many:
            ranks = _ranks(embed, every)
            for owner_id, rows in found.items():
                fills[owner_id][1][_cache_name(embed)] = _Many(embed, rows if ranks is None else _ranked(rows, ranks))
        else:
            for owner_id, rows in found.items():
                fills[owner_id][2][_cache_name(embed)] = partial(
                    _one, embed, getattr(fills[owner_id][0], embed.link), rows
                )
    for owner, many, single in fills.values():
        if many:
            owner._prefetched_objects_cache = _Cache(owner, many)  # type: ignore[attr-defined]
        if single:
            owner._state.fields_cache = _Cache(owner, single)


class _Many:
    """Builds the evaluated queryset that Django expects in the prefetch cache of a to-many relation."""

    __slots__ = ("_embed", "_rows")

    def __init__(self, embed: Embed, rows: list[Any]) -> None:
        self._embed, self._rows = embed, rows

    def __call__(self, owner: Model) -> Any:
        field = self._embed.relation.field
        rows: Any = self._embed.filter.apply(getattr(owner, self._embed.name).get_queryset())
        rows._result_cache, rows._prefetch_done = list(self._rows), True
        if field.one_to_many and not self._embed.joins[0].is_generic:
            for row in self._rows:
                if field.field.name not in getattr(row._state.fields_cache, "_fills", ()):
                    field.field.set_cached_value(row, owner)
        return rows


def _one(embed: Embed, link: Any, rows: list[Any], owner: Model) -> Any:
    if getattr(owner, embed.link) != link:
        raise KeyError(embed.name)  # A hook has changed the foreign key, so Django has to read the row.
    return rows[0] if rows else None


def _rows(owner: Model, embed: Embed) -> list[Any] | None:
    try:
        return getattr(owner, EMBEDDED)(embed)
    except Exception as error:
        if not is_about_values(error):
            raise
        return None


def _cache_name(embed: Embed) -> str:
    field = embed.relation.field
    return field.name if field.many_to_many else field.cache_name


def _managers_query(embed: Embed) -> Any:
    """The query of the model's default manager, on which Django builds a relation's manager."""
    return embed.model._default_manager.all().query


def _is_annotated(embed: Embed) -> bool:
    """Whether the default manager adds annotations. Our rows lack those, so such a relation is not prefetched."""
    try:
        return embed.relation.is_many and bool(_managers_query(embed).annotations or _managers_query(embed).extra)
    except Exception:  # The manager may need a request, for example to find its tenant.
        return True


def _ranks(embed: Embed, rows: list[Any]) -> dict[Any, int] | None:
    """The index of each row that the default manager returns, by pk. None if the manager neither filters nor orders."""
    if not (_managers_query(embed).where or _managers_query(embed).order_by):
        return None
    shown = embed.model._default_manager.values_list("pk", flat=True)
    shown = shown if shown.ordered else embed.in_order(shown)
    return {pk: rank for rank, pk in enumerate(shown.filter(pk__in={row.pk for row in rows}))}


def _ranked(rows: list[Any], ranks: dict[Any, int]) -> list[Any]:
    return sorted((row for row in rows if row.pk in ranks), key=lambda row: ranks[row.pk])
