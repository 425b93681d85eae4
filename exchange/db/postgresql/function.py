"""Builds the source of a watch's trigger function.

The writer pays for each statement and function call in it. So the function tries three paths, from the cheapest to the
most general: one key; an array of short keys; and a statement built at run time for anything else.

Blocks that catch errors contain only reads, since a write there would use up a transaction id each time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from psycopg.sql import Identifier, Literal

from exchange.db.capture import VERSION_MARK, Watch
from exchange.models.outgoing import KEYS_PER_ROW

MUTED = "exchange.muted"

_SHORT_KEY = 200
_BYTES_PER_ROW = KEYS_PER_ROW * _SHORT_KEY
_KEYS_IN_MEMORY = 500_000

#: The settings on which the text of a key may depend, with the values that we need.
_STYLES = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "1",
}
# Types whose text depends on none of those settings. The text of a short type needs no JSON escaping either.
_SHORT_TYPES = {"smallint", "integer", "bigint", "uuid"}
_PLAIN_TYPES = _SHORT_TYPES | {"text", "character varying"}

# The function runs as its owner, so the writer needs no privileges. JIT is off because a plan made for a bulk write is
# reused for small writes, each of which would then compile code.
_OPTIONS = "RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off"

_ID = "rpad(lpad(to_hex((date_part('epoch', clock_timestamp()) * 1e6)::bigint), 14, '0') || {}, 32, '0')::uuid"
_NEW_ID = _ID.format("right(gen_random_uuid()::text, 12)")
# Random bytes would be an eighth of the cost of registering one key. A hash of the transaction's id and its count of
# inserted rows keeps ids apart just as well.
_CHEAP_ID = _ID.format(
    f"to_hex(hashint8extended(pg_stat_get_xact_tuples_inserted({{queue}}::regclass), txid_current()) & {2**56 - 1})"
)

# The body repeats the options in a comment, so that comparing bodies also finds outdated options.
_BODY = """{version}
/* {options} */
#variable_conflict use_column
DECLARE
    _key text;
    _old_key text;
    _keys text[];
    _old_keys text[];
    _names text[];
    _root oid;
    _rows text[];
    _styles text[];
BEGIN{muting}
{compare_row}
    BEGIN{read_one}
    EXCEPTION WHEN OTHERS THEN
        _key := NULL;
    END;
    IF _key = _old_key THEN
        {insert_one};
        RETURN NULL;
    END IF;

    BEGIN{read_many}
    EXCEPTION WHEN OTHERS THEN
        _keys := NULL;
    END;
    IF _keys IS NOT NULL AND greatest(cardinality(_keys), cardinality(_old_keys)) < {in_memory}
            AND array_position(_keys, NULL) IS NULL AND array_position(_old_keys, NULL) IS NULL THEN
        IF _keys <> _old_keys THEN
            _keys := ARRAY(SELECT unnest(_keys) UNION SELECT unnest(_old_keys));
        END IF;
        IF cardinality(_keys) > {most_keys} THEN
            {insert} SELECT {row}, {json_of_group}, count(*)
            FROM unnest(_keys) WITH ORDINALITY AS listed (key, place) GROUP BY (place - 1) / {most_keys};
        ELSIF cardinality(_keys) > 0 THEN
            {insert} VALUES ({row}, array_to_json(_keys), cardinality(_keys));
        END IF;
        RETURN NULL;
    END IF;
{general}
    RETURN NULL;
