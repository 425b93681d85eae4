"""Reading objects on PostgreSQL, by the types that the columns really have."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db import DataError, ProgrammingError, models, transaction
from django.db.models import F, Func, QuerySet, Value
from django.db.models.lookups import GreaterThan
from django.utils.translation import gettext_noop

from exchange.db.base import execute, fetch
from exchange.db.compiled import Statement
from exchange.db.objects import Nulls, ObjectReader, Wanted, quoted
from exchange.db.postgresql import statements
from exchange.db.postgresql.statements import FIRST_OVER, MEASURABLE, SMALL, array, attempt
from exchange.formats import types
from exchange.mapping.document import Document
from exchange.mapping.fields import AnyField
from exchange.mapping.keys import Key
from exchange.mapping.relations import Join
from exchange.mapping.rows import Row

# How PostgreSQL must write values as text, for the loaders and for keys.
_STYLES = (
    "SET LOCAL DateStyle = ISO",
    "SET LOCAL IntervalStyle = postgres",
    "SET LOCAL extra_float_digits = 1",
    "SET LOCAL bytea_output = hex",
)
_HAS_STYLES = """
SELECT starts_with(current_setting('DateStyle'), 'ISO') AND current_setting('IntervalStyle') = 'postgres'
    AND current_setting('extra_float_digits')::int > 0 AND current_setting('bytea_output') = 'hex'
"""
# For these types, equal values always have the same canonical text.
_ONE_TEXT = (SMALL | {"numeric", "bytea"}) - {"real", "double precision", "interval"}


class Outdated(Exception):
    """A column's type is no longer what the statements were written for."""


