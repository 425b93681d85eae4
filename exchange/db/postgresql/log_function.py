"""Builds the source of a change log's trigger function.

It is a row trigger: transition tables do not say which old row became which new one, nor in what order one statement
inserted, updated and deleted.

It never fails the writer. If the table has changed since the trigger was installed, as in the middle of a migration, a
slower path finds the columns by their positions. If even that fails, every object is registered, so that the topic
still ends with the table's rows.

Blocks that catch errors contain only reads, since a write there would use up a transaction id each time.
"""

import re
from collections.abc import Sequence

import orjson
from django.db import connection
from psycopg.sql import Identifier

from exchange.db.capture import VERSION_MARK, Log, Watch
from exchange.db.postgresql import function
from exchange.db.postgresql.expressions import IS_JSON_NULL, NEEDS_PYTHON_SQL
from exchange.db.postgresql.function import UpdateTest, WatchedColumn, literal
from exchange.formats import types
from exchange.mapping.fields import AnyField, form_of, has_json, stored_as

CONTEXT = "exchange.context"

#: The limit for the old and new row together. PostgreSQL fails an insert of 1 GB, so a larger change only registers its
#: key.
MAX_BYTES = 500_000_000

# Types whose text in a stored row depends on no session setting.
_STYLE_FREE = {*types.INTEGERS, *types.TEXTS, "uuid", "boolean", "numeric", "jsonb", "date", "timestamp with time zone"}

# An id starts with the WAL position. The writer holds the row's lock, so a later change of the row gets a later
# position. The clock and the process id tell apart two changes at the same position.
_ID = """encode(pg_lsn_send(pg_current_wal_insert_lsn()) || int8send(
            ((date_part('epoch', clock_timestamp()) * 1e6)::bigint << 28) | ((pg_backend_pid() & 16777215) << 4)
        ), 'hex')::uuid"""

_INSERT = """INSERT INTO {table} (id, source_id, key, op, old_row, new_row, layout, context, created_at,
            transaction_id, xid, origin, old_version, new_version, may_be_late)
        VALUES ({id}, {source}, {key}, {op}, {old_row}, {new_row}, _layout,
            coalesce(current_setting('{context}', true), ''), clock_timestamp(), txid_current(), txid_current(),
            {origin}::regclass::bigint, {old_version}, {new_version}, {may_be_late})"""

_BODY = """{version}
/* {options} */
#variable_conflict use_column
DECLARE
    _old_key text;
    _new_key text;
    _old_row text;
    _new_row text;
    _old_version text;
    _new_version text;
    _is_replaced boolean;
    _layout integer := 0;
    _truncated refcursor;
    _root oid;
    _names text[];
    _excluded text[];
    _old jsonb;
    _new jsonb;
    _matches boolean;
BEGIN{muting}
    IF TG_LEVEL = 'ROW' THEN
        IF TG_OP <> 'INSERT' THEN
            _old_version := CASE WHEN age(OLD.xmin) <= 0 THEN concat(TG_RELID, OLD.ctid) END;
        END IF;
        IF TG_OP <> 'DELETE' THEN
            _new_version := concat(TG_RELID, NEW.ctid);
            _is_replaced := NEW.xmax <> 0;
        END IF;
    ELSIF TG_WHEN = 'AFTER' THEN
        {insert_truncate};
        RETURN NULL;
    ELSE
        _old_version := '';
        OPEN _truncated NO SCROLL FOR EXECUTE 'SELECT * FROM ONLY ' || TG_RELID::regclass;
        FETCH _truncated INTO OLD;
    END IF;

    WHILE TG_LEVEL = 'ROW' OR FOUND LOOP
        BEGIN{check_columns}
            _layout := {layout};
            IF TG_OP <> 'INSERT' THEN
                _old_key := {old_key};
            END IF;
            IF TG_OP IN ('INSERT', 'UPDATE') THEN
                _new_key := {new_key};
            END IF;{skip_unwatched}
            IF _old_key IS NOT NULL THEN{old_row}
            END IF;
            IF _new_key IS NOT NULL THEN{new_row}
            END IF;
        EXCEPTION WHEN OTHERS THEN
            BEGIN{general}
            EXCEPTION WHEN OTHERS THEN
                _layout := NULL;
            END;
        END;

        IF _layout IS NULL THEN
            {register_all};
            EXIT;
        ELSIF coalesce(octet_length(_old_row), 0) + coalesce(octet_length(_new_row), 0) > {max_bytes} THEN
            {register_keys};
        ELSIF _old_key = _new_key THEN
            {insert_update};
        ELSE
            IF _old_key IS NOT NULL THEN
                {insert_delete};
            END IF;
            IF _new_key IS NOT NULL THEN
                {insert_create};
            END IF;
        END IF;
        IF TG_LEVEL = 'ROW' THEN
            RETURN NULL;
        END IF;
        FETCH _truncated INTO OLD;
    END LOOP;
    IF TG_LEVEL <> 'ROW' THEN
        CLOSE _truncated;
    END IF;
    RETURN NULL;
END
"""

