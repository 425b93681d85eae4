"""Row triggers, SQLite's only kind, in plain SQL, so that every other client of the file keeps working."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import OperationalError, connection, transaction
from django.db.backends.utils import CursorWrapper
from django.utils.translation import gettext as _

from exchange.db.base import execute, fetch
from exchange.db.capture import TRIGGER_PREFIX, VERSION_MARK, Fault, Triggers, Watch, is_newer
from exchange.db.sqlite import log_triggers, trace_context

_EVENTS = {"insert": ["NEW"], "update": ["OLD", "NEW"], "delete": ["OLD"]}
_EVERY_BUS = 0
# SQLite has one writer at a time, so a row that exists only inside one transaction mutes only that transaction.
_CREATE_MUTED = "CREATE TABLE IF NOT EXISTS exchange_muted (bus_id integer NOT NULL)"
_CREATE_CONTEXT = "CREATE TABLE IF NOT EXISTS exchange_context (text text NOT NULL)"
# For a single statement, a temporary trigger sets the context. A row in exchange_context would need a transaction,
# which cannot end while the rows of a RETURNING are unread. Other clients of the file do not see the trigger.
_AMEND_CONTEXT = """
CREATE TEMP TRIGGER IF NOT EXISTS exchange_amend AFTER INSERT ON main.exchange_change
WHEN exchange_amend(NEW.context) IS NOT NEW.context
BEGIN UPDATE exchange_change SET context = exchange_amend(NEW.context) WHERE rowid = NEW.rowid; END
"""
_amendment: ContextVar[Callable[[str], str]] = ContextVar("exchange_amendment", default=str)
# Finds a trigger of the host's that is newer than ours, and so fires first. If that trigger writes the row again, ours
# would log the changes out of order.
_IS_PASSED = """
SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = %s COLLATE NOCASE AND name NOT GLOB %s
AND rowid > (SELECT min(rowid) FROM sqlite_master WHERE name GLOB %s)
"""

_TIME = "printf('%014x', CAST((julianday('now') - 2440587.5) * 864e8 AS integer))"
_QUEUE_ID = f"{_TIME} || lower(hex(randomblob(7))) || '0000'"
# Ids must follow the order of writing, as a fixture sorts by them. The clock has only milliseconds, so add the rowid.
_LAST_CHANGE = "printf('%08x', (SELECT max(rowid) FROM exchange_change) & 0xffffffff)"
_CHANGE_ID = f"{_TIME} || {_LAST_CHANGE} || lower(hex(randomblob(3))) || '0000'"


class SQLiteTriggers(Triggers):
    # A migration that remakes a table drops its triggers, and fails on others that name it.
    survive_migrations = False

    def installed(self) -> set[str]:
        return {name.rpartition("_")[0] for name in _present(TRIGGER_PREFIX)}

    def newer(self) -> set[str]:
        return {name.rpartition("_")[0] for name, sql in _present(TRIGGER_PREFIX).items() if is_newer(sql)}

    def fault(self, watch: Watch) -> Fault | None:
        if not fetch("SELECT 1 FROM sqlite_master WHERE name = %s", [watch.target]):
            return Fault.NO_QUEUE
        if not _has_columns(watch):
            return Fault.NO_TABLE
        wanted, present = _statements(watch), _present(watch.name)
        if wanted.keys() - present.keys():
            return Fault.MISSING
        is_passed = watch.log and fetch(_IS_PASSED, [watch.table, f"{TRIGGER_PREFIX}*", f"{watch.name}*"])
        return None if wanted == present and not is_passed else Fault.OUTDATED

    def install(self, watch: Watch) -> None:
        self.remove(watch.name)
        execute(_CREATE_MUTED)
        if watch.log:
            execute(_CREATE_CONTEXT)
        for statement in _statements(watch).values():
            execute(statement)

    def remove(self, name: str) -> None:
        for event in _EVENTS:
            execute(f'DROP TRIGGER IF EXISTS "{name}_{event}"')

    def alter(self, change: Callable[[], None]) -> None:
        with transaction.atomic():
            change()

    @contextmanager
    def muted(self, bus_ids: Collection[int] | None) -> Iterator[None]:
        execute(_CREATE_MUTED)
        with transaction.atomic():
            rows = [
                fetch("INSERT INTO exchange_muted VALUES (%s) RETURNING rowid", [bus_id])[0][0]
                for bus_id in ([_EVERY_BUS] if bus_ids is None else bus_ids)
            ]
            yield
            if rows and not connection.needs_rollback:
                execute("DELETE FROM exchange_muted WHERE rowid >= %s", rows[:1])

    @contextmanager
    def context(self, change: Callable[[str], str]) -> Iterator[None]:
        execute(_CREATE_CONTEXT)
        with transaction.atomic():
            outer = fetch("SELECT text FROM exchange_context ORDER BY rowid DESC LIMIT 1") or [("",)]
            [(row,)] = fetch("INSERT INTO exchange_context VALUES (%s) RETURNING rowid", [change(outer[0][0])])
            yield
            if not connection.needs_rollback:
                execute("DELETE FROM exchange_context WHERE rowid >= %s", [row])

    @contextmanager
    def statement_context(self, change: Callable[[str], str]) -> Iterator[None]:
        if vars(connection).get("exchange_amending") is not connection.connection:
            connection.connection.create_function("exchange_amend", 1, _amended)
            vars(connection)["exchange_amending"] = connection.connection
        with suppress(OperationalError):  # Before `migrate` there is no log.
            execute(_AMEND_CONTEXT)  # Each time, since a rollback can take it away.
        token = _amendment.set(change)
        try:
            yield
        finally:
            _amendment.reset(token)

    def trace_context(
        self, text: str, cursor: CursorWrapper, parameters: Any, *, many: bool
    ) -> AbstractContextManager[None]:
        return trace_context.stored(text)

    def condition_fault(self, watch: Watch) -> str:
        name = log_triggers.foreign_function(watch.log) if watch.log else ""
        return name and _("only Django's connections have %(name)s()") % {"name": name}

    def writes_exact_keys(self, internal_type: str) -> bool:
        return internal_type != "UUIDField"  # Stored without its hyphens.


def _amended(text: str) -> str:
    return _amendment.get()(text)


def _present(prefix: str) -> dict[str, str]:
    return dict(fetch("SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND name GLOB %s", [f"{prefix}*"]))


def _has_columns(watch: Watch) -> bool:
    found = fetch(
        "SELECT lower(c.name) FROM sqlite_master AS t, pragma_table_xinfo(t.name) AS c "
        "WHERE t.type = 'table' AND t.name = %s COLLATE NOCASE",
        [watch.table],
    )
    return {column.lower() for column in watch.needed} <= {name for (name,) in found}


def _statements(watch: Watch) -> dict[str, str]:
    statements = {}
    for event, rows in _EVENTS.items():
        name = f"{watch.name}_{event}"
        body = (
            log_triggers.body(watch, event, _CHANGE_ID, partial(_key, watch)) if watch.log else _register(watch, rows)
        )
        statements[name] = (
            f'CREATE TRIGGER "{name}" AFTER {event.upper()} ON {connection.ops.quote_name(watch.table)} '
            f"WHEN NOT EXISTS (SELECT 1 FROM exchange_muted WHERE bus_id IN ({_EVERY_BUS}, {watch.bus_id})) "
            f"{_changed(watch) if event == 'update' else ''}BEGIN {VERSION_MARK} {body} END"
        )
    return statements


def _register(watch: Watch, rows: list[str]) -> str:
    keys = " UNION ".join(f"SELECT {_key(watch, row)} AS key" for row in rows)
    return (
        "INSERT INTO exchange_queue (id, source_id, via, keys, size) "
        f"SELECT {_QUEUE_ID}, {watch.source_id}, '{watch.via}', keys, size "
        f"FROM (SELECT json_group_array(key) AS keys, count(*) AS size FROM ({keys}) WHERE key IS NOT NULL) "
        "WHERE size > 0;"
    )


def _changed(watch: Watch) -> str:
    """The condition that an update changed a compared column.

    It also holds once the table's definition has changed, since there may then be a column that it does not compare.
    """
    if watch.ignored is None:
        return ""
    table = watch.table.replace("'", "''")
    size = f"(SELECT length(sql) FROM sqlite_master WHERE type = 'table' AND name = '{table}' COLLATE NOCASE)"
    ignored = {column.lower() for column in watch.ignored}
    names = [name for (name,) in fetch("SELECT name FROM pragma_table_xinfo(%s)", [watch.table])]
    columns = [connection.ops.quote_name(name) for name in names if name.lower() not in ignored]
    old, new = (", ".join(f"{row}.{column} COLLATE BINARY" for column in columns) for row in ("OLD", "NEW"))
    return f"AND (({old}) IS NOT ({new}) OR {size} IS NOT {fetch(f'SELECT {size}')[0][0]}) "


def _key(watch: Watch, row: str) -> str:
    parts = [
        _text(f"{row}.{connection.ops.quote_name(column)}", kind)
        for column, kind in zip(watch.columns, watch.types, strict=True)
    ]
    # Appending an empty text makes the array a plain string, so that the outer JSON array quotes it.
    return parts[0] if len(parts) == 1 else f"json_array({', '.join(parts)}) || ''"


def _text(column: str, internal_type: str) -> str:
    if internal_type == "DurationField":  # Stored as microseconds.
        return f"iif({column} < 0, '-', '') || (abs({column}) / 1000000) || printf('.%06d', abs({column}) % 1000000)"
    return (
        f"CASE typeof({column}) WHEN 'blob' THEN '\\x' || hex({column}) WHEN 'real' THEN quote({column}) "
        f"ELSE CAST({column} AS text) END"
    )
