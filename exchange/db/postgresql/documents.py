"""Has PostgreSQL render the built-in handler's JSON, where it can produce exactly what Python would."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import orjson
from django.db import ProgrammingError
from more_itertools import chunked

from exchange.db.postgresql.expressions import (
    IS_JSON_NULL,
    NEEDS_PYTHON,
    ColumnTypes,
    Expression,
    Unable,
    column_of,
    listed,
    table_of,
)
from exchange.db.postgresql.objects import Outdated
from exchange.db.postgresql.prepared import Expiring
from exchange.db.postgresql.statements import FIRST_OVER, ROOT, array, attempt, call
from exchange.formats import types
from exchange.formats.json_nulls import Path
from exchange.mapping.document import Document
from exchange.mapping.rows import has_own_loading

# For each type of key column, the texts that PostgreSQL would spell the same way when it writes the key back.
_CANONICAL = {
    **dict.fromkeys(types.INTEGERS, re.compile("0|-?[1-9][0-9]*")),
    **dict.fromkeys(types.TEXTS, re.compile(".*", re.DOTALL)),
    "uuid": re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
}
_SMALL_NUMBER = re.compile("[0-9]{1,18}")
_LONGEST_VARCHAR = 10 * 2**20
# PostgreSQL selects 1,664 columns at most.
_MOST_FIELDS = 1600
# Documents in one result row. More would outgrow the memory that the server's allocator keeps between statements.
_PER_ROW = 200
# Marks a parameter while the SQL is built. Unlike "%s", it cannot occur in a name or a filter's value.
_PARAMETER = "\0"
# Forces index scans. The planner would scan a small embedded table once for each document, which doubles the time. It
# also cannot tell how short a range of keys is.
_BY_INDEX = (
    "SET LOCAL enable_seqscan = off;SET LOCAL enable_bitmapscan = off;{};"
    "SET LOCAL enable_seqscan = DEFAULT;SET LOCAL enable_bitmapscan = DEFAULT"
)

#: The documents, and the paths of their JSON nulls, by key.
Rendered: TypeAlias = tuple[dict[str, bytes], dict[str, list[Path]]]


class Renderer:
    """The statements that render one document, built for the current column types. Threads may share it."""

    def __init__(self, document: Document) -> None:
        row, key = document.row, document.key.fields[0]
        self._table, self._columns = table_of(document.model), ColumnTypes(document)
        self._key, self._key_type = column_of(key), self._columns.type(key)
        try:
            self._expression = expression = Expression(document, self._columns)
        except Unable:
            #: False where only Python can write the document.
            self.is_able = False
            return
        self.is_able = self._key_type in _CANONICAL and len(expression.fields) <= _MOST_FIELDS
        if not self.is_able:
            return
        self.is_canonical = _CANONICAL[self._key_type].fullmatch
        self._listed = listed(expression.members)
        self._has_embeds, self._has_masks = bool(document.embeds), any(one.masks for _, one in document.rows())
        self._largest = ", ".join(["0", *filter(None, map(self._columns.size, row.fields))])
        # The size estimate ignores JSON escaping, which costs more than reading. A text's length needs no unpacking.
        lengths = (f"coalesce(octet_length(({sql})::text), 0) + {len(name)}" for name, sql in expression.members)
        self._total = " + ".join(["0::bigint", *lengths])
        # The types come back with every result, and show whether a column has changed. The subqueries are never run.
        samples = (f"(SELECT {column_of(field)} FROM {table_of(field.model)} AS {ROOT})" for field in expression.fields)
        self._types = ", ".join(f"pg_typeof(CASE WHEN false THEN {sample} END)" for sample in samples)
        self._expected = ",".join(str(self._columns.oid(field)) for field in expression.fields).encode()
        self._json_fields = [row.names[field.attname] for field in row.json_fields]
        self._json_nulls = "NULL"
        if tests := [IS_JSON_NULL.format(column_of(field)) for field in row.json_fields]:
            self._json_nulls = (
                f"json_object_agg({self._key}::text, ARRAY[{', '.join(tests)}]) "
                f"FILTER (WHERE {' OR '.join(tests)})::text"
            )
        # For a few keys, planning takes longer than reading. These statements take parameters, and can be prepared.
        self._for_few = {
            is_limited: _with_parameters(
                self._statement(
                    f"({_PARAMETER}::{self._key_type}[])", each=f"{_PARAMETER}::int" if is_limited else None
                )
            )
            for is_limited in (False, True)
        }

    @property
    def tables(self) -> list[str]:
        """The quoted names of the document's own and embedded tables."""
        return self._columns.tables

    @staticmethod
    def may_suit(document: Document) -> bool:
        return document.key.is_plain and not document.is_set and not has_own_loading(document.model)

    def documents(self, keys: Sequence[str], each: int | None = None) -> Rendered:
        """Render the rows with these keys.

        A document is empty if it has `each` bytes or more, or if only Python can render it. Raises Outdated, and
        DataError if a key does not fit the column or a value cannot be written.
        """
        each = each and min(each, _LONGEST_VARCHAR)
        # A result row costs the client far more than a line of text does, so each row carries many documents.
        if span := self._span(keys):
            groups = ", ".join(f"({first}, {min(first + _PER_ROW - 1, span[-1])})" for first in span[::_PER_ROW])
            result = self._run(self._statement(groups, each, is_span=True), by_index=True)
        elif len(keys) > _PER_ROW:
            groups = ", ".join(f"({self._array(some)})" for some in chunked(keys, _PER_ROW))
            result = self._run(self._statement(groups, each))
        else:
            result = self._run(self._for_few[bool(each)], [array(keys), each, each] if each else [array(keys)])
        return self.parse(([result.get_value(row, n) for n in range(4)] for row in range(result.ntuples)), each)

    def of_keys(self, keys: str, each: int) -> str:
        """Like `documents`, as a subquery. `keys` is the SQL for an array of texts. Pass its row to `parse`."""
        return self._statement(f"({keys}::{self._key_type}[])", each).replace("%", "%%")

    def parse(self, rows: Iterable[Sequence[Any]], each: int | None) -> Rendered:
        """The rows' columns are bytes, and a null may be None or empty. Raises Outdated."""
        texts: list[str] = []
        values: list[bytes] = []
        nulls: dict[str, list[Path]] = {}
        for keys, lines, flagged, column_types in rows:
            if column_types != self._expected:
                raise Outdated
            if keys:
                texts += orjson.loads(keys)
                values += lines.split(b"\n")
            if flagged:
                for text, flags in orjson.loads(flagged).items():
                    nulls[text] = [(name,) for name in compress(self._json_fields, flags)]
        if each is not None and max(map(len, values), default=0) >= each:
            values = [value if len(value) < each else b"" for value in values]
        if self._has_embeds:
            values = [b"" if NEEDS_PYTHON in value else value for value in values]
        if self._has_masks:
            values = list(map(self._expression.masked, values))
        found = dict(zip(texts, values, strict=True))
        if len(found) < len(texts):
            found |= {text: b"" for text, count in Counter(texts).items() if count > 1}
        return found, nulls

    def fitting(self, keys: Sequence[str], limit: int) -> int:
        """How many of the first keys have documents of about `limit` bytes together. Raises as `documents` does."""
        rows = (
            f"SELECT exchange_place, {ROOT}.* FROM {self._table} AS {ROOT} JOIN unnest((SELECT {self._array(keys)})) "
            f"WITH ORDINALITY AS wanted (exchange_key, exchange_place) ON {self._key} = exchange_key "
            f"WHERE {self._expression.matches}"
        )
        first = self._run(f"SELECT {FIRST_OVER.format(rows=rows, size=self._total, limit=limit)}").get_value(0, 0)
        return int(first) - 1 if first else len(keys)

    def _statement(self, groups: str, each: int | str | None, *, is_span: bool = False) -> str:
        """`groups` are rows of VALUES. Each has an array of keys or, with `is_span`, a lowest and a highest key."""
        condition, written = self._expression.is_covered, "row_to_json(document.*)::text"
        if each:
            # A large value is not even unpacked. A document that proves large only once it is rendered is truncated.
            # This is the function behind a cast to varchar(n), which would not take a parameter. It counts a header.
            condition = f"{condition} AND greatest({self._largest}) < {each}"
            written = f"pg_catalog.varchar({written}::varchar, {each} + 4, true)"
        names, is_wanted = (
            ("low, high", "BETWEEN wanted.low AND wanted.high") if is_span else ("keys", "= ANY(wanted.keys)")
        )
        return (
            f"SELECT lines.*, array_to_string(ARRAY[{self._types}]::oid[], ',') "
            f"FROM (SELECT * FROM (VALUES {groups}) AS v OFFSET 0) AS wanted ({names}), "
            f"LATERAL (SELECT json_agg({self._key}::text)::text, "
            f"string_agg(CASE WHEN {condition} THEN {written} ELSE '' END, chr(10)), {self._json_nulls} "
            f"FROM {self._table} AS {ROOT}, LATERAL (SELECT {self._listed}) AS document "
            f"WHERE {self._key} {is_wanted} AND {self._expression.matches}) AS lines"
        )

    def _span(self, keys: Sequence[str]) -> range | None:
        """The keys as a range, if they are many consecutive numbers. One range scan then replaces a probe for each."""
        if len(keys) < _PER_ROW or self._key_type not in types.INTEGERS or not _SMALL_NUMBER.fullmatch(keys[0]):
            return None
        span = range(int(keys[0]), int(keys[0]) + len(keys))
        return span if keys[-1] == str(span[-1]) and keys == list(map(str, span)) else None

    def _array(self, keys: Sequence[str]) -> str:
        escaped = array(keys).replace("\\", "\\\\").replace("'", "''")
        return f"E'{escaped}'::{self._key_type}[]"

    def _run(self, statement: str, parameters: list[Any] | None = None, *, by_index: bool = False) -> Any:
        by_index |= self._has_embeds
        try:
            statement = call(statement)
            with attempt(_BY_INDEX.format(statement) if by_index else statement, parameters) as cursor:
                for _ in range(2 if by_index else 0):
                    cursor.nextset()
                return cursor.pgresult
        except ProgrammingError:
            if self._columns.have_changed():
                raise Outdated from None
            raise


def _with_parameters(statement: str) -> Expiring:
    return Expiring(statement.replace("%", "%%").replace(_PARAMETER, "%s"))