_CHECK_COLUMNS = """
            IF NOT {has_no_new_column} THEN
                RAISE undefined_column;
            END IF;"""

_SKIP_UNWATCHED = """
            IF _old_key = _new_key AND {are_equal} THEN
                RETURN NULL;
            END IF;"""

_ROW = """
                _{age}_row := array_to_string(ARRAY[{parts}], '', 'null');"""
_UNCOVERED = """
                IF NOT ({covered}) THEN
                    _layout := 0;
                END IF;"""

# The slow path. `_names` gets each column's current name: its old name if that still exists, since a restore moves
# positions, and otherwise the name at its position. So a column whose name a new column has taken looks new itself, and
# `_excluded` keeps it from being stored if it was excluded.
_GENERAL = """
                _layout := 0;
                _old := CASE WHEN TG_OP <> 'INSERT' THEN to_jsonb(OLD) END;
                _new := CASE WHEN TG_OP IN ('INSERT', 'UPDATE') THEN to_jsonb(NEW) END;
                _root := coalesce(
                    (SELECT tgrelid FROM pg_trigger WHERE tgname = '{trigger}' AND tgparentid = 0 LIMIT 1), TG_RELID
                );
                _names := ARRAY(
                    SELECT CASE WHEN coalesce(_old, _new) ? name THEN name ELSE (
                        SELECT moved FROM (SELECT {current_name} AS moved) AS found WHERE moved <> ALL({names})
                    ) END FROM unnest({names}, {positions}) AS known (name, place)
                );
                _excluded := ARRAY(SELECT {current_name} FROM unnest({excluded}::integer[]) AS place);
                IF num_nulls({needed}) > 0 THEN
                    RAISE undefined_column;
                END IF;{old}{new}{skip_unwatched}"""

_GENERAL_ROW = """
                _{age}_key := CASE WHEN _{age} IS NOT NULL THEN {key} END;{filter}
                SELECT coalesce(json_object_agg(member, value), '{{}}') INTO _{age}_row FROM (
                    SELECT CASE WHEN place IS NOT NULL THEN ({members})[place] ELSE {new_member} END AS member, value
                    FROM jsonb_each(_{age}), array_position(_names, key) AS place
                ) AS stored WHERE member IS NOT NULL;"""

# A row fetched for a truncate is an untyped record. It needs a cast before a statement can name its columns.
_TYPED = "CASE TG_LEVEL WHEN 'ROW' THEN '($1).' ELSE '($1::text::' || TG_RELID::regclass || ').' END"

_GENERAL_FILTER = """
                IF _{age}_key IS NOT NULL THEN
                    EXECUTE {select} || concat_ws(', ', {columns}) || ') AS _row' INTO _matches USING {age};
                    _{age}_key := CASE WHEN _matches THEN _{age}_key END;
                END IF;"""


def row_trigger(watch: Watch) -> str:
    """Triggers fire in name order.

    The underscore puts ours before the host's, so it seldom logs a change out of order.
    """
    return f"_{watch.name}_row"


