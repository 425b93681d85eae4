"""Deletes a replica's rows with Django's cascades, which here reach only what the source does not send."""

from collections.abc import Collection
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import QuerySet
from django.db.models.deletion import Collector
from django.db.models.signals import post_delete, pre_delete

from exchange.chunks import chunks
from exchange.incoming.replica.schema import Schema
from exchange.incoming.replica.table import Table

_ROWS_AT_ONCE = 500


def delete(schema: Schema, table: Table, ids: Collection[str]) -> None:
    meta = table.model._meta
    is_watched = pre_delete.has_listeners(table.model) or post_delete.has_listeners(table.model)
    for some in chunks(ids, _ROWS_AT_ONCE):
        for rows in table.with_ids(some):
            collector = _LocalCollector(schema, rows)
            # Django cannot load all that a column can hold, so it gets no more than it needs.
            needed = rows if is_watched or meta.parents else rows.only(*(field.name for field in meta.pk_fields))
            collector.collect(needed, keep_parents=bool(meta.parents) and len(table.parts) == 1)
            collector.delete()


class _LocalCollector(Collector):
    def __init__(self, schema: Schema, origin: QuerySet[Any]) -> None:
        super().__init__(DEFAULT_DB_ALIAS, origin)
        self._schema = schema

    def related_objects(self, related_model: Any, related_fields: Any, objs: Any) -> Any:
        local = [field for field in related_fields if not self._schema.is_left_to_source(field)]
        return super().related_objects(related_model, local, objs) if local else related_model._base_manager.none()

    def collect(self, objs: Any, source: Any = None, *arguments: Any, **options: Any) -> None:
        # A generic relation comes this way alone.
        if not (source and isinstance(objs, QuerySet) and self._schema.is_replica(objs.model)):
            super().collect(objs, source, *arguments, **options)
