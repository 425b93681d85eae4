"""Passes a writer's OpenTelemetry context to the rows that triggers add to the queue and the change log."""

from collections.abc import Callable
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from exchange import db, tracing
from exchange.capture.context import is_write
from exchange.conf import options
from exchange.db import connections
from exchange.db.pool import connection_reused


@receiver([connection_created, connection_reused])
def trace_writes(connection: BaseDatabaseWrapper, **_: Any) -> None:
    is_ours = connection.alias == DEFAULT_DB_ALIAS and connection.vendor in db.VENDORS
    if is_ours and _wanted() and _execute not in connection.execute_wrappers:
        # Insert at the front: the connection may open inside an execute_wrapper() block, which pops the last wrapper.
        connection.execute_wrappers.insert(0, _execute)


def _wanted() -> bool:
    try:
        return bool(options().OPENTELEMETRY)
    except TypeError:  # A system check names the unknown option.
        return False


def _execute(execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, call: dict[str, Any]) -> Any:
    text = spans.current_context() if is_write(sql) and (spans := tracing.spans()) else ""
    if text and call["connection"] is connections.current():
        with db.triggers().trace_context(text, call["cursor"], parameters, many=many):
            return execute(sql, parameters, many, call)
    return execute(sql, parameters, many, call)
