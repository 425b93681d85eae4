"""SQLite's catalogue."""

import json
import re
from collections.abc import Collection
from typing import Any

from exchange.catalog.base import Catalog, Column, Description, ForeignKeyConstraint, RelationKind, TableName, fetch

_SCHEMA = "main"

_KINDS = """
SELECT name, CASE WHEN name GLOB 'sqlite_*' THEN 'system' WHEN rootpage = 0 THEN 'view' ELSE 'table' END
FROM sqlite_master WHERE type IN ('table', 'view')
"""

_VERSIONS = f"""
SELECT '{_SCHEMA}', tbl_name, group_concat(sql) FROM (
    SELECT tbl_name, sql FROM sqlite_master
    WHERE type IN ('table', 'index') AND tbl_name IN (SELECT value FROM json_each(%s)) ORDER BY tbl_name, name
) GROUP BY tbl_name ORDER BY tbl_name
"""

_COLUMNS = 'SELECT name, cid, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(%s)'

UNIQUE = """
SELECT json_group_array(part.name) FROM pragma_index_list(%s) AS list, pragma_index_info(list.name) AS part
WHERE list."unique" AND NOT list.partial GROUP BY list.name HAVING count(part.name) = count(*)
"""

# A foreign key may spell its target in any case, and leaves out the column if that is the primary key.
_REFERENCES = """
SELECT reference."from", target.name, far.name FROM pragma_foreign_key_list(%s) AS reference
JOIN sqlite_master AS target ON target.type = 'table' AND target.name = reference."table" COLLATE NOCASE
JOIN pragma_table_xinfo(target.name) AS far
    ON iif(reference."to" IS NULL, far.pk > 0, far.name = reference."to" COLLATE NOCASE)
GROUP BY reference.id HAVING count(*) = 1 ORDER BY reference.id DESC
"""

# The first pattern that occurs in the declared type wins. SQLite's own affinity rules match substrings too.
_TYPES = {
    "bool": "boolean",
    "int": "bigint",
    "datetime|timestamp": "timestamp with time zone",
    "date": "date",
    "time": "time without time zone",
    "json": "jsonb",
    "blob": "bytea",
    "real|floa|doub": "double precision",
    "decimal|numeric": "numeric",
}


class SQLiteCatalog(Catalog):
    def kinds(self) -> dict[TableName, RelationKind]:
        return {TableName(_SCHEMA, table): RelationKind(kind) for table, kind in fetch(_KINDS)}

    def describe(self, names: Collection[TableName]) -> list[Description]:
        return [table for table in map(_description, sorted(names)) if table.columns]

    def versions(self, names: Collection[TableName]) -> tuple[str, tuple[Any, ...]]:
        return _VERSIONS, (json.dumps([name.table for name in names]),)


def _description(name: TableName) -> Description:
    rows = fetch(_COLUMNS, [name.table])
    primary_key = [column for in_key, column in sorted((row[5], row[0]) for row in rows) if in_key]
    columns = []
    for column, position, declared, not_null, default, in_key, hidden in rows:
        kind = next((kind for words, kind in _TYPES.items() if re.search(words, declared.lower())), "text")
        modifiers = tuple(map(int, re.findall(r"\d+", declared.partition("(")[2])))
        columns.append(
            Column(
                name=column,
                position=position,
                type=kind,
                modifiers=modifiers if kind == "numeric" else (),  # SQLite enforces no length.
                null=not (not_null or in_key),
                default=default or "NULL",
                is_generated=bool(hidden),
                is_serial=primary_key == [column] and declared.lower() == "integer",
            )
        )
    unique = [*filter(None, [primary_key]), *(json.loads(parts) for (parts,) in fetch(UNIQUE, [name.table]))]
    references = [
        ForeignKeyConstraint(near, "", TableName(_SCHEMA, to), far)
        for near, to, far in fetch(_REFERENCES, [name.table])
    ]
    return Description(name, name.table, True, columns, primary_key, unique, references)
