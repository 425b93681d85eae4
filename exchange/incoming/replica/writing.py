"""Writes sets of one model's rows as they were sent: no `save()`, and no `auto_now` over a sent value."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from typing import Any

import django
from django.db import IntegrityError, connection, transaction
from django.db.models import Model
from django.db.models.constants import OnConflict
from django.db.models.expressions import RawSQL
from django.db.models.sql import InsertQuery
from django.db.models.sql.compiler import SQLInsertCompiler
from more_itertools import chunked

from exchange import db
from exchange.db.constraints import Constraints
from exchange.formats.temporal import RawValue
from exchange.incoming.replica.change import Fields, ReplicaRow
from exchange.incoming.replica.schema import ReplicaSchema
from exchange.incoming.replica.table import Table, parsed, texts
from exchange.incoming.replica.vacating import vacate_changed
from exchange.mapping.rows import all_rows, has_own_loading
from exchange.mapping.tables.columns import for_writing, is_fixed

#: Rows that one statement can write, grouped by the fields to update (None for new rows) and by having an id.
_Alike = dict[tuple[tuple[str, ...] | None, bool], list[ReplicaRow]]


class Conflict(Exception):
    """Rows that an index refuses. An expression index or a partial index does not say which row is in the way."""

    def __init__(self, causes: dict[ReplicaRow, str]) -> None:
        self.causes = causes


def write(schema: ReplicaSchema, table: Table, rows: Sequence[ReplicaRow], *, afresh: bool = False) -> None:
    """Insert or update the rows.

    With `afresh`, existing rows are deleted first where that is safe, so that they cannot block each other. Rows that
    an index still refuses then raise Conflict.
    """
    for row in rows:
        if row.owner:
            owner, pointer, link = row.owner
            row.fields[pointer] = getattr(owner.instance, link)
    if not afresh and _upsert(schema, table, rows):
        return
    kept = _unsent_columns(table, rows)
    takes_out = afresh and all(_can_be_taken_out(schema.constraints(part), part) for part in table.parts)
    if takes_out:
        ids = parsed(table.primary, [row.id for row in rows if row.id is not None and row.exists is not False])
        for part in table.parts:
            for condition in Table(part).primary.filters(ids):
                all_rows(part).filter(condition)._raw_delete(connection.alias)
    alike: _Alike = defaultdict(list)
    for row in rows:
        fields = {name: _literal(v.literal) if isinstance(v, RawValue) else v for name, v in row.fields.items()}
        row.instance = _instance(table, kept.get(row.id, {}) | fields)
        names = (*fields, *_stamp(table, row))
        # A new row under a natural key must not take over another that happens to have its id.
        alike[None if row.exists is False else names, row.id is not None].append(row)
    if not afresh:
        for (updated, _has_id), some in alike.items():
            _store(schema, table, some, updated)
        return
    causes = _refused_among(schema, table, alike, set(rows))
    if causes and len(rows) > 1 and not takes_out:
        # The written rows have freed their old values. The refused rows may still block each other.
        vacate_changed(table, causes)
        causes = _refused_among(schema, table, alike, causes)
    if causes:
        raise Conflict(causes)


def _refused_among(
    schema: ReplicaSchema, table: Table, alike: _Alike, wanted: Collection[ReplicaRow]
) -> dict[ReplicaRow, str]:
    causes: dict[ReplicaRow, str] = {}
    for (updated, _has_id), similar in alike.items():
        if some := [row for row in similar if row in wanted]:
            causes |= _refused(schema, table, some, updated)
    return causes


def _instance(table: Table, fields: Fields) -> Model:
    """Build an instance. File names are set last, or Django would open an image to measure it, and store NULL as ""."""
    files = [(field, fields.pop(field.attname)) for field in table.files if field.attname in fields]
    instance = table.model(**fields)
    for field, name in files:
        vars(instance)[field.attname] = _literal(None) if name is None and field.null else name
    return instance


def _store(schema: ReplicaSchema, table: Table, rows: list[ReplicaRow], updated: Collection[str] | None) -> None:
    has_id = rows[0].id is not None
    for part in table.parts:
        _link_to_parents(part, rows)
        if updated is None or schema.constraints(part).can_upsert(part):
            _insert(part, rows, updated, has_id=has_id)
        else:
            _update_or_insert(part, rows, updated)


def _refused(
    schema: ReplicaSchema, table: Table, rows: list[ReplicaRow], updated: Collection[str] | None
) -> dict[ReplicaRow, str]:
    """Store the rows that fit, and find the others by halving."""
    try:
        with transaction.atomic():
            _store(schema, table, rows, updated)
    except IntegrityError as error:
        if not db.database().is_conflict(error):
            raise
        if not (half := len(rows) // 2):
            return {rows[0]: str(error)}
        return _refused(schema, table, rows[:half], updated) | _refused(schema, table, rows[half:], updated)
    return {}


def _upsert(schema: ReplicaSchema, table: Table, rows: Sequence[ReplicaRow]) -> bool:
    """The fast path, for whole rows of one table under their own ids. Returns False if it does not apply."""
    [part, *others], whole = table.parts, len(table.writable)
    if others or has_own_loading(table.model) or not schema.constraints(part).can_upsert(part):
        return False
    if any(len(row.fields) < whole or row.exists is not None for row in rows):
        return False
    return db.database().upsert(part, table.writable, [row.fields for row in rows])


def _unsent_columns(table: Table, rows: Sequence[ReplicaRow]) -> dict[str | None, Fields]:
    """The stored values of columns that were not sent. An upsert is checked as an insert first, so it needs them."""
    partial = {row.id: row for row in rows if row.exists and row.id and len(row.fields) < len(table.writable)}
    names = [f.attname for f in table.writable if any(f.attname not in row.fields for row in partial.values())]
    kept: dict[str | None, Fields] = {}
    for some in table.with_ids(partial):
        # Locked, so that both reads have the same rows, and nobody's write to these columns is undone.
        ordered = some.order_by("pk").select_for_update(no_key=True)
        ids = [pk for (pk,) in texts(ordered, table.primary)]
        for pk, values in zip(ids, ordered.values_list(*map(db.database().as_literal, names)), strict=True):
            unsent = (column for column in zip(names, values, strict=True) if column[0] not in partial[pk].fields)
            kept[pk] = {name: None if value is None else _literal(value) for name, value in unsent}
    return kept


def _can_be_taken_out(constraints: Constraints, part: type[Model]) -> bool:
    known = {field.column for field in part._meta.local_concrete_fields}
    return constraints.defers_referrers and known.issuperset(constraints.columns)


def _stamp(table: Table, row: ReplicaRow) -> tuple[str, ...]:
    """Set the `auto_now` fields that were not sent, and return their names."""
    is_new = not row.exists
    stamps = [
        field
        for field in table.writable
        if field.attname not in row.fields
        and (getattr(field, "auto_now", False) or (is_new and getattr(field, "auto_now_add", False)))
    ]
    for field in stamps:
        field.pre_save(row.instance, is_new)  # type: ignore[arg-type]
    return tuple(field.attname for field in stamps)


def _literal(value: Any) -> RawSQL:
    return RawSQL("%s", [value])


def _changeable(part: type[Model], updated: Collection[str]) -> list[Any]:
    fields = (field for field in part._meta.local_concrete_fields if field.attname in updated)
    return [for_writing(field) for field in fields if field not in part._meta.pk_fields and not is_fixed(field)]


def _uncast(field: Any) -> Any:
    """The field without Django's cast of arrays and ranges. A literal or NULL must take the column's real type."""
    if not hasattr(field, "base_field"):
        return field
    name = "get_placeholder_sql" if django.VERSION >= (6, 1) else "get_placeholder"

    def placeholder(value: Any, compiler: Any, database: Any) -> Any:
        if value is not None and not isinstance(value, RawSQL):
            return getattr(field, name)(value, compiler, database)
        return "%s" if name == "get_placeholder" else compiler.compile(value or _literal(None))

    bare = copy(field)
    if hasattr(field, name):
        setattr(bare, name, placeholder)
    return bare


def _link_to_parents(part: Any, rows: list[ReplicaRow]) -> None:
    for parent, link in part._meta.parents.items():
        for row in rows:
            if (pk := getattr(row.instance, parent._meta.pk.attname)) is not None:
                setattr(row.instance, link.attname, pk)


def _insert(part: type[Model], rows: list[ReplicaRow], updated: Collection[str] | None, *, has_id: bool) -> None:
    meta = part._meta
    made: Any = None if has_id else meta.auto_field
    fields = [field for field in meta.local_concrete_fields if not field.generated and field is not made]
    options: dict[str, Any] = {}
    if updated is not None:
        if not (changed := _changeable(part, updated)):
            _update_or_insert(part, rows, ())
            return
        unique = list(map(for_writing, meta.pk_fields))
        options = {"on_conflict": OnConflict.UPDATE, "unique_fields": unique, "update_fields": changed}
    # For PostgreSQL, Django casts whole columns to their fields' types, which an unmanaged table may not have.
    may_cast = meta.managed or db.database().has_declared_types(fields)
    for some in chunked(rows, connection.ops.bulk_batch_size(fields, rows) or 1):
        # What bulk_create() runs, with the switch that loaddata uses to keep auto_now away.
        query = InsertQuery(part, **options)
        query.insert_values([_uncast(for_writing(f)) for f in fields], [row.instance for row in some], raw=True)  # type: ignore[misc]
        compiler = query.get_compiler(connection=connection) if may_cast else SQLInsertCompiler(query, connection, None)
        with db.database().overriding_identities(part, fields):
            returned = compiler.execute_sql([for_writing(made)] if made else None)
        for row, (pk,) in zip(some, returned, strict=True) if made else ():
            setattr(row.instance, made.attname, pk)
            row.id = str(pk)


def _update_or_insert(part: type[Model], rows: list[ReplicaRow], updated: Collection[str]) -> None:
    """Write without ON CONFLICT, for a key that has no unique constraint, as in a partitioned table."""
    table, fields = Table(part), list(map(_uncast, _changeable(part, updated)))
    stored = table.stored([row.id for row in rows if row.id is not None], table.primary)
    for row in rows:
        for one in table.with_ids([row.id]) if row.id in stored and fields else ():
            one._update([(field, None, getattr(row.instance, field.attname)) for field in fields])  # type: ignore[attr-defined]
    _insert(part, [row for row in rows if row.id not in stored], None, has_id=True)
