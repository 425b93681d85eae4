"""Sets a writer's trace context in the round trip of its statement."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db.backends.utils import CursorWrapper
from psycopg import ClientCursor

from exchange.models.outgoing import TRACE_SETTING


def can_join(cursor: CursorWrapper, parameters: Any) -> bool:
    """Whether the setting can share the statement's round trip, which needs a cursor with client-side binding."""
    is_positional = parameters is None or isinstance(parameters, list | tuple)
    return is_positional and isinstance(cursor.cursor, ClientCursor) and not cursor.connection.pgconn.pipeline_status


@contextmanager
def joined(text: str, cursor: CursorWrapper) -> Iterator[None]:
    """Wrap the driver's cursor for the block, so that Django's other execute wrappers see the statement unchanged."""
    own = cursor.cursor
    cursor.cursor = _Joining(own, text)
    try:
        yield
    finally:
        cursor.cursor = own


class _Joining:
    def __init__(self, cursor: ClientCursor[Any], text: str) -> None:
        self._cursor = cursor
        self._text = text

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> ClientCursor[Any]:
        # In autocommit the three statements form one transaction. The newline ends a trailing comment in the host's
        # SQL.
        statement = sql.replace("%", "%%") if parameters is None else sql
        script = f"SET LOCAL {TRACE_SETTING} = %s; {statement}\n; SET LOCAL {TRACE_SETTING} = ''"
        self._cursor.execute(script, (self._text, *(parameters or ())))
        self._cursor.nextset()
        return self._cursor
