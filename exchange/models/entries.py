"""Models over views that unpack stored rows, so that each object reads as one entry.

One stored row holds up to a thousand entries. An entry's id and key are computed by the view and have no index, so a
fast query filters on the stored row: by `row_id`, by the SHARED fields, or by an exact id, which names the row.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

import orjson
from django.db import models, transaction
from django.db.models.expressions import Col
from django.db.models.functions import Coalesce
from django.db.models.lookups import In, IntegerFieldExact, Lookup


class ViewModel(models.Model):
    #: The models of the stored rows.
    STORED_IN: ClassVar[tuple[type[models.Model], ...]]
    #: The fields that the entries of one row have in common.
    SHARED: ClassVar[tuple[str, ...]]

    class Meta:
        abstract = True

    def delete(self, *_args: Any, **_options: Any) -> tuple[int, dict[str, int]]:
        count = self.delete_entries([self.pk])
        return count, {self._meta.label: count}

    @classmethod
    def row_ids(cls, pk: Any) -> Iterable[Any]:
        """The ids of the stored rows that can hold the entry with this id."""
        raise NotImplementedError

    @classmethod
    def delete_entries(cls, ids: list[Any]) -> int:
        """Deletes the entries with these ids, and returns how many of them existed."""
        raise NotImplementedError

    def store(self, *, raw: bool) -> None:
        """Writes this entry as a stored row of its own."""
        raise NotImplementedError

    def _save_table(self, raw: bool = False, *_args: Any, **_options: Any) -> bool:
        # loaddata bypasses save(), but not this method. A dump's entries usually exist already, since its stored rows
        # come first.
        exists = self.pk is not None and type(self)._base_manager.filter(pk=self.pk).exists()
        if not (raw and exists):
            with transaction.atomic():
                self.store(raw=raw)
        return exists

    def _columns(self) -> dict[str, Any]:
        names = {field.attname for field in self._meta.concrete_fields} - {"id", "row_id"}
        return {name: getattr(self, name) for name in names}


E = TypeVar("E", bound=ViewModel)


class EntryQuerySet(models.QuerySet[E]):
    def order_by(self, *names: Any) -> Self:
        ordering = []
        for name in names:
            if name in ("pk", "id", "-pk", "-id"):
                ordering.append("-row_id" if name.startswith("-") else "row_id")
            ordering.append(name)
        return super().order_by(*ordering)

    def row_conditions(self) -> list[models.Q]:
        """The query's filters that hold for all entries of a stored row alike, rewritten for the stored row's model."""
        where, names = self.query.where, {name: name for name in self.model.SHARED} | {"row_id": "pk"}
        return [
            models.Q((f"{names[condition.lhs.target.name]}__{condition.lookup_name}", condition.rhs))
            for condition in (where.children if where.connector == "AND" and not where.negated else ())
            if isinstance(condition, Lookup)
            and isinstance(condition.lhs, Col)
            and condition.lhs.alias == self.query.base_table
            and condition.lhs.target.name in names
            and not isinstance(condition.rhs, models.Expression)
        ]

    def _rows_of_newest(self, count: int) -> Self:
        """Narrows the query to the stored rows that hold the newest `count` entries.

        The planner assumes a hundred entries in each row, and would otherwise scan a whole table to find a few matches.
        """
        if (stored := self._whole_rows()) is None:
            return self
        rows = [
            row for some in stored for row in some.order_by("-pk").values_list("pk", entries_in_row(some.model))[:count]
        ]
        row_ids = []
        for row_id, size in sorted(rows, reverse=True):
            if count > 0:
                row_ids.append(row_id)
            count -= size
        return self.filter(row_id__in=row_ids)

    def count(self) -> int:
        rows = self._whole_rows()
        return super().count() if rows is None else sum(map(count_entries, rows))

    def delete(self) -> tuple[int, dict[str, int]]:
        if (rows := self._whole_rows()) is None:
            count = self.model.delete_entries(list(self.values_list("pk", flat=True)))
        else:
            count = self.count()
            for some in rows:
                some.delete()
        self._result_cache = None
        return count, {self.model._meta.label: count} if count else {}

    delete.alters_data = True  # type: ignore[attr-defined]
    delete.queryset_only = True  # type: ignore[attr-defined]

    @transaction.atomic
    def update(self, **values: Any) -> int:
        self._result_cache = None
        fields = {name: self.model._meta.get_field(name) for name in values}
        computed = {f"new_{name}": value for name, value in values.items() if hasattr(value, "resolve_expression")}
        rows = self._whole_rows()
        if rows is not None and not computed and all(field.name in self.model.SHARED for field in fields.values()):
            count = self.count()
            for some in rows:
                some.update(**values)
            return count
        entries = list(self.annotate(**computed).order_by("pk"))
        for entry in entries:
            for name, value in values.items():
                setattr(entry, name, getattr(entry, f"new_{name}", value))
            entry.store(raw=False)
        return len(entries)

    update.alters_data = True  # type: ignore[attr-defined]

    @transaction.atomic
    def bulk_create(self, objs: Iterable[E], *_args: Any, **_options: Any) -> list[E]:
        entries = list(objs)
        for entry in entries:
            entry.store(raw=False)
            entry._state.adding, entry._state.db = False, self.db
        return entries

    def _whole_rows(self) -> list[models.QuerySet[Any]] | None:
        """The stored rows that hold just these entries. None if a row may hold others too."""
        query, conditions = self.query, self.row_conditions()
        reshaped = query.is_sliced or query.distinct or query.combinator or query.annotations or query.extra
        if reshaped or query.count_active_tables() > 1 or len(conditions) < len(query.where.children):
            return None
        return [model._base_manager.using(self.db).filter(*conditions) for model in self.model.STORED_IN]


_FromQuerySet = models.Manager.from_queryset(EntryQuerySet)


class EntryManager(_FromQuerySet[E]):
    pass


class _ThroughRow(Lookup):
    """Adds the rows' ids to a lookup of entries' ids."""

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        sql, parameters = super().as_sql(compiler, connection)
        ids = self.rhs if isinstance(self, In) else [self.rhs]
        if not (self.rhs_is_direct_value() and isinstance(self.lhs, Col)):
            return sql, parameters
        model: Any = self.lhs.target.model
        rows = [row_id for pk in ids if pk is not None for row_id in model.row_ids(pk)]
        narrowing, more = compiler.compile(In(model._meta.get_field("row_id").get_col(self.lhs.alias), rows))
        return f"({narrowing} AND {sql})", (*more, *parameters)


class _IdIs(_ThroughRow, IntegerFieldExact):
    pass


class _IdIn(_ThroughRow, In):
    pass


def find_ids_through_rows(model: type[E]) -> type[E]:
    model._meta.pk.register_lookup(_IdIs)
    model._meta.pk.register_lookup(_IdIn)
    return model


def newest(rows: models.QuerySet[Any], count: int) -> models.QuerySet[Any]:
    """The newest `count` rows of any model, newest first."""
    return (rows._rows_of_newest(count) if isinstance(rows, EntryQuerySet) else rows).order_by("-pk")[:count]


def entries_in_row(model: type[models.Model]) -> Any:
    """An expression for how many entries a row of any model stands for."""
    return Coalesce("size", 1) if hasattr(model, "size") else models.Value(1)


def count_entries(rows: models.QuerySet[Any]) -> int:
    return rows.aggregate(count=models.Sum(entries_in_row(rows.model), default=0))["count"]


def drop_keys(model: Any, positions: Iterable[tuple[Any, int]]) -> int:
    """Sets the keys at these (row id, index) positions to null, and deletes rows that have no key left.

    Returns how many keys it dropped.
    """
    by_row = defaultdict(set)
    for row_id, index in positions:
        by_row[row_id].add(index)
    count = 0
    for row_id, indexes in by_row.items():
        row = model.objects.filter(pk=row_id)
        # One lock at a time, so that an exporter that takes several cannot deadlock with us.
        with transaction.atomic():
            for text, size in row.select_for_update().values_list("keys", "size"):
                keys = [None if index in indexes else key for index, key in enumerate(orjson.loads(text or '[""]'))]
                if left := len(keys) - keys.count(None):
                    row.update(keys=text and orjson.dumps(keys).decode(), size=left)
                else:
                    row.delete()
                count += (size or 1) - left
    return count
