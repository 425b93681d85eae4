"""`field__any=[...]`: `__in` for thousands of integers or UUID texts, sent as one parameter."""

from typing import Any

import orjson
from django.core.exceptions import EmptyResultSet
from django.db.models import Lookup


class AnyOf(Lookup):
    lookup_name = "any"
    prepare_rhs = False
    array = "%s"

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        column, parameters = self._column(compiler, connection)
        kind = self.lhs.output_field.cast_db_type(connection)
        return f"{column} = ANY({self.array}::{kind}[])", (*parameters, "{" + ",".join(map(str, self.rhs)) + "}")

    def as_sqlite(self, compiler: Any, connection: Any) -> Any:
        column, parameters = self._column(compiler, connection)
        return f"{column} IN (SELECT value FROM json_each(%s))", (*parameters, orjson.dumps(self.rhs).decode())

    def _column(self, compiler: Any, connection: Any) -> Any:
        if not self.rhs:
            raise EmptyResultSet
        return self.process_lhs(compiler, connection)


class Probed(AnyOf):
    """Like `any`, but hides the number of values, so that the planner probes the index and does not scan the table."""

    lookup_name = "probed"
    array = "(SELECT %s::text)"
