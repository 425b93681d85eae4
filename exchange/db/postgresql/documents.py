"""Has PostgreSQL write the built-in handler's JSON, where it can say exactly what Python would."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import orjson
from django.conf import settings
from django.db import ProgrammingError, connection, models

from exchange.chunks import chunks
from exchange.db.postgresql import statements
from exchange.db.postgresql.objects import Outdated
from exchange.db.postgresql.statements import FIRST_OVER, MEASURABLE, array, attempt
from exchange.formats import types
from exchange.formats.json_nulls import Path
from exchange.mapping.document import Document
from exchange.mapping.embeds import Embed, Links
from exchange.mapping.fields import AnyField, form_of, holds_json, is_djangos, stored_as
from exchange.mapping.rows import has_own_loading

# For each type of key column, the texts that it would write in the same way.
_CANONICAL = {
    **dict.fromkeys(types.INTEGERS, re.compile("0|-?[1-9][0-9]*")),
    **dict.fromkeys(types.TEXTS, re.compile(".*", re.DOTALL)),
    "uuid": re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
}
_LONGEST_VARCHAR = 10 * 2**20
# The most that PostgreSQL's compression can achieve.
_COMPRESSION = 255
# More would outgrow the memory that the server's allocator keeps between statements.
_PER_ROW = 200
# The size is known without unpacking a large value.
_IS_JSON_NULL = "CASE WHEN pg_column_size({0}) < 32 THEN jsonb_typeof({0}) = 'null' END"


class Renderer:
    """One document's statements, written for the column types of the moment. Threads share it."""

    def __init__(self, document: Document) -> None:
        meta, key = document.model._meta, document.key.fields[0]
        self._table = table = connection.ops.quote_name(meta.db_table)
        links = [embed for embed in document.embeds if isinstance(embed, Links)]
        self._tables = [table, *(connection.ops.quote_name(link.through._meta.db_table) for link in links)]
        with attempt(statements.describing(self._tables)) as cursor:
            self._columns = statements.described(cursor, self._tables)
        self._names = statements.type_names(self._columns.values())

        values = [(field.attname, self._value(field)) for field in document.row.fields]
        values += [(embed.name, self._links(embed)) for embed in document.embeds]
        #: False where only Python can write the document.
        self.is_able = bool(
            self._type(key) in _CANONICAL
            and self._value(key)
            # PostgreSQL cuts longer names short.
            and all(sql and len(name.encode()) < 64 for name, sql in values)
        )
        if not self.is_able:
            return
        self.is_canonical = _CANONICAL[self._type(key)].fullmatch
        self._key, self._key_type = _column(key), self._type(key)
        self._listed = ", ".join(f"{sql} AS {_quoted(name)}" for name, sql in values)
        covered = (form.sql_covers.format(_column(f)) for f in document.row.fields if (form := form_of(stored_as(f))))
        self._covered = "".join(f"({condition}) IS NOT FALSE AND " for condition in covered if condition)
        self._largest = ", ".join(["0", *filter(None, map(self._size, document.row.fields))])
        # Escaping costs more than reading, so it is left out. A text's length is known without unpacking it.
        lengths = (f"coalesce(octet_length(({sql})::text), 0) + {len(name)}" for name, sql in values)
        self._total = " + ".join(["0::bigint", *lengths])
        # Columns of NULLs that cost next to nothing, and whose types come back with every result.
        sampled = [*dict.fromkeys([key, *document.row.fields]), *(link.far for link in links)]
        self._samples = "".join(
            f", CASE WHEN false THEN (SELECT {_column(field)} FROM {_table(field)} AS t) END" for field in sampled
        )
        self._expected = list(map(self._oid, sampled))
        self._json_fields = [field.attname for field in document.row.json_fields]
        self._json_nulls = "NULL"
        if tests := [_IS_JSON_NULL.format(_column(field)) for field in document.row.json_fields]:
            self._json_nulls = (
                f"json_object_agg({self._key}::text, ARRAY[{', '.join(tests)}]) FILTER (WHERE {' OR '.join(tests)})"
            )

    @staticmethod
    def may_suit(document: Document) -> bool:
        return document.key.is_plain and not document.is_set and not has_own_loading(document.model)

    def documents(self, keys: Sequence[str], each: int | None = None) -> tuple[dict[str, bytes], dict[str, list[Path]]]:
        """By the keys of the rows that equal these, the documents and their JSON nulls.

        A document is empty if it has `each` bytes or more, or needs Python.
        Raises Outdated, and DataError if a key does not fit the column or a value cannot be written.
        """
        condition, written = f"{self._covered}true", "row_to_json(document.*)::text"
        if each is not None:
            each = min(each, _LONGEST_VARCHAR)
            # A large value is not even unpacked. The cast cuts short what only proves large once it is written.
            condition, written = f"{self._covered}greatest({self._largest}) < {each}", f"{written}::varchar({each})"
        # Each row of a result costs the client far more than a line does, so a row has many documents.
        groups = ", ".join(f"({self._array(some)})" for some in chunks(keys, _PER_ROW))
        result = self._run(
            f"SELECT lines.*{self._samples} FROM (SELECT * FROM (VALUES {groups}) AS v OFFSET 0) AS wanted (keys), "
            f"LATERAL (SELECT json_agg({self._key}::text), "
            f"string_agg(CASE WHEN {condition} THEN {written} ELSE '' END, chr(10)), {self._json_nulls} "
            f"FROM {self._table} AS t, LATERAL (SELECT {self._listed}) AS document "
            f"WHERE {self._key} = ANY(wanted.keys)) AS lines"
        )
        if list(map(result.ftype, range(3, result.nfields))) != self._expected:
            raise Outdated
        texts: list[str] = []
        values: list[bytes] = []
        nulls: dict[str, list[Path]] = {}
        for row in range(result.ntuples):
            if listed := result.get_value(row, 0):
                texts += orjson.loads(listed)
                values += result.get_value(row, 1).split(b"\n")
            if flagged := result.get_value(row, 2):
                for text, flags in orjson.loads(flagged).items():
                    nulls[text] = [(name,) for name in compress(self._json_fields, flags)]
        if each is not None and max(map(len, values), default=0) >= each:
            values = [value if len(value) < each else b"" for value in values]
        found = dict(zip(texts, values, strict=True))
        if len(found) < len(texts):
            found |= {text: b"" for text, count in Counter(texts).items() if count > 1}
        return found, nulls

    def fitting(self, keys: Sequence[str], limit: int) -> int:
        """How many of the first keys have documents of about `limit` bytes together. Raises as `documents` does."""
        rows = (
            f"SELECT exchange_place, t.* FROM {self._table} AS t JOIN unnest((SELECT {self._array(keys)})) "
            f"WITH ORDINALITY AS wanted (exchange_key, exchange_place) ON {self._key} = exchange_key"
        )
        first = self._run(f"SELECT {FIRST_OVER.format(rows=rows, size=self._total, limit=limit)}").get_value(0, 0)
        return int(first) - 1 if first else len(keys)

    def _array(self, keys: Sequence[str]) -> str:
        escaped = array(keys).replace("\\", "\\\\").replace("'", "''")
        return f"E'{escaped}'::{self._key_type}[]"

    def _run(self, statement: str) -> Any:
        try:
            with attempt(statement) as cursor:
                return cursor.pgresult
        except ProgrammingError:
            with attempt(statements.describing(self._tables)) as cursor:
                if statements.described(cursor, self._tables) != self._columns:
                    raise Outdated from None
            raise

    def _oid(self, field: AnyField) -> int:
        return self._columns.get((_table(field), str(field.column)), 0)

    def _type(self, field: AnyField) -> str:
        return self._names.get(self._oid(field), "")

    def _value(self, field: AnyField) -> str | None:
        if _table(field) != self._table or not is_djangos(field):
            return None
        if holds_json(field):
            return _column(field) if self._type(field) == "jsonb" else None
        form = form_of(stored_as(field))
        if form is types.DATETIME and not settings.USE_TZ:
            return None  # Stored hashes of such documents are of Python's bytes.
        return form.sql.get(self._type(field), "").format(_column(field)) if form else None

    def _size(self, field: AnyField) -> str | None:
        column = _column(field)
        if self._type(field) == "jsonb":
            factor = f"CASE WHEN pg_column_compression({column}) IS NULL THEN 1 ELSE {_COMPRESSION} END"
            return f"pg_column_size({column})::bigint * {factor}"
        return f"octet_length({column})" if self._type(field) in MEASURABLE else None

    def _links(self, embed: Embed) -> str | None:
        if not isinstance(embed, Links) or not embed.through._meta.auto_created:
            return None
        owner, far = embed.near.target_field, stored_as(embed.far)
        if _table(owner) != self._table or not isinstance(far, models.IntegerField) or not is_djangos(far):
            return None
        if self._type(embed.far) not in types.INTEGERS:
            return None
        column = f"link.{_quoted(embed.far.column)}"
        return (
            f"ARRAY(SELECT DISTINCT {column} FROM {_table(embed.far)} AS link "
            f"WHERE link.{_quoted(embed.near.column)} = {_column(owner)} ORDER BY 1)"
        )


def _table(field: AnyField) -> str:
    return connection.ops.quote_name(field.model._meta.db_table)


def _column(field: AnyField) -> str:
    return f"t.{_quoted(field.column)}"


def _quoted(name: str | None) -> str:
    assert name
    return '"' + name.replace('"', '""') + '"'
