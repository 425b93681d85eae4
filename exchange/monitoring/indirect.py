"""Finds an object's waiting changes that came from its children, links or related rows, and so have another key."""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from exchange.capture.registering import key_of_via
from exchange.mapping.rows import all_rows
from exchange.models import Registration, Source
from exchange.models.entries import newest
from exchange.monitoring import backlog

# Of the rows that one object embeds by one path.
_EMBEDDED = 1000


def indirect_changes(source: Source, term: str) -> Iterator[QuerySet[Registration]]:
    """For each path by which changes wait, those that lead to the object with this key."""
    vias = {via for stored in Registration.STORED_IN for via in _vias(stored._base_manager.filter(source=source))}
    if not vias or (rows := _rows(source, term)) is None:
        return
    for via in sorted(vias):
        waiting = Registration.objects.filter(source=source, via=via)
        if (path := key_of_via(rows.model, via)) is None:
            yield waiting  # A run sends every row for such a one.
            continue
        texts = {path.text(values) for values in rows.values_list(*path.lookups)[:_EMBEDDED] if None not in values}
        # A trigger may spell a value in another way, which only parsing shows.
        recent = newest(waiting, backlog.COUNT_CAP).values_list("key", flat=True)
        yield waiting.filter(key__in=texts | {text for text in set(recent) if path.canonical(text) in texts})


def _vias(stored: QuerySet[Any]) -> QuerySet[Any]:
    indirect = stored.exclude(via__in=(Registration.EXACT, Registration.UNPARSED))
    return indirect.order_by().values_list("via", flat=True).distinct()


def _rows(source: Source, term: str) -> QuerySet[Any] | None:
    try:
        document = source.document()
        if (values := document.key.parse(term)) is None:
            return None
        rows = all_rows(document.model).filter(*document.key.filters([values]))
        return rows if rows.exists() else None
    except (ValidationError, OverflowError):  # A broken source, or a number that SQLite cannot take.
        return None