class PostgreSQLReader(ObjectReader):
    """Each read raises Outdated if a column has changed since the reader was created."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        kinds = [self.model, *(join.model for embed in self._paths for join in embed.joins)]
        self._tables = list({quoted(f.model._meta.db_table): None for one in kinds for f in one._meta.concrete_fields})
        with attempt(statements.describing(self._tables), ()) as cursor:
            self._columns = statements.described(cursor, self._tables)
        self._names = statements.type_names(self._columns.values())
        self._sizes: dict[Nulls, list[tuple[Statement, str]]] = {}

    @classmethod
    def key_texts(cls, rows: QuerySet[Any], *keys: Key) -> Iterator[tuple[str | None, ...]]:
        if rows.query.combinator:
            rows = QuerySet(rows.model, using=rows.db).filter(pk__in=rows.values("pk"))
        elif rows.query.distinct and not (rows.query.is_sliced or rows.query.distinct_fields):
            rows = rows.order_by()  # Django would select the ordering's columns too, which it may not be able to load.
        found = rows.values_list(*map(_trigger_text, keys)).iterator()
        if all(key.is_plain for key in keys):
            return found
        if not fetch(_HAS_STYLES)[0][0]:
            # This may be the host's transaction, so its settings are put back.
            with transaction.atomic():
                for style in _STYLES:
                    execute(style)
                found = iter(list(found))
                transaction.set_rollback(True)
        return (tuple(map(_canonical, keys, texts)) for texts in found)

    @classmethod
    def after(cls, rows: QuerySet[Any], primary: Key, text: str) -> QuerySet[Any]:
        if (stored := (text,) if primary.is_plain else primary.stored(text)) is None:
            return rows
        last = [Value(None if v is None else str(p.parameter(v))) for p, v in zip(primary.parts, stored, strict=True)]
        later = rows.filter(GreaterThan(_row(*map(F, primary.lookups)), _row(*last)))
        try:
            with transaction.atomic():
                later.explain()
        except DataError:
            return rows
        return later

    def fitting(self, keys: Sequence[str], limit: int) -> int:
        wanted = self._wanted(keys)
        queries, parameters = [], list[Any]()
        for nulls, (listed, values) in wanted:
            if nulls not in self._sizes:
                self._sizes[nulls] = list(self._sized(nulls))
            share = limit // (len(wanted) * len(self._sizes[nulls]))
            firsts = [FIRST_OVER.format(rows=rows, size=size, limit=share) for (rows, _), size in self._sizes[nulls]]
            queries.append(f"(WITH {listed} SELECT least({', '.join(firsts)}))")
            parameters += [*values, *(one for (_, some), _ in self._sizes[nulls] for one in some)]
        least = ", ".join([str(len(keys)), *queries])
        return int(self._fetch(f"SELECT least({least})", parameters)[0][0])

    def is_impossible(self, key: str) -> bool:
        try:
            for _, (wanted, values) in self._wanted([key]):
                with attempt(f"WITH {wanted} SELECT FROM exchange_wanted", values):
                    pass
        except DataError:
            return True
        return False

    def uncertainty(self) -> str:
        for field, part in zip(self.key.fields, self.key.parts, strict=True):
            column = self._type(field)
            if not self.key.is_plain and part.form not in (None, types.TEXT) and column not in part.form.columns:
                text = gettext_noop('The key field "%(name)s" does not match its column, which has the type %(type)s.')
                return text % {"name": field.name, "type": column}
        return ""

    def _check_columns(self, cursor: Any) -> None:
        if statements.described(cursor, self._tables) != self._columns:
            raise Outdated

    def _type(self, field: AnyField) -> str:
        """The column's actual type. A missing column counts as text, so that the statement's own error names it."""
        oid = self._columns.get((quoted(field.model._meta.db_table), str(field.column)))
        return self._names[oid] if oid else "text"

    def _wanted(self, keys: Sequence[str]) -> list[Wanted]:
        groups: dict[Nulls, list[Any]]
        if self.key.is_plain:
            groups = {(False,): [range(len(keys)), keys]}
        else:
            groups = {
                nulls: [list(map(str, column)) for column in zip(*rows, strict=True)]
                for nulls, rows in self._by_nulls(keys).items()
            }
        found = []
        for nulls, (places, *parts) in groups.items():
            used = [number for number, is_null in enumerate(nulls) if not is_null]
            names = "".join(f", part{number}" for number in used)
            # Subqueries hide the arrays' lengths. If the planner knew them, it might scan the table instead of the
            # index.
            casts = "".join(f", (SELECT %s::{self._type(self.key.fields[n]).replace('%', '%%')}[])" for n in used)
            listed = (
                f"exchange_wanted (place{names}) AS NOT MATERIALIZED (SELECT * FROM unnest((SELECT %s::int[]){casts}))"
            )
            found.append((nulls, (listed, (array(list(places)), *(array(parts[number]) for number in used)))))
        return found

    def _equal(self, field: AnyField, column: str, wanted: str) -> str:
        kind = self._type(field).replace("%", "%%")
        # The cast turns a domain into its base type, and still lets the planner use an index.
        equal = f"{column}::{kind} = {wanted}"
        if kind in _ONE_TEXT:
            return equal
        if kind == "interval":  # To PostgreSQL a month equals 30 days.
            return f"{equal} AND date_trunc('month', {column}) = date_trunc('month', {wanted})"
        # IS TRUE keeps the planner from treating the text comparison as a second join condition.
        return f'{equal} AND ({column}::text COLLATE "C" = {wanted}::text) IS TRUE'

    def _tag(self, link: Any) -> Func:
        return Func(link, template='%(expressions)s::text COLLATE "C"', output_field=models.TextField())

    def _sides(self, join: Join) -> tuple[Any, Any]:
        sides = statements.comparable(self._type(join.link), self._type(join.pointer), is_generic=join.is_generic)
        return tuple(  # type: ignore[return-value]
            Func(side, template=template.format("%(expressions)s"), output_field=models.Field())
            for side, template in zip((join.link_value(), F(join.pointer.attname)), sides, strict=True)
        )

    def _size(self, field: AnyField, column: str) -> str | None:
        kind = self._type(field)
        if kind in SMALL:
            return None
        if kind in MEASURABLE:
            return f"octet_length({column})::bigint"
        weight = self.PARSED if kind.endswith(("json", "jsonb", "hstore", "[]")) else 1
        return f"{weight} * octet_length({column}::text)::bigint"

    def _is_json(self, field: AnyField, row: Row | None) -> bool:
        # Django's psycopg parses the type json, unlike jsonb, for any field.
        is_parsed = self._type(field) == "json" and not isinstance(field, models.JSONField)
        return is_parsed or super()._is_json(field, row)

    def _fetch(self, statement: str, parameters: Sequence[Any]) -> list[Any]:
        describing = statements.describing(self._tables)
        try:
            with attempt(";".join([describing, *_STYLES, statement]), parameters, exact=True) as cursor:
                self._check_columns(cursor)
                for _ in _STYLES:
                    cursor.nextset()
                return cursor.fetchall()
        except (ProgrammingError, DataError):
            with attempt(describing, ()) as cursor:
                self._check_columns(cursor)
            raise


def _trigger_text(key: Key) -> Func:
    template = "json_build_array(%(expressions)s)::text"
    if key.is_single:
        template = 'CASE WHEN %(expressions)s IS NOT NULL THEN concat(%(expressions)s) END COLLATE "C"'
    return Func(*map(F, key.lookups), template=template, output_field=models.TextField())


def _canonical(key: Key, text: str | None) -> str | None:
    return text if text is None or key.is_plain else key.canonical(text)


def _row(*parts: Any) -> Func:
    return Func(*parts, function="ROW", output_field=models.Field())
