"""Models over views that unpack stored rows, so that each object reads as one entry."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

import orjson
from django.db import models, transaction
from django.db.models.expressions import Col
from django.db.models.lookups import Lookup

E = TypeVar("E", bound="Entry")


class EntryQuerySet(models.QuerySet[E]):
    def order_by(self, *names: Any) -> Self:
        """An entry's id is computed and has no index, but its row's has one."""
        ordering = []
        for name in names:
            if name in ("pk", "id", "-pk", "-id"):
                ordering.append("-row_id" if name.startswith("-") else "row_id")
            ordering.append(name)
        return super().order_by(*ordering)

    def row_conditions(self) -> list[models.Q]:
        """Those of the filters that a stored row meets or fails as a whole, for use on the row's own model."""
        where = self.query.where
        return [
            models.Q((f"{condition.lhs.target.name}__{condition.lookup_name}", condition.rhs))
            for condition in (where.children if where.connector == "AND" and not where.negated else ())
            if isinstance(condition, Lookup)
            and isinstance(condition.lhs, Col)
            and condition.lhs.target.model is self.model
            and condition.lhs.target.name in self.model.SHARED
            and not isinstance(condition.rhs, models.Expression)
        ]

    def delete(self) -> tuple[int, dict[str, int]]:
        conditions = self.row_conditions()
        if len(conditions) == len(self.query.where.children) and not self.query.is_sliced:
            count = self.model.delete_rows(conditions)
        else:
            count = self.model.delete_entries(list(self.order_by().values_list("pk", flat=True)))
        self._result_cache = None
        return count, {self.model._meta.label: count} if count else {}

    delete.alters_data = True  # type: ignore[attr-defined]
    delete.queryset_only = True  # type: ignore[attr-defined]


class Entry(models.Model):
    """It can be saved and deleted. For `update()` and `bulk_create()`, use the stored rows' models."""

    #: The fields that the entries of one row have in common.
    SHARED: ClassVar[tuple[str, ...]]

    class Meta:
        abstract = True

    def delete(self, *_args: Any, **_options: Any) -> tuple[int, dict[str, int]]:
        count = self.delete_entries([self.pk])
        return count, {self._meta.label: count}

    @classmethod
    def delete_rows(cls, conditions: list[models.Q]) -> int:
        """Returns how many entries they held."""
        raise NotImplementedError

    @classmethod
    def delete_entries(cls, ids: list[Any]) -> int:
        """Returns how many were still there."""
        raise NotImplementedError

    def store(self, *, raw: bool) -> None:
        """Write it as a row of its own."""
        raise NotImplementedError

    def _save_table(self, raw: bool = False, *_args: Any, **_options: Any) -> bool:
        # Not save(), which loaddata goes around. A dump holds the stored rows too, and they come first.
        exists = self.pk is not None and type(self)._base_manager.filter(pk=self.pk).exists()
        if not (raw and exists):
            with transaction.atomic():
                self.store(raw=raw)
        return exists

    def _columns(self) -> dict[str, Any]:
        names = {field.attname for field in self._meta.concrete_fields} - {"id", "row_id"}
        return {name: getattr(self, name) for name in names}


def drop_keys(model: Any, places: Iterable[tuple[Any, int]]) -> int:
    """Make the keys at these (row id, index) null, and delete a row that has none left. Returns how many."""
    by_row = defaultdict(set)
    for row_id, index in places:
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
