"""Registers objects in the queue from Python, for changes that no trigger has seen."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import orjson
from django.core.exceptions import FieldDoesNotExist
from django.db import connection, transaction
from django.db.models import Model, QuerySet
from more_itertools import chunked

from exchange import tracing
from exchange.db.reading import reader_class
from exchange.errors import ExchangeError
from exchange.mapping.keys import Key, Values
from exchange.mapping.routes import TYPED
from exchange.models import Bus, QueueRow, Source
from exchange.models.outgoing import KEYS_PER_ROW

_CHUNK = 5000


def register(bus: Bus, objects: Model | Iterable[Model]) -> int:
    """Register an object, a list or a queryset, all or nothing. Returns how many."""
    traced = {"trace_context": spans.current_context()} if (spans := tracing.spans()) else {}
    with transaction.atomic():
        if isinstance(objects, QuerySet):
            return sum(register_rows(source, objects, **traced) for source in _sources_of(bus, objects.model))
        count = 0
        for _type, group in groupby([objects] if isinstance(objects, Model) else objects, lambda o: o.__class__):
            alike = list(group)
            for source in _sources_of(bus, _type):
                key = source.usable_document().key
                count += register_keys(source.pk, [key.text(_saved_key(key, item)) for item in alike], **traced)
        return count


def key_of_via(model: type[Model], via: str) -> Key | None:
    """The fields whose values are registered under this `via`.

    None if it stands for all objects, or if a migration has changed the path since.
    """
    try:
        return Key(model, via.removeprefix(QueueRow.FORMER).partition(TYPED)[0].split(","))
    except (FieldDoesNotExist, AttributeError):
        return None


def register_rows(source: Source, rows: QuerySet[Any], **columns: Any) -> int:
    key = source.usable_document().key
    return register_keys(source.pk, keys_of(key, rows), **columns)


def keys_of(key: Key, rows: QuerySet[Any]) -> Iterator[str]:
    return (text for (text,) in reader_class().key_texts(rows, key) if text is not None)


def register_keys(source_id: int, keys: Iterable[str], **columns: Any) -> int:
    """`keys` are canonical texts; `columns` are further fields of QueueRow, the same for all. Returns how many."""
    count = 0
    for chunk in chunked(keys, KEYS_PER_ROW):
        # JSON can spell a NUL, but PostgreSQL could then read none of the row's keys.
        if connection.features.prohibits_null_characters_in_text_exception and "\0" in "".join(chunk):
            raise ValueError("A key cannot contain the character NUL.")
        QueueRow.objects.create(source_id=source_id, keys=orjson.dumps(chunk).decode(), size=len(chunk), **columns)
        count += len(chunk)
    return count


def buses_watching(model: type[Model]) -> list[Bus]:
    return list(Bus.objects.filter(sources__model__in=_labels(model)).distinct())


def _sources_of(bus: Bus, model: type) -> list[Source]:
    if not issubclass(model, Model):
        raise TypeError(f"Only model instances and querysets can be registered, not {model.__name__}.")
    sources = list(bus.sources.filter(model__in=_labels(model)))
    if not sources:
        raise ExchangeError(f'The bus "{bus}" does not watch {model._meta.label}. Add it as a source.')
    return sources


def _labels(model: type[Model]) -> list[str]:
    """The labels under which a source can watch this model's rows: its own, its parents', and their proxies'."""
    concrete = model._meta.concrete_model or model
    kinds = {concrete, *concrete._meta.get_parent_list()}
    return [other._meta.label for other in model._meta.apps.get_models() if other._meta.concrete_model in kinds]


def _saved_key(key: Key, item: Model) -> Values:
    if item.pk is None:
        raise ValueError(f"This {item._meta.label} has no primary key. Save it first.")
    # Convert as the database would: an attribute may still hold the string that was assigned to it.
    return tuple(field.to_python(value) for field, value in zip(key.types, key.of(item), strict=True))
