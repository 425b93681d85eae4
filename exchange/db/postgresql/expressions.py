"""Builds a document as one SQL expression, where PostgreSQL can produce exactly what Python would."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from django.conf import settings
from django.db import connection, models
from django.db.models.expressions import Col, OrderBy, RawSQL

from exchange.db.base import fetch
from exchange.db.compiled import outer_joined, statement
from exchange.db.postgresql import statements
from exchange.db.postgresql.statements import MEASURABLE, ROOT, attempt
from exchange.formats import types
from exchange.mapping.document import Document
from exchange.mapping.embeds import Children, Embed, Links
from exchange.mapping.fields import AnyField, form_of, holds_json, is_djangos, stored_as
from exchange.mapping.filters import Filter
from exchange.mapping.masks import MASKS, masker
from exchange.mapping.relations import ContentType, Join, content_type_ids
from exchange.mapping.rows import Row, all_rows, has_own_loading

# The size test comes first, so that a large value is not unpacked.
IS_JSON_NULL = "CASE WHEN pg_column_size({0}) < 32 THEN jsonb_typeof({0}) = 'null' END"

# No text in PostgreSQL can contain a NUL, so a JSON string that begins with one can only be our marker for Python.
#: The marker that stands in for an embedded row which only Python can render.
NEEDS_PYTHON = b'"\\u0000"'
NEEDS_PYTHON_SQL = """E'"\\\\u0000"'::json"""
# Python applies masks, so that their key never reaches the server or its log.
_TO_MASK = """(E'"\\\\u0000{mask}:' || substr(to_json(to_json({value}) #>> '{{}}')::text, 2))::json"""
_MASKED = re.compile(rb'"\\u0000(\w+):((?:[^"\\]|\\.)*+")')

# The highest ratio that PostgreSQL's compression can achieve.
_COMPRESSION = 255
_INDEXES = """
SELECT ARRAY(SELECT attname::text FROM unnest(indkey[:indnkeyatts - 1]) WITH ORDINALITY AS part (number, place)
             LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number ORDER BY place), indisunique
FROM pg_index WHERE indrelid = %s::regclass AND indisvalid AND indpred IS NULL
"""


class Unable(Exception):
    """Only Python can write this document."""


class ColumnTypes:
    """The types that the columns of a document's tables have at the moment."""

    def __init__(self, document: Document) -> None:
        joined = (join.model for path in document.embedded for join in path[-1].joins)
        self.tables = list({table_of(model): None for model in (document.model, *joined)})
        self._oids = self._described()
        self._names = statements.type_names(self._oids.values())

    def have_changed(self) -> bool:
        return self._described() != self._oids

    def oid(self, field: AnyField) -> int:
        return self._oids.get((table_of(field.model), str(field.column)), 0)

    def type(self, field: AnyField) -> str:
        return self._names.get(self.oid(field), "")

    def size(self, field: AnyField) -> str | None:
        """SQL for an upper bound on the size of this field in the object's own row. None if the type is small."""
        column = column_of(field)
        if self.type(field) == "jsonb":
            factor = f"CASE WHEN pg_column_compression({column}) IS NULL THEN 1 ELSE {_COMPRESSION} END"
            return f"pg_column_size({column})::bigint * {factor}"
        return f"octet_length({column})" if self.type(field) in MEASURABLE else None

    def _described(self) -> dict[tuple[str, str], int]:
        with attempt(statements.describing(self.tables)) as cursor:
            return statements.described(cursor, self.tables)


class Expression:
    """The SQL for one document. Raises Unable if only Python can render it."""

    def __init__(self, document: Document, columns: ColumnTypes) -> None:
        self._columns = columns
        self._aliases = 0
        #: The fields on whose column types the SQL depends, as an ordered set.
        self.fields: dict[AnyField, None] = {}
        self.value(document.key.fields[0], document.model)
        #: The name and the SQL of each of the object's members.
        self.members = self._members(document.row, ROOT)
        #: Two conditions on the object's row: that it matches the filter, and that SQL can render all of its values.
        self.matches = _matches(document.filter, ROOT)
        self.is_covered = " AND ".join(_covered(document.row, ROOT)) or "true"
        self._maskers = {mask.encode(): masker(mask) for mask in MASKS}

    def masked(self, lines: bytes) -> bytes:
        return _MASKED.sub(lambda found: orjson.dumps(self._maskers[found[1]](orjson.loads(b'"' + found[2]))), lines)

    def value(self, field: AnyField, model: type[models.Model], alias: str = ROOT) -> str:
        kind, form = self._type(field, model), form_of(stored_as(field))
        if not is_djangos(field) or (form is types.DATETIME and not settings.USE_TZ):
            raise Unable  # SQL could differ from Python's bytes here, and the stored hashes are of those.
        if holds_json(field) and kind == "jsonb":
            return column_of(field, alias)
        if form is None or kind not in form.sql:
            raise Unable
        return form.sql[kind].format(column_of(field, alias))

    def _type(self, field: AnyField, model: type[models.Model]) -> str:
        if table_of(field.model) != table_of(model):
            raise Unable
        self.fields[field] = None
        return self._columns.type(field)

    def _members(self, row: Row, alias: str) -> list[tuple[str, str]]:
        if has_own_loading(row.model):
            raise Unable
        members = [(row.names[field.attname], self._member(row, field, alias)) for field in row.fields]
        members += [(embed.wire_name, self._embedded(embed, alias)) for embed in row.embeds]
        if not members or any(len(name.encode()) >= 64 for name, _ in members):
            raise Unable  # PostgreSQL cuts longer names short.
        return members

    def _member(self, row: Row, field: AnyField, alias: str) -> str:
        value = self.value(field, row.model, alias)
        if field.attname not in row.masks:
            return value
        if form_of(stored_as(field)) in (None, types.FLOAT):
            raise Unable  # Python spells these values differently, so the masked result would differ.
        return _TO_MASK.format(mask=row.masks[field.attname], value=value)

    def _embedded(self, embed: Embed, owner: str) -> str:
        first, *rest = embed.joins
        alias = self._alias()
        rows = f"{table_of(first.model)} AS {alias}"
        condition = self._joined(first, owner, alias, is_single=not isinstance(embed, Children | Links))
        if isinstance(embed, Links):
            far = self.value(embed.far, embed.through, alias)
            if not isinstance(stored_as(embed.far), models.IntegerField):
                raise Unable
            return f"ARRAY(SELECT DISTINCT {far} FROM {rows} WHERE {condition} AND {far} IS NOT NULL ORDER BY 1)"
        if rest:
            through, alias = alias, self._alias()
            link, pointer = self._sides(rest[0], through, alias, is_single=True)
            # An array, so that the planner probes the index, and takes each target once.
            condition = f"{pointer} = ANY(ARRAY(SELECT {link} FROM {rows} WHERE {condition}))"
            rows = f"{table_of(embed.model)} AS {alias}"
        assert embed.row
        value = f"row_to_json({alias}_document.*)"
        nulls = (f"({IS_JSON_NULL.format(column_of(field, alias))}) IS NOT TRUE" for field in embed.row.json_fields)
        if covered := " AND ".join([*_covered(embed.row, alias), *nulls]):
            value = f"CASE WHEN {covered} THEN {value} ELSE {NEEDS_PYTHON_SQL} END"
        query = (
            f"SELECT {value} FROM {rows}, LATERAL (SELECT {listed(self._members(embed.row, alias))}) "
            f"AS {alias}_document WHERE {condition} AND {_matches(embed.filter, alias)}"
        )
        if isinstance(embed, Children):
            return f"array_to_json(ARRAY({query} ORDER BY {', '.join(_ordering(embed, alias))}))"
        return f"({query})"

    def _alias(self) -> str:
        self._aliases += 1
        return f"exchange_{self._aliases}"

    def _joined(self, join: Join, owner: str, alias: str, *, is_single: bool) -> str:
        link, pointer = self._sides(join, owner, alias, is_single=is_single)
        typed = [_is_of(kind, side) for kind, side in ((join.link_type, owner), (join.pointer_type, alias)) if kind]
        return " AND ".join([f"{pointer} = {link}", *typed])

    def _sides(self, join: Join, owner: str, alias: str, *, is_single: bool) -> tuple[str, str]:
        """SQL for the two sides of a join.

        Raises Unable if the join has no index. Here each owner looks up its own rows, so without an index Python's
        single join for the whole batch is far faster.
        """
        kinds = self._type(join.link, join.owner), self._type(join.pointer, join.model)
        link, pointer = statements.comparable(*kinds, is_generic=join.is_generic)
        wanted = [join.pointer.column]
        starts = [wanted, *([[join.pointer_type.field.column, *wanted]] if join.pointer_type else [])]
        is_indexed = any(
            (is_unique and names == wanted) if is_single else any(names[: len(start)] == start for start in starts)
            for names, is_unique in fetch(_INDEXES, [table_of(join.model)])
        )
        if not is_indexed or (pointer != "{0}" and kinds[1] not in types.TEXTS):
            raise Unable
        return link.format(column_of(join.link, owner)), pointer.format(column_of(join.pointer, alias))


def _ordering(embed: Children, alias: str) -> Iterator[str]:
    """The ORDER BY terms, as the ORM compiles them. A term that is not a column of the row becomes a subquery."""
    compiler = outer_joined(embed.in_order(all_rows(embed.model)))
    _, terms, _ = compiler.pre_sql_setup()
    tables, values = compiler.get_from_clause()
    joins = (one.join_field for one in compiler.query.alias_map.values() if one.join_type)
    if any(field.one_to_many or field.many_to_many for field in joins):
        raise Unable
    for term, _ in terms:
        if isinstance(term.expression, Col) and term.expression.alias == compiler.query.base_table:
            value = RawSQL(column_of(term.expression.target, alias).replace("%", "%%"), ())
        else:
            sql, parameters = compiler.compile(term.expression)
            same = " AND ".join(_same_row(embed.model, alias))
            value = RawSQL(f"SELECT {sql} FROM {' '.join(tables)} WHERE {same}", (*parameters, *values))
        yield _sql(*compiler.compile(OrderBy(value, term.descending, term.nulls_first, term.nulls_last)))


def listed(members: list[tuple[str, str]]) -> str:
    return ", ".join(f"{sql} AS {_quoted(name)}" for name, sql in members)


def table_of(model: type[models.Model]) -> str:
    return connection.ops.quote_name(model._meta.db_table)


def column_of(field: AnyField, alias: str = ROOT) -> str:
    return f"{alias}.{_quoted(field.column)}"


def _covered(row: Row, alias: str) -> Iterator[str]:
    """Conditions under which SQL renders the row's values as Python would."""
    for field in row.fields:
        if (form := form_of(stored_as(field))) and form.sql_covers:
            yield f"({form.sql_covers.format(column_of(field, alias))}) IS NOT FALSE"


def _matches(given: Filter, alias: str) -> str:
    """The filter as a condition on `alias`. The ORM compiles it, in a subquery that finds the same row again."""
    if not given:
        return "true"
    rows = given.apply(all_rows(given.model)).extra(where=_same_row(given.model, alias))
    # OFFSET 0 keeps the planner from starting at the filter, and so reading every matching row for each batch.
    return f"EXISTS ({_sql(*statement(rows.values(exchange_one=models.Value(1))))} OFFSET 0)"


def _same_row(model: type[models.Model], alias: str) -> list[str]:
    pairs = ((column_of(pk, table_of(model)), column_of(pk, alias)) for pk in model._meta.pk_fields)
    return [" = ".join(pair).replace("%", "%%") for pair in pairs]


def _is_of(kind: ContentType, alias: str) -> str:
    return f"{column_of(kind.field, alias)} = ({_sql(*statement(content_type_ids(kind.label)))})"


def _sql(sql: str, parameters: Sequence[Any]) -> str:
    return connection.ops.compose_sql(sql, parameters)  # type: ignore[attr-defined]


def _quoted(name: str | None) -> str:
    assert name
    return '"' + name.replace('"', '""') + '"'