END
"""

_MUTING = """
    IF current_setting('{muted}', true) <> '' THEN
        IF string_to_array(current_setting('{muted}'), ',') && ARRAY['*', '{bus}'] THEN
            RETURN NULL;
        END IF;
    END IF;"""

_JOINED = """concat('["', string_agg(key, '","'), '"]')"""

_ONE_OF_STATEMENT = """
        IF TG_OP = 'UPDATE' THEN
            {update};
        ELSIF TG_OP = 'INSERT' THEN
            SELECT key, key INTO STRICT _key, _old_key FROM ({new}) AS new_key;
        ELSIF TG_OP = 'DELETE' THEN
            SELECT key, key INTO STRICT _key, _old_key FROM ({old}) AS old_key;
        END IF;"""

# After a bulk write, an assignment would be planned anew for each later write. SELECT INTO keeps its plan.
_MANY_OF_STATEMENT = """
        IF TG_OP = 'UPDATE' THEN
            {update};
        ELSIF TG_OP = 'INSERT' THEN
            SELECT ARRAY({new}) INTO _keys;
        ELSIF TG_OP = 'DELETE' THEN
            SELECT ARRAY({old}) INTO _keys;
        END IF;"""

_ONE_UPDATED = "SELECT * INTO STRICT _key, _old_key FROM ({new}) AS new_key, ({old}) AS old_key"
_MANY_UPDATED = "SELECT ARRAY({new}), ARRAY({old}) INTO _keys, _old_keys"

# Old and new rows are paired by position, and equal pairs are dropped, so a wrong pairing can only register too much. A
# FULL JOIN is never a nested loop, which a plan made for one row would otherwise keep using for a million.
_MANY_CHANGED = """SELECT ARRAY(
                SELECT key FROM (
                    SELECT DISTINCT unnest(ARRAY[old_row.key, new_row.key]) AS key
                    FROM ({old}) AS old_row FULL JOIN ({new}) AS new_row USING (place)
                    WHERE record_image_eq(old_row.image, new_row.image) IS NOT TRUE
                ) AS changed WHERE key IS NOT NULL LIMIT {most}
            ) INTO _keys WHERE {has_no_new_column};
            IF EXISTS (SELECT FROM unnest(_keys) AS key WHERE octet_length(key) > {short}) THEN
                _keys := NULL;
            END IF"""

_COMPARE_ROW = """
    IF TG_OP = 'UPDATE' THEN
        BEGIN
            IF record_image_eq({old}, {new}) AND {has_no_new_column} THEN
                RETURN NULL;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;
"""

_ONE_OF_ROW = """
        IF TG_OP <> 'TRUNCATE' AND {unchanged} THEN
            _key := CASE TG_OP WHEN 'DELETE' THEN {old} ELSE {new} END;
            _old_key := CASE TG_OP WHEN 'INSERT' THEN _key ELSE {old} END;
        END IF;"""

# A virtual column reads as null here, so a row without a key is left to the general path.
_MANY_OF_ROW = """
        IF TG_OP <> 'TRUNCATE' AND {unchanged} THEN
            _keys := nullif(array_remove(ARRAY[{old}, {new}], NULL), '{{}}');
        END IF;"""

# The general path: for TRUNCATE, long keys, very many rows, and a key column that was renamed or retyped. It finds
# columns with functions that see past the writer's snapshot. If the key cannot be read, every object is registered.
_GENERAL = """
    BEGIN
        FOUND := {columns_exist};
        _names := ARRAY[{names}];
    EXCEPTION WHEN undefined_column THEN
        _root := coalesce((SELECT tgrelid FROM pg_trigger WHERE tgname = '{watch}_row' AND tgparentid = 0 LIMIT 1),
                          pg_partition_root(TG_RELID), TG_RELID);
        _names := ARRAY[{current_names}];
    END;
    IF array_position(_names, NULL) IS NOT NULL OR EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = TG_RELID AND attname = ANY(_names) AND attgenerated = 'v'
    ) THEN
        {register_all};
        RETURN NULL;
    END IF;
    _rows := CASE
        WHEN TG_OP = 'TRUNCATE' THEN ARRAY[TG_RELID::regclass::text]
        WHEN TG_LEVEL = 'ROW' THEN ARRAY['(SELECT ($1).*)', '(SELECT ($2).*)']
        ELSE ARRAY['old_rows', 'new_rows'] END;
    _rows := CASE TG_OP WHEN 'UPDATE' THEN _rows WHEN 'INSERT' THEN _rows[2:] ELSE _rows[:1] END;
    _styles := ARRAY(SELECT current_setting(name) FROM unnest({styles}) AS name);
    PERFORM set_config(name, value, true) FROM unnest({styles}, {our_styles}) AS style (name, value);
    EXECUTE {insert_packed} || (
        SELECT string_agg(format({packed}, VARIADIC relation || _names), ' UNION ') FROM unnest(_rows) AS relation
    ) || ') AS packed' USING OLD, NEW;
    PERFORM set_config(name, value, true) FROM unnest({styles}, _styles) AS style (name, value);"""

CURRENT_NAME = """
            CASE WHEN has_column_privilege(_root, {0}::smallint, 'SELECT') IS NOT NULL
            THEN (pg_identify_object_as_address('pg_class'::regclass, _root, {0})).object_names[3] END"""

# Packs keys into queue rows. Each key counts as at least _SHORT_KEY bytes, so one running sum limits both the number of
# keys and the bytes in a row.
_PACKED = """
        SELECT array_to_json(array_agg(key))::text, count(*) FROM (
            SELECT key, sum(greatest(octet_length(key), {short})) OVER (ROWS UNBOUNDED PRECEDING) - 1 AS place
            FROM (SELECT {key} AS key FROM %1$s AS _row OFFSET 0) AS listed WHERE key IS NOT NULL
        ) AS placed GROUP BY place / {most_bytes}"""


@dataclass(frozen=True)
class WatchedColumn:
    name: str
    position: int
    type: str
    is_virtual: bool


@dataclass(frozen=True)
class UpdateTest:
    """The columns of which an update must change one to register. Once the table changes, every update registers."""

    table: str
    columns: Sequence[WatchedColumn]
    last_position: int

    def image(self, row: str) -> str:
        """SQL for a record of these columns.

        Records are compared byte by byte, which works for any type and setting.
        """
        return f"ROW({', '.join(f'{row}.{Identifier(column.name).as_string()}' for column in self.columns)})"

    def has_no_new_column(self) -> str:
        next_column = f"{literal(self.table)}::text, {self.last_position + 1}::smallint"
        return f"has_column_privilege({next_column}, 'SELECT') IS NULL"


def options(columns: Sequence[WatchedColumn], *, is_styled: bool = False) -> str:
    """The function's options for a key of these columns. `is_styled`: it also writes values that depend on settings."""
    styles = {} if _are_plain(columns) and not is_styled else _STYLES
    return " ".join([_OPTIONS, *(f"SET {name} = '{value}'" for name, value in styles.items())])


