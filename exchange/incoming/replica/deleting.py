"""Deletes a replica's rows. Django's cascades reach only local rows, since the source sends the other deletions."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, DataError
from django.db.models import DO_NOTHING, QuerySet
from django.db.models.deletion import Collector, get_candidate_relations_to_delete
from django.db.models.signals import post_delete, pre_delete
from more_itertools import chunked

from exchange.formats import jsontext
from exchange.formats.temporal import RawValue
from exchange.handlers import PermanentError
from exchange.incoming.replica.schema import ReplicaSchema
from exchange.incoming.replica.table import Table

_ROWS_AT_ONCE = 500


def delete(schema: ReplicaSchema, table: Table, ids: Collection[str]) -> None:
    """Delete the rows with these ids. As little as possible is loaded: Django cannot load every column value."""
    model, meta = table.model, table.model._meta
    is_watched = pre_delete.has_listeners(model) or post_delete.has_listeners(model)
    if table.primary.is_plain:
        loaded = set(ids)
    else:
        loaded = {pk for pk in ids if _is_ordinary(table, pk)} if is_watched or meta.private_fields else set()
    for some in chunked([pk for pk in ids if pk in loaded], _ROWS_AT_ONCE):
        _delete_instances(schema, table, some, whole=is_watched or bool(meta.parents))
    for some in chunked([pk for pk in ids if pk not in loaded], _ROWS_AT_ONCE):
        _delete_unloaded(schema, table, some)


def _is_ordinary(table: Table, pk: str) -> bool:
    """Whether the primary key survives being loaded by Django. An interval of one year, say, loads as 365 days."""
    sent = dict(zip(table.primary.lookups, jsontext.plain(table.primary.stored(pk) or ()), strict=False))
    with suppress(PermanentError):
        return not any(isinstance(value, RawValue) for value in table.convert(sent, keep_id=True).values())
    return True


def _delete_instances(schema: ReplicaSchema, table: Table, ids: Sequence[str], *, whole: bool) -> None:
    meta = table.model._meta
    try:
        if whole:
            found = [rows for rows in table.with_ids(ids) if rows]
        else:
            found = [rows.only(*(field.name for field in meta.pk_fields)) for rows in table.with_ids(ids)]
    except (DataError, ArithmeticError):  # Python failed to load a value; the transaction is intact.
        if len(ids) == 1:
            _delete_unloaded(schema, table, ids)
        else:
            for pk in ids:
                _delete_instances(schema, table, [pk], whole=whole)
        return
    for rows in found:
        collector = _LocalCollector(schema, rows)
        collector.collect(rows, keep_parents=bool(meta.parents) and len(table.parts) == 1)
        collector.delete()


def _delete_unloaded(schema: ReplicaSchema, table: Table, ids: Sequence[str]) -> None:
    """Delete rows without loading them, so no signal is sent. Local rows that point at them follow `on_delete`."""
    for part in reversed(table.parts):
        for rows in Table(part).with_ids(ids):
            collector = _LocalCollector(schema, rows)
            relation: Any
            for relation in get_candidate_relations_to_delete(part._meta):
                if relation.model._meta.concrete_model is part and relation.on_delete is not DO_NOTHING:
                    referrers = collector.related_objects(relation.related_model, [relation.field], rows)
                    if referrers.exists():
                        relation.on_delete(collector, relation.field, referrers, DEFAULT_DB_ALIAS)
            collector.delete()
            rows._raw_delete(DEFAULT_DB_ALIAS)


class _LocalCollector(Collector):
    """Django's collector of cascades, limited to the rows that the source does not manage."""

    def __init__(self, schema: ReplicaSchema, origin: QuerySet[Any]) -> None:
        super().__init__(DEFAULT_DB_ALIAS, origin)
        self._schema = schema

    def related_objects(self, related_model: Any, related_fields: Any, objs: Any) -> Any:
        local = [field for field in related_fields if not self._schema.is_left_to_source(field)]
        return super().related_objects(related_model, local, objs) if local else related_model._base_manager.none()

    def collect(self, objs: Any, source: Any = None, *arguments: Any, **options: Any) -> None:
        # Generic relations bypass related_objects(), so their replicated rows are left out here.
        if not (source and isinstance(objs, QuerySet) and self._schema.is_replica(objs.model)):
            super().collect(objs, source, *arguments, **options)
