"""Runs one query hundreds of times a second, through libpq itself. A cursor would double the client's work."""

from collections.abc import Sequence

from django.db import DatabaseError, OperationalError
from psycopg import ClientCursor
from psycopg.pq import DiagnosticField, ExecStatus

from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.db.postgresql import prepared, session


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
        except DatabaseError as error:
            state, cause = getattr(error.__cause__, "sqlstate", None), str(error)
        else:
            if result.status == ExecStatus.TUPLES_OK:
                columns = range(result.nfields)
                return [[result.get_value(row, column) for column in columns] for row in range(result.ntuples)]
            state, cause = result.error_field(DiagnosticField.SQLSTATE), result.get_error_message()
        # Only the server's own report of an error proves a rollback, and only if the session outlives it.
        if state and connection.is_usable():
            return None
        connection.errors_occurred = True
        raise OperationalError(cause)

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
