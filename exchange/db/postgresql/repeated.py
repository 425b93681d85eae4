"""Runs one query hundreds of times a second, through libpq itself. A cursor would double the client's work."""

import logging
from collections.abc import Sequence

from django.db import DatabaseError
from psycopg import ClientCursor
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.db.postgresql import prepared, session

logger = logging.getLogger(__name__)


class RepeatedQuery:
    """A query that takes, each time, one round trip and a transaction of its own."""

    def __init__(self, settings: Sequence[str], query: Statement) -> None:
        self._connection = connections.current()
        self._settings = settings
        self._sql, self._parameters = query
        self._call, self._text = "", b""

    def execute(self, setting: bytes) -> list[list[bytes | None]] | None:
        """Returns the rows as texts. `setting` is a SET LOCAL for this time only, with its semicolon.

        Returns None if the query failed and was rolled back. An error is raised only if the outcome is unknown.
        """
        connection = self._connection
        connection.ensure_connection()
        try:
            with connection.wrap_database_errors, prepared.watched(connection):
                self._spell()
                result = connection.connection.pgconn.exec_(setting + self._text)
                if result.status != ExecStatus.TUPLES_OK:
                    raise error_from_result(result)
        except DatabaseError as error:
            # Only the server's own report of an error proves a rollback, and only if the session outlives it.
            if not getattr(error.__cause__, "sqlstate", None) or not connection.is_usable():
                raise
            logger.debug("A repeated query was rolled back: %s", error)
            return None
        columns = range(result.nfields)
        return [[result.get_value(row, column) for column in columns] for row in range(result.ntuples)]

    def _spell(self) -> None:
        """Put the text together again if the query is now prepared, or no longer is."""
        [call] = prepared.calls(self._connection, [self._sql], self._prepare)
        if call != self._call:
            with ClientCursor(self._connection.connection) as cursor:
                self._text = cursor.mogrify(";".join([*self._settings, call]), self._parameters).encode()
            self._call = call

    def _prepare(self, preparing: str) -> None:
        with ClientCursor(self._connection.connection) as cursor:
            session.prepare(cursor, self._settings, preparing)
