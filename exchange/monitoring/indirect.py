"""Finds an object's waiting changes that came from its children, links or related rows, and so have another key."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import product
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from exchange.capture import matches
from exchange.capture.registering import key_of_via
from exchange.capture.resolving import typed_ids
from exchange.mapping.document import Document
from exchange.mapping.keys import Key
from exchange.mapping.routes import TYPED
from exchange.mapping.rows import all_rows
from exchange.models import Registration, Source
from exchange.models.entries import newest
from exchange.monitoring import backlog

# At most this many embedded rows are looked up for one object and one path.
_EMBEDDED = 1000


def indirect_changes(sources: QuerySet[Source], terms: Iterable[str]) -> Iterator[QuerySet[Registration]]:
    """The waiting registrations that lead to an object with one of these keys, as a query set for each path."""
    vias = _waiting_vias(sources)
    for source, term in product(sources.filter(pk__in=vias), terms):
        yield from _leading_to(source, term, vias[source.pk])


def _leading_to(source: Source, term: str, vias: set[str]) -> Iterator[QuerySet[Registration]]:
    if (found := _object(source, term)) is None:
        return
    document, rows, exists = found
    for via in sorted(vias):
        waiting = Registration.objects.filter(source=source, via=via)
        if via == Registration.WITHDRAWN:
            if (
                matches.remembered(source.pk, [document.key.canonical(term)])
                and not document.filter.apply(rows).exists()
            ):
                yield waiting
        elif exists:
            path = key_of_via(rows.model, via)
            # Without a path, a run sends every row.
            yield waiting.filter(key__in=_keys(waiting, rows, path, via.partition(TYPED)[2])) if path else waiting


def _keys(waiting: QuerySet[Any], rows: QuerySet[Any], path: Key, label: str) -> set[str]:
    """The keys that registrations have for the object's rows at this path. A generic relation's keys name a model."""
    texts = {path.text(values) for values in rows.values_list(*path.lookups)[:_EMBEDDED] if None not in values}
    # A trigger may spell a value in another way, which only parsing shows.
    recent = set(newest(waiting, backlog.COUNT_CAP).values_list("key", flat=True))
    if not label:
        return texts | {text for text in recent if path.canonical(text) in texts}
    return {pair for pair, pk in typed_ids(label, recent, nullcontext) if path.canonical(pk) in texts}


def _waiting_vias(sources: QuerySet[Source]) -> dict[int, set[str]]:
    """The paths that have waiting registrations, by source. No index has the path, so all sources share one scan."""
    vias = defaultdict(set)
    for stored in Registration.STORED_IN:
        rows = stored._base_manager.filter(source__in=sources).order_by()
        indirect = rows.exclude(via__in=(Registration.EXACT, Registration.UNPARSED))
        for source_id, via in indirect.values_list("source", "via").distinct():
            vias[source_id].add(via)
    return vias


def _object(source: Source, term: str) -> tuple[Document, QuerySet[Any], bool] | None:
    """The source's document, the rows that have this key, and whether any exist. None if the term is no key."""
    try:
        document = source.document()
        if (values := document.key.parse(term)) is None:
            return None
        rows = all_rows(document.model).filter(*document.key.filters([values]))
        return document, rows, rows.exists()
    except (ValidationError, OverflowError):  # A broken source, or a number that SQLite cannot take.
        return None
