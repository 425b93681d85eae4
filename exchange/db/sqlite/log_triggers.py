"""Builds the bodies of a change log's triggers.

A stored row has SQLite's raw values, which Django's converters accept.
"""

import re
from collections.abc import Callable

import orjson
from django.db import connection, models

from exchange.db.capture import Log, Watch
from exchange.mapping.fields import AnyField, stored_as

# Django adds these to its own connections only.
_DJANGOS_FUNCTION = re.compile(r"\b(django_\w+|REGEXP)\b")
_TEXT = re.compile(r"""'[^']*'|"[^"]*\"""")

_INSERT = """
INSERT INTO exchange_change (id, source_id, key, op, old_row, new_row, context)
SELECT {id}, {source}, {key}, '{op}', {old_row}, {new_row},
    coalesce((SELECT text FROM exchange_context ORDER BY rowid DESC LIMIT 1), '')
WHERE {condition};"""

# JSON has no bytes, and SQLite's own JSON rounds a float.
_VALUE = """CASE typeof({0}) WHEN 'text' THEN json_quote({0} || '') WHEN 'blob' THEN '{{"blob":"' || hex({0}) || '"}}'
WHEN 'real' THEN '{{"real":"' || quote({0}) || '"}}' ELSE json_quote({0}) END"""


def body(watch: Watch, event: str, new_id: str, key: Callable[[str], str]) -> str:
    """The trigger's statements for one event. `key` gives SQL for the key's text of OLD or NEW."""
    log = watch.log
    assert log
    old, new = (
        "NULL" if event == absent else f"iif({_matches(log, row)}, {key(row)}, NULL)"
        for row, absent in (("OLD", "insert"), ("NEW", "delete"))
    )

    def insert(op: str, key_text: str, condition: str) -> str:
        old_row, new_row = ("NULL" if op == absent else _row(log, row) for row, absent in (("OLD", "c"), ("NEW", "d")))
        given = {"id": new_id, "source": watch.source_id, "key": key_text, "op": op, "condition": condition}
        return _INSERT.format(old_row=old_row, new_row=new_row, **given)

    same = f"{old} IS {new} COLLATE BINARY"
    statements = [insert("u", new, f"{new} IS NOT NULL AND {same} AND {_is_watched(log)}")] if event == "update" else []
    statements += [insert("d", old, f"{old} IS NOT NULL AND NOT ({same})")] if event != "insert" else []
    statements += [insert("c", new, f"{new} IS NOT NULL AND NOT ({same})")] if event != "delete" else []
    return "".join(statements)


def foreign_function(log: Log) -> str:
    """The name of an SQL function that the filter needs but only Django's connections have. Empty if there is none."""
    found = log.condition and _DJANGOS_FUNCTION.search(_TEXT.sub("", log.condition[0]))
    return found[1] if found else ""


def _row(log: Log, row: str) -> str:
    parts = ["'{'"]
    for field, name in log.members:
        label = f"{',' if parts[1:] else ''}{orjson.dumps(name).decode()}:"
        parts += [_literal(label), _VALUE.format(_column(row, field.column))]
    return _joined([*parts, "'}'"], "||")


def _joined(parts: list[str], operator: str) -> str:
    """Join the parts as a balanced tree, or a wide table would exceed SQLite's limit on an expression's depth."""
    if not (middle := len(parts) // 2):
        return parts[0]
    return f"({_joined(parts[:middle], operator)} {operator} {_joined(parts[middle:], operator)})"


def _matches(log: Log, row: str) -> str:
    if not log.condition:
        return "true"
    sql, parameters = log.condition
    columns = ", ".join(f"{_comparable(row, f)} AS {connection.ops.quote_name(str(f.column))}" for f in log.filtered)
    return f"(SELECT {sql % tuple(map(_literal, parameters))} FROM (SELECT {columns}))"


def _comparable(row: str, field: AnyField) -> str:
    """Cast a decimal column: Django passes decimals as text, and OLD and NEW have no affinity to convert that."""
    column = _column(row, field.column)
    return f"CAST({column} AS numeric)" if isinstance(stored_as(field), models.DecimalField) else column


def _is_watched(log: Log) -> str:
    if log.watched is None:
        return "true"
    changed = (f"{_column('OLD', name)} IS NOT {_column('NEW', name)} COLLATE BINARY" for name in log.watched)
    return _joined(["false", *changed], "OR")


def _column(row: str, name: str | None) -> str:
    return f"{row}.{connection.ops.quote_name(str(name))}"


def _literal(value: object) -> str:
    return connection.SchemaEditorClass(connection).quote_value(value)
