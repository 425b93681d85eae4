"""Installing, inspecting and removing capture triggers."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import DataError, OperationalError, ProgrammingError, connection, transaction
from django.db.backends.utils import CursorWrapper
from django.utils.translation import gettext as _
from psycopg import errors
from psycopg.sql import Identifier, Literal

from exchange.db.base import execute, fetch
from exchange.db.capture import TRIGGER_PREFIX, Fault, Triggers, Watch, is_newer
from exchange.db.postgresql import altering, function, log_function, trace_context
from exchange.models.outgoing import TRACE_SETTING

# Transition tables need one trigger per event.
_STATEMENT_TRIGGERS = {
    "insert": "AFTER INSERT ON {} REFERENCING NEW TABLE AS new_rows",
    "update": "AFTER UPDATE ON {} REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "delete": "AFTER DELETE ON {} REFERENCING OLD TABLE AS old_rows",
}
# Only row triggers are inherited by partitions, future ones included, and see a write that names the parent table.
_ROW = "AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW"
_TRUNCATE, _AFTER_TRUNCATE = "BEFORE TRUNCATE ON {}", "AFTER TRUNCATE ON {}"

_SCHEMA = "(SELECT relnamespace FROM pg_class WHERE oid = 'exchange_registration'::regclass)"

_FUNCTIONS = f"""
SELECT proname, left(prosrc, 100) FROM pg_proc WHERE starts_with(proname, %s) AND pronamespace = {_SCHEMA}
"""

_TABLE = f"""
SELECT t.oid::regclass::text,
       (SELECT nspname FROM pg_namespace WHERE oid = {_SCHEMA}),
       ARRAY(SELECT relid::text FROM pg_partition_tree(t.oid) JOIN pg_class ON oid = relid WHERE relkind <> 'f'),
       EXISTS (SELECT FROM pg_inherits WHERE inhrelid = t.oid),
       ARRAY(WITH RECURSIVE heir AS (
                 SELECT inhrelid FROM pg_inherits WHERE inhparent = t.oid
                 UNION SELECT i.inhrelid FROM pg_inherits AS i JOIN heir ON i.inhparent = heir.inhrelid)
             SELECT oid::regclass::text FROM heir JOIN pg_class ON oid = inhrelid
             WHERE relkind = 'r' AND relpersistence <> 't' AND NOT relispartition),
       ARRAY(SELECT json_build_array(attname, attnum, format_type(atttypid, NULL), attgenerated = 'v')::text
             FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
       t.relnatts, t.relnamespace::regnamespace::text || '.' || quote_ident(t.relname),
       (SELECT prosrc FROM pg_proc WHERE proname = %(name)s AND pronamespace = {_SCHEMA})
FROM pg_class AS t WHERE t.oid = to_regclass(%(table)s) AND t.relkind IN ('r', 'p')
"""

_TRIGGERS = f"""
SELECT t.tgrelid::regclass::text, t.tgname, t.tgenabled, t.tgparentid <> 0
FROM pg_trigger AS t JOIN pg_proc AS p ON p.oid = t.tgfoid
WHERE p.proname = %s AND p.pronamespace = {_SCHEMA}
"""


@dataclass(frozen=True)
class _Plan:
    """What a watch needs, compared with what is installed. Triggers are keyed by table and name."""

    function: str
    options: str
    body: str
    installed_body: str | None
    reads_virtual_column: bool
    missing: dict[tuple[str, str], str]
    not_always: dict[tuple[str, str], str]
    stray: list[tuple[str, str]]


class PostgreSQLTriggers(Triggers):
    survive_migrations = True

    def installed(self) -> set[str]:
        return {name for name, _start in fetch(_FUNCTIONS, [TRIGGER_PREFIX])}

    def newer(self) -> set[str]:
        return {name for name, start in fetch(_FUNCTIONS, [TRIGGER_PREFIX]) if is_newer(start)}

    def fault(self, watch: Watch) -> Fault | None:
        if fetch("SELECT to_regclass(%s) IS NULL", [watch.target])[0][0]:
            return Fault.NO_QUEUE
        plan = _plan(watch)
        if plan is None:
            return Fault.NO_TABLE
        # An earlier release's function fails the writer on a virtual column, so an outdated function is still replaced.
        if plan.reads_virtual_column and plan.installed_body in (None, plan.body):
            return Fault.VIRTUAL_COLUMN
        # A new partition lacks only its TRUNCATE trigger, and has missed no row.
        if any(not name.endswith("_truncate") for _table, name in plan.missing):
            return Fault.MISSING
        if any(state != "O" for state in plan.not_always.values()):
            return Fault.DISABLED
        current = plan.body == plan.installed_body and not (plan.missing or plan.not_always or plan.stray)
        return None if current else Fault.OUTDATED

    def can_read(self, watch: Watch) -> bool:
        plan = _plan(watch)
        return not (plan and plan.reads_virtual_column)

    def install(self, watch: Watch) -> None:
        plan = _plan(watch)
        if plan is None:
            return
        if plan.body != plan.installed_body:
            source = Literal(plan.body).as_string()
            execute(f"CREATE OR REPLACE FUNCTION {plan.function} {plan.options} AS {source}")
            execute(f"REVOKE ALL ON FUNCTION {plan.function} FROM PUBLIC")
        for table, name in plan.stray:
            _drop(table, name)
        for (table, name), event in plan.missing.items():
            # OR REPLACE, because under the caller's repeatable read the plan may have missed an existing trigger.
            definition = f"{name} {event.format(table)} EXECUTE FUNCTION {plan.function}"
            altering.execute_on(table, f"CREATE OR REPLACE TRIGGER {definition}")
        for table, name in (*plan.missing, *plan.not_always):
            _enable_always(table, name)

    def remove(self, name: str) -> None:
        for table, trigger, _state, inherited in fetch(_TRIGGERS, [name]):
            if not inherited:
                _drop(table, trigger)
        [(schema,)] = fetch(f"SELECT nspname FROM pg_namespace WHERE oid = {_SCHEMA}")
        execute(f"DROP FUNCTION IF EXISTS {Identifier(schema, name).as_string()}() CASCADE")

    def alter(self, change: Callable[[], None]) -> None:
        altering.alter(change)

    def read_committed(self) -> None:
        altering.read_committed()

    def oldest_writer(self) -> int:
        return int(fetch("SELECT pg_snapshot_xmin(pg_current_snapshot())::text")[0][0])

    @contextmanager
    def muted(self, bus_ids: Collection[int] | None) -> Iterator[None]:
        names = "*" if bus_ids is None else ",".join(map(str, bus_ids))
        with transaction.atomic(), altering.setting(function.MUTED, lambda old: f"{old},{names}"):
            yield

    @contextmanager
    def context(self, change: Callable[[str], str]) -> Iterator[None]:
        with transaction.atomic(), altering.setting(log_function.CONTEXT, change):
            yield

    def statement_context(self, change: Callable[[str], str]) -> AbstractContextManager[None]:
        return _for_statement(log_function.CONTEXT, change)

    def trace_context(
        self, text: str, cursor: CursorWrapper, parameters: Any, *, many: bool
    ) -> AbstractContextManager[None]:
        if not many and trace_context.can_join(cursor, parameters):
            return trace_context.joined(text, cursor)
        return _for_statement(TRACE_SETTING, lambda _old: text)

    def condition_fault(self, watch: Watch) -> str:
        if not (watch.log and watch.log.condition and (found := _described(watch))):
            return ""
        columns = [function.WatchedColumn(*json.loads(one)) for one in found[0][5]]
        for name in log_function.compared_as_text(watch.log, columns):
            text = _('it would compare the citext column "%(name)s" case-sensitively. Use "iexact".')
            return text % {"name": name}
        try:
            with transaction.atomic():
                execute("SET LOCAL search_path = pg_catalog, pg_temp")
                execute(f"SELECT {log_function.condition(watch.log)} FROM (SELECT (NULL::{found[0][7]}).*) AS _row")
                transaction.set_rollback(True)
        except (ProgrammingError, DataError) as error:
            return str(error).partition("\n")[0]
        return ""

    def writes_exact_keys(self, internal_type: str) -> bool:
        return True


@contextmanager
def _for_statement(name: str, change: Callable[[str], str]) -> Iterator[None]:
    if connection.get_autocommit() and not connection.connection.info.transaction_status:
        # Behind a pooler, only a transaction keeps the setting and the statement together.
        with transaction.atomic():
            execute("SELECT set_config(%s, %s, true)", [name, change("")])
            yield
    else:
        with altering.setting(name, change):
            yield


def _described(watch: Watch) -> list[Any]:
    return fetch(_TABLE, {"table": connection.ops.quote_name(watch.table), "name": watch.name})


def _plan(watch: Watch) -> _Plan | None:
    if not (found := _described(watch)):
        return None
    [(table, schema, partitions, has_parent, heirs, described, last_position, full_name, installed_body)] = found
    known = {column.name: column for column in (function.WatchedColumn(*json.loads(one)) for one in described)}
    if not known.keys() >= watch.needed:
        return None
    compared = [column for name, column in known.items() if name not in (watch.ignored or ())]
    comparison = function.UpdateTest(full_name, compared, last_position)

    by_row = bool(partitions or has_parent or watch.log)
    if watch.log:
        wanted = {(table, log_function.row_trigger(watch)): _ROW}
        # With child tables there is no truncate event, since TRUNCATE ONLY would leave their rows. A partition may be
        # truncated alone, and so logs a delete for each row.
        wanted |= {} if heirs else {(table, f"{watch.name}_after_truncate"): _AFTER_TRUNCATE}
        options = log_function.options(watch, compared)
        body = log_function.body(watch, schema, comparison, has_truncate=not (partitions or heirs))
    else:
        events = {"row": _ROW} if by_row else _STATEMENT_TRIGGERS
        wanted = {(table, f"{watch.name}_{suffix}"): event for suffix, event in events.items()}
        columns = [known[name] for name in watch.columns]
        can_compare = watch.ignored is not None and not any(column.is_virtual for column in compared)
        options = function.options(columns)
        body = function.body(watch, schema, columns, comparison if can_compare else None, by_row=by_row)
    # A statement trigger also sees the rows of inheriting tables, but a row trigger does not.
    heirs = heirs if by_row else []
    wanted |= {(heir, f"{watch.name}_heir"): _ROW for heir in heirs}
    wanted |= {(part, f"{watch.name}_truncate"): _TRUNCATE for part in partitions or [table, *heirs]}
    present = fetch(_TRIGGERS, [watch.name])
    states = {(on, name): state for on, name, state, _inherited in present}
    stray = [(on, name) for on, name, _state, inherited in present if not inherited and (on, name) not in wanted]
    return _Plan(
        function=f"{Identifier(schema, watch.name).as_string()}()",
        options=options,
        body=body,
        installed_body=installed_body,
        reads_virtual_column=any(known[name].is_virtual for name in watch.needed),
        missing={trigger: event for trigger, event in wanted.items() if trigger not in states},
        not_always={trigger: state for trigger, state in states.items() if state != "A" and trigger not in stray},
        stray=stray,
    )


def _drop(table: str, name: str) -> None:
    altering.execute_on(table, f"DROP TRIGGER IF EXISTS {Identifier(name).as_string()} ON {table}", exclusive=True)


def _enable_always(table: str, name: str) -> None:
    """Enable the trigger ALWAYS, so that session_replication_role=replica does not skip it."""
    try:
        with transaction.atomic():
            altering.execute_on(table, f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}")
    except OperationalError as error:
        # This transaction has deferred checks on the table, as in loaddata. The next repair finishes the job.
        if not isinstance(error.__cause__, errors.ObjectInUse):
            raise