def options(watch: Watch, columns: Sequence[WatchedColumn]) -> str:
    assert watch.log
    read = [column for column in columns if column.name in watch.needed]
    is_style_free = all(column.type in _STYLE_FREE for column in read) and not watch.log.condition
    return function.options([column for column in read if column.name in watch.columns], is_styled=not is_style_free)


def condition(log: Log) -> str:
    assert log.condition
    return connection.ops.compose_sql(*log.condition)  # type: ignore[attr-defined]


def compared_as_text(log: Log, columns: Sequence[WatchedColumn]) -> list[str]:
    """The filter's citext columns.

    Their operators are off the function's search path, so it would compare them case-sensitively.
    """
    caseless = (column.name for column in columns if column.type.rpartition(".")[2] in ("citext", "citext[]"))
    sql = condition(log)
    return [name for name in caseless if re.search(rf"{re.escape(Identifier(name).as_string())}(?!::text| IS )", sql)]


def body(watch: Watch, schema: str, table: UpdateTest, *, has_truncate: bool) -> str:
    """The function's body. `table` lists every column. Without `has_truncate`, a truncate is logged as row deletes."""
    log, known = watch.log, {column.name: column for column in table.columns}
    assert log
    values = [_value(field, known[str(field.column)]) for field, _name in log.members]

    def insert(key: str, op: str, *ages: str, may_be_late: str) -> str:
        target = Identifier(schema, watch.target).as_string()
        parts = {f"{age}_{part}": "NULL" for age in ("old", "new") for part in ("row", "version")}
        parts |= {name: f"_{name}" for name in parts if name[:3] in ages}
        given = {"key": key, "op": op, "may_be_late": may_be_late, "source": watch.source_id, "context": CONTEXT}
        return _INSERT.format(table=target, origin=literal(target), id=_ID, **given, **parts)

    deleted = "CASE TG_OP WHEN 'TRUNCATE' THEN 'x' ELSE 'd' END" if has_truncate else "'d'"
    watched = UpdateTest(table.table, [known[name] for name in log.watched or ()], table.last_position)
    are_equal = f"record_image_eq({watched.image('old')}, {watched.image('new')})"
    return _BODY.format(
        version=VERSION_MARK,
        options=options(watch, table.columns),
        muting=function.muting(watch),
        check_columns=_CHECK_COLUMNS.format(has_no_new_column=table.has_no_new_column()) if log.is_open else "",
        layout=log.layout if all(is_ready for _sql, is_ready, _covered in values) else 0,
        **{f"{age}_key": _key(watch, log, known, age) for age in ("old", "new")},
        **{f"{age}_row": _row(log, values, age) for age in ("old", "new")},
        skip_unwatched="" if log.watched is None else _SKIP_UNWATCHED.format(are_equal=are_equal),
        general=_general(watch, log, table.columns),
        register_all=function.register_all(watch, schema),
        max_bytes=MAX_BYTES,
        register_keys=function.register(
            watch, schema, "array_remove(ARRAY[_old_key, nullif(_new_key, _old_key)], NULL)"
        ),
        insert_truncate=insert("''", "'t'", may_be_late="false"),
        insert_update=insert("_new_key", "'u'", "old", "new", may_be_late="_is_replaced"),
        insert_delete=insert("_old_key", deleted, "old", may_be_late="TG_LEVEL = 'ROW'"),
        insert_create=insert("_new_key", "'c'", "new", may_be_late="_is_replaced"),
    )


def _key(watch: Watch, log: Log, known: dict[str, WatchedColumn], age: str) -> str:
    """SQL for the key of the old or new row. It gives NULL for a row that does not match the filter."""
    key = function.key_text([_column(age, name) for name in watch.columns], [known[name] for name in watch.columns])
    if not log.condition:
        return key
    columns = ", ".join(f"{_column(age, str(field.column))} AS {_quoted(field)}" for field in log.filtered)
    return f"CASE WHEN (SELECT {condition(log)} FROM (SELECT {columns}) AS _row) THEN {key} END"


