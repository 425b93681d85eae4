"""Writes sets of one model's rows as they were sent: no `save()`, and no `auto_now` over a sent value."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import Model
from django.db.models.constants import OnConflict
from django.db.models.expressions import RawSQL

from exchange import db
from exchange.chunks import chunks
from exchange.formats.temporal import RawValue
from exchange.handlers import PermanentError
from exchange.incoming.replica.values import converter
from exchange.mapping.keys import Key, Values
from exchange.mapping.rows import all_rows, has_own_loading

#: Converted values by attribute name.
Fields: TypeAlias = dict[str, Any]


class Table:
    def __init__(self, model: type[Model], exclude: Collection[str]) -> None:
        self.model = model
        self.primary = Key.primary(model)
        meta = (model._meta.concrete_model or model)._meta
        self._parts = [*reversed(meta.get_parent_list()), meta.model]
        self._writable = [field for field in meta.concrete_fields if not field.generated]
        self._converters = {
            field.attname: converter(field)
            for field in self._writable
            if field.name not in exclude and field.attname not in exclude
        }
        self._stamps: list[Any] = [
            f for f in self._writable if getattr(f, "auto_now", False) or getattr(f, "auto_now_add", False)
        ]
        self._ids = {field.attname for part in self._parts for field in part._meta.pk_fields}
        self._has_auto_id = self._parts[0]._meta.auto_field is not None

    def convert(self, sent: Any, *, keep_id: bool) -> Fields:
        """Names that the model lacks are passed over, so a sender may be a migration ahead."""
        if not isinstance(sent, dict):
            raise PermanentError(f"A row of {self.model._meta.label} is a JSON object, not {type(sent).__name__}.")
        fields = {}
        for name, convert in self._converters.items():
            if name in sent and (keep_id or not self._has_auto_id or name not in self._ids):
                try:
                    fields[name] = convert(sent[name])
                except (ValidationError, ValueError, TypeError, ArithmeticError) as error:
                    cause = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
                    raise PermanentError(f"{self.model._meta.label}.{name}: {cause[:500]}") from None
        return fields

    def upsert(self, rows: Sequence[Fields]) -> bool:
        """The tuned path, for whole rows of one table under their own ids. False where `replace` has to do it."""
        if len(self._parts) > 1 or has_own_loading(self.model) or any(len(row) < len(self._writable) for row in rows):
            return False
        return db.database().upsert(self._parts[0], self._writable, rows)

    def replace(self, scope: Key, groups: Sequence[tuple[Values, list[Fields]]], *, single: bool) -> list[Model]:
        """Make the rows that have each group's values in `scope` equal to the group. Returns them in order."""
        by_id = scope.lookups == self.primary.lookups
        whole = len(self._writable)
        unknown = [values for values, rows in groups if not (by_id and rows and len(rows[0]) == whole)]
        existing = defaultdict(list)
        for condition in scope.filters(unknown) if unknown else ():
            for row in all_rows(self.model).filter(condition).order_by("pk"):
                existing[scope.text(scope.of(row))].append(row)

        written: list[tuple[Model, Fields]] = []
        spare: list[Model] = []
        for values, rows in groups:
            old = existing.get(scope.text(values), []) if existing else []
            if single and rows and len(old) > 1:
                raise PermanentError(f"{len(old)} rows of {self.model._meta.label} match. Match on unique fields.")
            written += [self._instance(fields, old, single=single) for fields in rows]
            spare += old
        self._write(written, overwrite=by_id or not single)
        kept = {row.pk for row, _fields in written} if spare else ()
        self._delete(row for row in spare if row.pk not in kept)
        return [row for row, _fields in written]

    def _instance(self, fields: Fields, old: list[Model], *, single: bool) -> tuple[Model, Fields]:
        """Takes the row to be updated out of `old`: the one with the same id, or without ids the next."""
        fields = {name: RawSQL("%s", [v.literal]) if isinstance(v, RawValue) else v for name, v in fields.items()}
        row = old[0] if old else None
        if row and not single and all(name in fields for name in self.primary.lookups):
            sent = tuple(fields[name] for name in self.primary.lookups)
            row = next((one for one in old if self.primary.of(one) == sent), None)
        if row is None:
            row = self.model(**fields)
        else:
            old.remove(row)
            for name in fields.keys() - self._ids:
                setattr(row, name, fields[name])
        stamps = {
            field.attname: field.pre_save(row, row._state.adding)
            for field in self._stamps
            if field.attname not in fields and (field.auto_now or row._state.adding)
        }
        return row, fields | stamps if stamps else fields

    def _write(self, written: list[tuple[Model, Fields]], *, overwrite: bool) -> None:
        alike = defaultdict(list)
        for row, fields in written:
            has_id = row.pk is not None
            # A new row under a natural key must not take over another that happens to have its id.
            alike[tuple(fields), has_id, has_id and (overwrite or not row._state.adding)].append(row)
        for (names, has_id, update), rows in alike.items():
            for part in self._parts:
                _link_to_parents(part, rows)
                _insert(part, rows, names if update else None, has_id=has_id)

    def _delete(self, rows: Iterable[Model]) -> None:
        for some in chunks(rows, 500):
            all_rows(self.model).filter(pk__in=[row.pk for row in some]).delete()


def _link_to_parents(part: Any, rows: list[Model]) -> None:
    for parent, link in part._meta.parents.items():
        for row in rows:
            setattr(row, link.attname, getattr(row, parent._meta.pk.attname))


def _insert(part: type[Model], rows: list[Model], updated: Collection[str] | None, *, has_id: bool) -> None:
    meta = part._meta
    made: Any = None if has_id else meta.auto_field
    fields = [field for field in meta.local_concrete_fields if not field.generated and field is not made]
    options: dict[str, Any] = {"returning_fields": [made] if made else None}
    if updated is not None:
        changed = [field for field in fields if field.attname in updated and field not in meta.pk_fields]
        options |= {"on_conflict": OnConflict.UPDATE, "unique_fields": meta.pk_fields}
        options["update_fields"] = changed or meta.pk_fields
    for some in chunks(rows, connection.ops.bulk_batch_size(fields, rows) or 1):
        # What bulk_create() calls, with the switch that loaddata uses to keep auto_now away.
        returned = all_rows(part)._insert(some, fields, raw=True, **options)  # type: ignore[attr-defined]
        for row, (pk,) in zip(some, returned, strict=True) if made else ():
            setattr(row, made.attname, pk)
