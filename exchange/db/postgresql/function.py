"""The text of a watch's trigger function."""

from collections.abc import Sequence

from psycopg.sql import Identifier, Literal

from exchange.db.capture import Watch

MUTED = "exchange.muted"

# It runs as its owner and with fixed settings, so it asks nothing of the writer and a key has one text.
# After a bulk write, PostgreSQL would plan the statement anew for each later write, hence the generic plan. If that
# is made for a bulk write, it must not have each small one compile code (jit) or clear a large hash table.
OPTIONS = """
RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET bytea_output = 'hex' SET extra_float_digits = 1
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_hashagg = off
"""

# Static statements serve the usual write. A renamed key column, a partition's row and TRUNCATE take the
# same statement through EXECUTE. The block that looks for the columns writes nothing, so it takes no
# transaction id; unlike a catalogue query, it sees past the writer's snapshot. The options are repeated,
# so that comparing bodies finds a function whose options are outdated.
_BODY = """
/*{options}*/
<<capture>>
DECLARE
    stamp text;
    names text[];
    root oid;
    changed text[];
BEGIN
    IF string_to_array(current_setting('{muted}', true), ',') && ARRAY['*', '{bus}'] THEN
        RETURN NULL;
    END IF;
    stamp := lpad(to_hex((date_part('epoch', clock_timestamp()) * 1e6)::bigint), 14, '0')
        || right(gen_random_uuid()::text, 10);
    BEGIN
        FOUND := {columns_exist};
    EXCEPTION WHEN undefined_column THEN
        root := coalesce(pg_partition_root(TG_RELID), TG_RELID);
        names := ARRAY[{current_names}];
    END;

    IF names IS NULL AND TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE' THEN
        IF TG_OP = 'UPDATE' THEN
            {on_update};
        ELSIF TG_OP = 'INSERT' THEN
            {on_insert};
        ELSE
            {on_delete};
        END IF;
    ELSIF array_position(names, NULL) IS NOT NULL THEN
        INSERT INTO {registrations} (id, source_id, via, key) VALUES ((stamp || '00000000')::uuid, {source}, '*', '');
    ELSE
        changed := CASE
            WHEN TG_OP = 'TRUNCATE' THEN array_fill(TG_RELID::regclass::text, ARRAY[2])
            WHEN TG_LEVEL = 'ROW' THEN ARRAY['(SELECT ($1).*)', '(SELECT ($2).*)']
            ELSE ARRAY['old_rows', 'new_rows'] END;
        changed := CASE TG_OP
            WHEN 'UPDATE' THEN changed
            WHEN 'INSERT' THEN ARRAY[changed[2], changed[2]]
            ELSE ARRAY[changed[1], changed[1]] END;
        EXECUTE format({dynamic}, VARIADIC changed || coalesce(names, ARRAY[{names}])) USING OLD, NEW, stamp;
    END IF;
    RETURN NULL;
END
"""

_CURRENT_NAME = """
            CASE WHEN has_column_privilege(root, {0}::smallint, 'SELECT') IS NOT NULL
            THEN (pg_identify_object_as_address('pg_class'::regclass, root, {0})).object_names[3] END"""


def body(watch: Watch, schema: str, positions: Sequence[int]) -> str:
    registrations = Identifier(schema, "exchange_registration").as_string()
    names = [_literal(column) for column in watch.columns]
    columns = [f"r.{Identifier(column).as_string()}" for column in watch.columns]
    placeholders = [f"r.%{number + 3}$I" for number in range(len(columns))]

    def register(table: str, stamp: str, columns: list[str], *relations: str) -> str:
        keys = " UNION ".join(_keys(columns, relation) for relation in relations)
        return (
            f"INSERT INTO {table} (id, source_id, via, key) "
            f"SELECT ({stamp} || lpad(to_hex(row_number() OVER ()), 8, '0'))::uuid, "
            f"{watch.source_id}, {_literal(watch.via)}, k.key FROM ({keys}) AS k (key)"
        )

    return _BODY.format(
        options=OPTIONS,
        muted=MUTED,
        bus=watch.bus_id,
        source=watch.source_id,
        registrations=registrations,
        names=", ".join(names),
        columns_exist=" AND ".join(f"has_column_privilege(TG_RELID, {name}, 'SELECT') IS NOT NULL" for name in names),
        current_names=",".join(_CURRENT_NAME.format(position) for position in positions),
        on_update=register(registrations, "capture.stamp", columns, "old_rows", "new_rows"),
        on_insert=register(registrations, "capture.stamp", columns, "new_rows"),
        on_delete=register(registrations, "capture.stamp", columns, "old_rows"),
        dynamic=_literal(register(registrations.replace("%", "%%"), "$3", placeholders, "%1$s", "%2$s")),
    )


def _keys(columns: list[str], relation: str) -> str:
    if len(columns) > 1:
        return f"SELECT json_build_array({', '.join(columns)})::text FROM {relation} AS r"
    # concat() takes any type, and unlike a cast it does not add a netmask to an address.
    return f'SELECT concat({columns[0]}) COLLATE "C" FROM {relation} AS r WHERE {columns[0]} IS NOT NULL'


def _literal(text: str) -> str:
    return Literal(text).as_string()
