"""Temporary triggers that store a writer's trace context. Other clients of the file do not see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import connection

_HAS_COLUMN = "SELECT 1 FROM pragma_table_info(?) WHERE name = 'trace_context'"
_STORE = """
CREATE TEMP TRIGGER IF NOT EXISTS {0}_trace AFTER INSERT ON main.{0} WHEN exchange_trace_context() <> ''
BEGIN UPDATE {0} SET trace_context = exchange_trace_context() WHERE rowid = NEW.rowid; END
"""
_text = ContextVar("exchange_trace_context", default="")


@contextmanager
def stored(text: str) -> Iterator[None]:
    driver = connection.connection
    with connection.wrap_database_errors:
        if vars(connection).get("exchange_tracing") is not driver:
            driver.create_function("exchange_trace_context", 0, _text.get)
            vars(connection)["exchange_tracing"] = driver
        for table in ("exchange_queue", "exchange_change"):
            if driver.execute(_HAS_COLUMN, [table]).fetchall():  # Not before `migrate`.
                driver.execute(_STORE.format(table))  # Each time, since a rollback can take it away.
    token = _text.set(text)
    try:
        yield
    finally:
        _text.reset(token)
