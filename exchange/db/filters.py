"""Asks the database whether it can run a filter."""

import re

from django.core.exceptions import ValidationError
from django.db import DatabaseError, DataError, NotSupportedError, ProgrammingError, connection, transaction
from django.utils.translation import gettext as _

from exchange.db.base import fetch
from exchange.mapping.filters import Filter
from exchange.mapping.rows import all_rows

# PostgreSQL's codes for an operator or a cast that the column's type lacks.
_WRONG_TYPE = ("42883", "42846", "42804")


def check_filter(given: Filter) -> None:
    """Raises ValidationError for a filter that would fail every run. A missing table is not held against it."""
    if not given:
        return
    try:
        # The rollback releases the locks on the host's tables. An edit must not hold those while it waits for others.
        with transaction.atomic():
            for pattern in given.patterns:
                _check_pattern(pattern)
            given.apply(all_rows(given.model)).explain()
            transaction.set_rollback(True)
    except (DatabaseError, OverflowError, ValueError, TypeError, re.error) as error:
        is_wrong = isinstance(error, DataError | NotSupportedError) or not isinstance(error, DatabaseError)
        state = getattr(error.__cause__, "sqlstate", None)
        # A ProgrammingError without a SQLSTATE comes from the driver, which could not adapt a value.
        if is_wrong or state in _WRONG_TYPE or (isinstance(error, ProgrammingError) and not state):
            text = _("The database refuses this filter: %(cause)s") % {"cause": str(error).partition("\n")[0]}
            raise ValidationError({"filter": text}) from None


def _check_pattern(pattern: str) -> None:
    if connection.vendor == "postgresql":
        fetch("SELECT '' ~ %s", [pattern])
    else:
        re.compile(pattern)
