"""What a table's columns and relations are called in Python."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from django.db.models import Model

from exchange.catalog.base import ForeignKeyConstraint, TableName

_RESERVED = {*dir(Model), "objects", "DoesNotExist", "MultipleObjectsReturned", "NotUpdated"}


class FieldNames:
    """Unique Python names for one table. Columns are named first, then foreign keys, then reverse relations."""

    def __init__(self, table: TableName, columns: Sequence[str]) -> None:
        self._table = table
        self._taken = _RESERVED | set(columns)
        #: From each column's name to its attribute name, which is the same wherever Django can use it.
        self.columns = {
            column: column if _plain(column) == column and column not in _RESERVED else self._take(column, "column")
            for column in columns
        }

    def forward(self, reference: ForeignKeyConstraint) -> str:
        column = reference.column
        if column.endswith("_id") and _plain(column[:-3]) not in self._taken:
            return self._take(column[:-3], "fkey")
        return self._take(reference.constraint or f"{self._table.table}_{column}_fkey", "fkey")

    def reverse(self, relations: Iterable[tuple[TableName, str]]) -> list[str]:
        """Name the reverse relations. Each is given as the table that points here, and its forward name."""
        listed = list(relations)
        counts = Counter(origin.table for origin, _forward in listed)
        names = []
        for origin, forward in listed:
            is_obvious = counts[origin.table] == 1 or (origin.schema, forward) == self._table
            is_free = _plain(origin.table) not in self._taken
            names.append(self._take(origin.table if is_obvious and is_free else f"{origin.table}_{forward}", "set"))
        return names

    def _take(self, wanted: str, suffix: str) -> str:
        name = _plain(wanted) or suffix
        while name in self._taken:
            name += f"_{suffix}"
        self._taken.add(name)
        return name


def _plain(name: str) -> str:
    """The name with single underscores only: lookups are split at two underscores, and paths at dots."""
    return re.sub(r"[\W_]+", "_", name).strip("_")
