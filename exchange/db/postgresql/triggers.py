"""Installing, inspecting and removing capture triggers."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import OperationalError, connection, transaction
from psycopg import errors
from psycopg.sql import Identifier, Literal

from exchange.db.base import execute, fetch
from exchange.db.capture import TRIGGER_PREFIX, Fault, Triggers, Watch
from exchange.db.postgresql import function
from exchange.db.postgresql.locks import Space, lock_key
from exchange.errors import TableBusy

# Writers queue behind a waiting CREATE TRIGGER. It gives way well before a deadlock check would pick a victim.
_LOCK_TIMEOUT = "250ms"
_ATTEMPTS = 12
_PAUSE = 0.25

# Transition tables need one trigger per event.
_STATEMENT_TRIGGERS = {
    "insert": "AFTER INSERT ON {} REFERENCING NEW TABLE AS new_rows",
    "update": "AFTER UPDATE ON {} REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "delete": "AFTER DELETE ON {} REFERENCING OLD TABLE AS old_rows",
}
# Only row triggers pass to partitions, future ones included.
_ROW_TRIGGERS = {"row": "AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW"}
_TRUNCATE = "BEFORE TRUNCATE ON {}"

_SCHEMA = "(SELECT relnamespace FROM pg_class WHERE oid = 'exchange_registration'::regclass)"

_TABLE = f"""
SELECT t.oid::regclass::text,
       (SELECT nspname FROM pg_namespace WHERE oid = {_SCHEMA}),
       ARRAY(SELECT a.attnum
             FROM unnest(%(columns)s::text[]) WITH ORDINALITY AS wanted (name, place)
             JOIN pg_attribute AS a ON a.attrelid = t.oid AND a.attname = wanted.name ORDER BY place),
       ARRAY(SELECT relid::text FROM pg_partition_tree(t.oid) JOIN pg_class ON oid = relid WHERE relkind <> 'f'),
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
    """What a watch needs, beside what is there. Triggers are keyed by table and name."""

    function: str
    body: str
    body_is_current: bool
    missing: dict[tuple[str, str], str]
    not_always: dict[tuple[str, str], str]
    stray: list[tuple[str, str]]


class PostgreSQLTriggers(Triggers):
    survive_migrations = True

    def installed(self) -> set[str]:
        sql = f"SELECT proname FROM pg_proc WHERE starts_with(proname, %s) AND pronamespace = {_SCHEMA}"
        return {name for (name,) in fetch(sql, [TRIGGER_PREFIX])}

    def fault(self, watch: Watch) -> Fault | None:
        plan = _plan(watch)
        if plan is None:
            return Fault.NO_TABLE
        # A new partition lacks only its TRUNCATE trigger, and has missed no row.
        if any(not name.endswith("_truncate") for _table, name in plan.missing):
            return Fault.MISSING
        if any(state != "O" for state in plan.not_always.values()):
            return Fault.DISABLED
        current = plan.body_is_current and not (plan.missing or plan.not_always or plan.stray)
        return None if current else Fault.OUTDATED

    def install(self, watch: Watch) -> None:
        plan = _plan(watch)
        if plan is None:
            return
        if not plan.body_is_current:
            source = Literal(plan.body).as_string()
            execute(f"CREATE OR REPLACE FUNCTION {plan.function} {function.OPTIONS} AS {source}")
            execute(f"REVOKE ALL ON FUNCTION {plan.function} FROM PUBLIC")
        for table, name in plan.stray:
            execute(f"DROP TRIGGER {Identifier(name).as_string()} ON {table}")
        for (table, name), event in plan.missing.items():
            execute(f"CREATE TRIGGER {name} {event.format(table)} EXECUTE FUNCTION {plan.function}")
        for table, name in (*plan.missing, *plan.not_always):
            _enable_always(table, name)

    def remove(self, name: str) -> None:
        [(schema,)] = fetch(f"SELECT nspname FROM pg_namespace WHERE oid = {_SCHEMA}")
        execute(f"DROP FUNCTION IF EXISTS {Identifier(schema, name).as_string()}() CASCADE")

    def alter(self, change: Callable[[], None]) -> None:
        for _attempt in range(_ATTEMPTS):
            try:
                with transaction.atomic(), _setting("lock_timeout", lambda _old: _LOCK_TIMEOUT):
                    execute("SELECT pg_advisory_xact_lock(%s)", [lock_key(Space.TRIGGERS)])
                    return change()
            except OperationalError as error:
                if not isinstance(error.__cause__, errors.LockNotAvailable):
                    raise
            time.sleep(_PAUSE)
        raise TableBusy(
            "A long transaction holds a table whose triggers have to change, so nothing was changed. "
            "Try again when it has ended; pg_stat_activity shows it."
        )

    @contextmanager
    def muted(self, bus_ids: Collection[int] | None) -> Iterator[None]:
        names = "*" if bus_ids is None else ",".join(map(str, bus_ids))
        with transaction.atomic(), _setting(function.MUTED, lambda old: f"{old},{names}"):
            yield

    def writes_exact_keys(self, internal_type: str) -> bool:
        return True


def _plan(watch: Watch) -> _Plan | None:
    asked = {
        "table": connection.ops.quote_name(watch.table),
        "columns": list(watch.columns),
        "name": watch.name,
    }
    found = fetch(_TABLE, asked)
    if not found or len(found[0][2]) < len(watch.columns):
        return None
    [(table, schema, positions, partitions, installed_body)] = found

    events = _ROW_TRIGGERS if partitions else _STATEMENT_TRIGGERS
    wanted = {(table, f"{watch.name}_{suffix}"): event for suffix, event in events.items()}
    wanted |= {(part, f"{watch.name}_truncate"): _TRUNCATE for part in partitions or [table]}
    present = fetch(_TRIGGERS, [watch.name])
    states = {(on, name): state for on, name, state, _inherited in present}
    stray = [(on, name) for on, name, _state, inherited in present if not inherited and (on, name) not in wanted]
    body = function.body(watch, schema, positions)
    return _Plan(
        function=f"{Identifier(schema, watch.name).as_string()}()",
        body=body,
        body_is_current=body == installed_body,
        missing={trigger: event for trigger, event in wanted.items() if trigger not in states},
        not_always={trigger: state for trigger, state in states.items() if state != "A" and trigger not in stray},
        stray=stray,
    )


def _enable_always(table: str, name: str) -> None:
    """So that session_replication_role=replica does not skip the trigger."""
    try:
        with transaction.atomic():
            execute(f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}")
    except OperationalError as error:
        # This transaction has deferred checks on the table, as in loaddata. The next mend finishes the job.
        if not isinstance(error.__cause__, errors.ObjectInUse):
            raise


@contextmanager
def _setting(name: str, change: Callable[[str], str]) -> Iterator[None]:
    """For use inside atomic(): a rollback restores a local setting, but a released savepoint does not."""
    old = fetch("SELECT current_setting(%s, true)", [name])[0][0] or ""
    execute("SELECT set_config(%s, %s, true)", [name, change(old)])
    yield
    if not connection.needs_rollback:
        execute("SELECT set_config(%s, %s, true)", [name, old])