def body(
    watch: Watch, schema: str, columns: Sequence[WatchedColumn], comparison: UpdateTest | None, *, by_row: bool
) -> str:
    queue = Identifier(schema, "exchange_queue").as_string()
    insert = _insert(schema)
    row = f"{_NEW_ID}, {watch.source_id}, {literal(watch.via)}"
    read_one, read_many = _read_row(columns) if by_row else _read_statement(columns, comparison)
    return _BODY.format(
        version=VERSION_MARK,
        options=options(columns),
        muting=muting(watch),
        insert=insert,
        insert_one=_insert_one(watch, columns, queue),
        row=row,
        in_memory=_KEYS_IN_MEMORY,
        most_keys=KEYS_PER_ROW,
        json_of_group=_JOINED if _is_short(columns) else "array_to_json(array_agg(key))",
        compare_row=_compare_row(comparison) if by_row and comparison else "",
        read_one=read_one,
        read_many=read_many,
        general=_general(watch, schema, columns, insert, row),
    )


def muting(watch: Watch) -> str:
    return _MUTING.format(muted=MUTED, bus=watch.bus_id)


def register_all(watch: Watch, schema: str) -> str:
    return f"""{_insert(schema)} VALUES ({_NEW_ID}, {watch.source_id}, '*', '[""]', 1)"""


def register(watch: Watch, schema: str, keys: str) -> str:
    """An INSERT that registers `keys`, which is SQL for an array of texts. The array may be empty."""
    return (
        f"{_insert(schema)} SELECT {_NEW_ID}, {watch.source_id}, {literal(watch.via)}, array_to_json(listed), "
        f"cardinality(listed) FROM {keys} AS listed WHERE cardinality(listed) > 0"
    )


def key_text(names: Sequence[str], columns: Sequence[WatchedColumn]) -> str:
    return _key(names, plain=_are_plain(columns))


def _insert(schema: str) -> str:
    return f"INSERT INTO {Identifier(schema, 'exchange_queue').as_string()} (id, source_id, via, keys, size)"


def _insert_one(watch: Watch, columns: Sequence[WatchedColumn], queue: str) -> str:
    keys = """concat('["', _key, '"]')""" if _is_short(columns) else "json_build_array(_key)"
    row_id = _CHEAP_ID.format(queue=literal(queue))
    # `xid` is given here because the column's default would convert the transaction's id twice.
    return (
        f"INSERT INTO {queue} (id, source_id, via, keys, size, xid) VALUES "
        f"({row_id}, {watch.source_id}, {literal(watch.via)}, {keys}, 1, txid_current())"
    )