def _value(field: AnyField, column: WatchedColumn) -> tuple[str, bool, str]:
    """SQL for the JSON of the column `{0}`, whether that is its wire form, and the condition under which it is."""
    form = form_of(stored_as(field))
    if has_json(field) and column.type in ("json", "jsonb"):
        is_null = IS_JSON_NULL if column.type == "jsonb" else "json_typeof({0}) = 'null'"
        sql = f"CASE WHEN {is_null} THEN {NEEDS_PYTHON_SQL}::text ELSE {{0}}::text END"
        return sql, column.type == "jsonb", f"({is_null}) IS NOT TRUE"
    if form is None or column.type not in form.sql:
        # The driver reads a type that the host has defined as text too.
        is_text = form is types.TEXT and not column.type.endswith("]")
        sql = "CASE WHEN num_nulls({0}) = 0 THEN to_json(concat({0}))::text END" if is_text else "to_json({0})::text"
        return sql, False, ""
    sql = f"to_json({form.sql[column.type]})::text"
    if not form.sql_covers:
        return sql, True, ""
    return f"CASE WHEN {form.sql_covers} THEN {sql} ELSE to_json({{0}})::text END", True, form.sql_covers


def _row(log: Log, values: list[tuple[str, bool, str]], age: str) -> str:
    parts, covered = ["'{'"], []
    for (field, name), (sql, _is_ready, covers) in zip(log.members, values, strict=True):
        column = _column(age, str(field.column))
        parts += [literal(f"{',' if parts[1:] else ''}{orjson.dumps(name).decode()}:"), sql.format(column)]
        covered += [f"({covers.format(column)})"] if covers else []
    storing = _ROW.format(age=age, parts=", ".join([*parts, "'}'"]))
    return storing + (_UNCOVERED.format(covered=" AND ".join(covered)) if covered else "")


def _general(watch: Watch, log: Log, columns: Sequence[WatchedColumn]) -> str:
    now = {column.name: f"_names[{number}]" for number, column in enumerate(columns, 1)}
    stored = {field.column: name for field, name in log.members}
    members = ", ".join(literal(stored[column.name]) if column.name in stored else "NULL" for column in columns)
    aliased = (f"{_TYPED} || quote_ident({now[str(f.column)]}) || {literal(f' AS {_quoted(f)}')}" for f in log.filtered)
    filtering = {"columns": ", ".join(aliased)}
    rows = {}
    for age in ("old", "new"):
        parts = [f"_{age} -> {now[name]}" for name in watch.columns]
        select = log.condition and literal(f"SELECT {condition(log)} FROM (SELECT ")
        rows[age] = _GENERAL_ROW.format(
            age=age,
            key=f"json_build_array({', '.join(parts)})::text" if parts[1:] else f"{parts[0]} #>> '{{}}'",
            filter=_GENERAL_FILTER.format(age=age, select=select, **filtering) if select else "",
            members=f"ARRAY[{members}]::text[]",
            new_member="CASE WHEN array_position(_excluded, key) IS NULL THEN '+' || key END"
            if log.is_open
            else "NULL",
        )
    same = (
        f"(_old -> {now[name]})::text IS NOT DISTINCT FROM (_new -> {now[name]})::text" for name in log.watched or ()
    )
    return _GENERAL.format(
        trigger=row_trigger(watch),
        current_name=function.CURRENT_NAME.format("place"),
        names=f"ARRAY[{', '.join(literal(column.name) for column in columns)}]",
        positions=f"ARRAY{[column.position for column in columns]}",
        excluded=f"ARRAY{[column.position for column in columns if column.name not in stored]}",
        needed=", ".join(now[name] for name in watch.columns),
        skip_unwatched="" if log.watched is None else _SKIP_UNWATCHED.format(are_equal=" AND ".join(["true", *same])),
        **rows,
    )


def _column(age: str, name: str) -> str:
    return f"{age}.{Identifier(name).as_string()}"


def _quoted(field: AnyField) -> str:
    return Identifier(str(field.column)).as_string()
