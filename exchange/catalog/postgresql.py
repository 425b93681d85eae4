"""PostgreSQL's catalogue."""

import json
import re
from collections.abc import Collection
from typing import Any

from psycopg.sql import Identifier

from exchange.catalog.base import Catalog, Column, Description, ForeignKeyConstraint, RelationKind, TableName, fetch

_KINDS = """
SELECT nspname, relname, CASE
    WHEN starts_with(nspname, 'pg_') OR nspname = 'information_schema' THEN 'system'
    WHEN relispartition THEN 'partition'
    WHEN relkind NOT IN ('r', 'p') THEN 'view'
    WHEN NOT has_schema_privilege(relnamespace, 'USAGE') THEN 'denied'
    ELSE 'table' END
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
"""

_TABLES = """
FROM json_array_elements(%s::json) AS wanted
JOIN pg_namespace AS n ON n.nspname = (wanted ->> 0)::name
JOIN pg_class AS t ON t.relnamespace = n.oid AND t.relname = (wanted ->> 1)::name
"""

_COLUMNS = "FROM pg_attribute AS a WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped"

_UNIQUE = "FROM pg_index WHERE indrelid = t.oid AND indisunique AND indisvalid AND indexprs IS NULL AND indpred IS NULL"

# Foreign keys of the table's partitions count too. We recurse by hand, as pg_partition_tree() would lock each one.
_FOREIGN_KEYS = """
FROM (WITH RECURSIVE part (id) AS (
          SELECT t.oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = id WHERE t.relkind = 'p')
      SELECT id FROM part) AS part
JOIN pg_constraint AS c ON conrelid = id AND contype = 'f' AND conparentid = 0 AND cardinality(conkey) = 1
JOIN pg_attribute AS near ON near.attrelid = conrelid AND near.attnum = conkey[1]
JOIN pg_attribute AS far ON far.attrelid = confrelid AND far.attnum = confkey[1]
JOIN pg_class AS target ON target.oid = confrelid
JOIN pg_namespace AS home ON home.oid = target.relnamespace
"""

_REFERENCES = f"""
SELECT coalesce(json_agg(json_build_array(
    near.attname, CASE WHEN conrelid = t.oid THEN conname ELSE '' END, home.nspname, target.relname, far.attname
) ORDER BY conrelid <> t.oid, conname, conrelid), '[]') {_FOREIGN_KEYS}
"""

_VERSIONS = f"""
SELECT n.nspname::text, t.relname::text, encode(sha256(textsend(concat(
    ARRAY(SELECT (attnum, attname, atttypid, atttypmod, attnotnull, atthasdef, attidentity, attgenerated)
          {_COLUMNS} ORDER BY attnum),
    ARRAY(SELECT (indexrelid, indisprimary) {_UNIQUE} ORDER BY indexrelid),
    ({_REFERENCES})
))), 'hex') {_TABLES} ORDER BY 1, 2
"""

# Follows domains and arrays, nested in any order, down to the type of a single value.
_BASE_TYPE = """
WITH RECURSIVE step (id, modifier, is_array, depth) AS (
    SELECT a.atttypid, a.atttypmod, false, 0
    UNION ALL
    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
           is_array OR typtype <> 'd', depth + 1
    FROM step JOIN pg_type ON oid = id WHERE typtype = 'd' OR typcategory = 'A' AND typlen = -1)
SELECT json_build_array(format_type(id, modifier), is_array, typnamespace = 'pg_catalog'::regnamespace)
FROM step JOIN pg_type ON oid = id ORDER BY depth DESC LIMIT 1
"""

_HAS_SEQUENCE = """
EXISTS (SELECT FROM pg_attrdef AS d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND seqrelid = refobjid
        WHERE adrelid = t.oid AND adnum = a.attnum)
"""

_DESCRIPTIONS = f"""
SELECT n.nspname, t.relname, pg_table_is_visible(t.oid),
    (SELECT coalesce(json_agg(json_build_array(
        attname, attnum, ({_BASE_TYPE}), NOT attnotnull, attgenerated <> '',
        attidentity <> '' OR {_HAS_SEQUENCE}, attidentity = 'a'
     ) ORDER BY attnum), '[]') {_COLUMNS})::text,
    (SELECT coalesce(json_agg(json_build_array(indisprimary, ARRAY(
        SELECT attname FROM unnest(indkey[:indnkeyatts - 1]) WITH ORDINALITY AS part (number, place)
        JOIN pg_attribute ON attrelid = t.oid AND attnum = number ORDER BY place
     )) ORDER BY indexrelid), '[]') {_UNIQUE})::text,
    ({_REFERENCES})::text
{_TABLES} ORDER BY 1, 2
"""


class PostgreSQLCatalog(Catalog):
    def kinds(self) -> dict[TableName, RelationKind]:
        return {TableName(schema, table): RelationKind(kind) for schema, table, kind in fetch(_KINDS)}

    def describe(self, names: Collection[TableName]) -> list[Description]:
        return [
            _description(TableName(schema, table), is_visible, *map(json.loads, parts))
            for schema, table, is_visible, *parts in fetch(_DESCRIPTIONS, [json.dumps(list(names))])
        ]

    def versions(self, names: Collection[TableName]) -> tuple[str, tuple[Any, ...]]:
        return _VERSIONS, (json.dumps(list(names)),)


def _description(name: TableName, is_visible: bool, columns: Any, indexes: Any, references: Any) -> Description:
    return Description(
        name=name,
        db_table=Identifier(*name).as_string(),
        is_visible=is_visible,
        columns=[_column(*column) for column in columns],
        primary_key=next((parts for is_primary, parts in indexes if is_primary), []),
        unique=[parts for _is_primary, parts in indexes],
        references=[
            ForeignKeyConstraint(near, called, TableName(*target), far) for near, called, *target, far in references
        ],
    )


def _column(name: str, position: int, base: Any, null: bool, generated: bool, serial: bool, fixed: bool) -> Column:
    declared, is_array, is_built_in = base
    modifiers = re.search(r"\(([-\d,]+)\)", declared)
    kind = declared.replace(modifiers[0], "") if modifiers else declared
    return Column(
        name=name,
        position=position,
        type="interval" if is_built_in and kind.startswith("interval ") else kind,
        modifiers=tuple(map(int, modifiers[1].split(","))) if modifiers else (),
        null=null,
        default="DEFAULT",
        is_array=is_array,
        is_built_in=is_built_in,
        is_generated=generated,
        is_serial=serial,
        is_fixed=fixed,
    )