def _read_statement(columns: Sequence[WatchedColumn], comparison: UpdateTest | None) -> tuple[str, str]:
    names = [Identifier(column.name).as_string() for column in columns]
    key = short_key = _key(names, plain=_are_plain(columns))
    if not _is_short(columns):
        short_key = f"CASE WHEN octet_length({key}) <= {_SHORT_KEY} THEN {key} END"
    rows = {age: f"FROM {age}_rows AS _row WHERE {_unchanged(columns, names)}" for age in ("old", "new")}
    wanted = f"AND {names[0]} IS NOT NULL " if len(columns) == 1 else ""
    one = {age: f"SELECT {key} AS key {rows[age]}" for age in rows}
    many = {age: f"SELECT {short_key} {rows[age]} {wanted}LIMIT {_KEYS_IN_MEMORY}" for age in rows}
    one_updated, many_updated = _ONE_UPDATED.format_map(one), _MANY_UPDATED.format_map(many)
    if comparison:
        placed = f"SELECT row_number() OVER () AS place, {key} AS key, {comparison.image('_row')} AS image"
        one_updated = "NULL"
        many_updated = _MANY_CHANGED.format(
            **{age: f"{placed} {rows[age]}" for age in rows},
            most=_KEYS_IN_MEMORY,
            short=_SHORT_KEY,
            has_no_new_column=comparison.has_no_new_column(),
        )
    return _ONE_OF_STATEMENT.format(**one, update=one_updated), _MANY_OF_STATEMENT.format(**many, update=many_updated)


def _compare_row(comparison: UpdateTest) -> str:
    old, new = map(comparison.image, ("old", "new"))
    return _COMPARE_ROW.format(old=old, new=new, has_no_new_column=comparison.has_no_new_column())


def _read_row(columns: Sequence[WatchedColumn]) -> tuple[str, str]:
    names = {age: [f"{age}.{Identifier(column.name).as_string()}" for column in columns] for age in ("old", "new")}
    parts = {age: _key(names[age], plain=_are_plain(columns)) for age in names}
    parts["unchanged"] = "false" if any(column.is_virtual for column in columns) else _unchanged(columns, names["new"])
    return _ONE_OF_ROW.format_map(parts), _MANY_OF_ROW.format_map(parts)


def _general(watch: Watch, schema: str, columns: Sequence[WatchedColumn], insert: str, row: str) -> str:
    names = [literal(column.name) for column in columns]
    key = _key([f"%{number + 2}$I" for number in range(len(columns))], plain=False)
    return _GENERAL.format(
        watch=watch.name,
        register_all=register_all(watch, schema),
        names=", ".join(names),
        columns_exist=" AND ".join(f"has_column_privilege(TG_RELID, {name}, 'SELECT') IS NOT NULL" for name in names),
        current_names=",".join(CURRENT_NAME.format(column.position) for column in columns),
        styles=f"ARRAY{list(_STYLES)}",
        our_styles=f"ARRAY{list(_STYLES.values())}",
        insert_packed=literal(f"{insert} SELECT {row}, * FROM ("),
        packed=literal(_PACKED.format(key=key, short=_SHORT_KEY, most_bytes=_BYTES_PER_ROW)),
    )


def _key(names: Sequence[str], *, plain: bool) -> str:
    if len(names) > 1:
        return f'json_build_array({", ".join(names)})::text COLLATE "C"'
    # concat() takes any type, and unlike a cast it does not add a netmask to an address.
    text = f"{names[0]}::text" if plain else f"CASE WHEN {names[0]} IS NOT NULL THEN concat({names[0]}) END"
    return f'{text} COLLATE "C"'


def _unchanged(columns: Sequence[WatchedColumn], names: Sequence[str]) -> str:
    """An always-true condition that costs nothing to run, but fails to compile once a plain column changes its type."""
    if not _are_plain(columns):
        return "true"
    checks = (f"ARRAY[{name}] = NULL::{column.type}[]" for column, name in zip(columns, names, strict=True))
    return f"(true OR {' OR '.join(checks)})"


def _is_short(columns: Sequence[WatchedColumn]) -> bool:
    return len(columns) == 1 and columns[0].type in _SHORT_TYPES


def _are_plain(columns: Sequence[WatchedColumn]) -> bool:
    return all(column.type in _PLAIN_TYPES for column in columns)


def literal(text: str) -> str:
    return Literal(text).as_string()
