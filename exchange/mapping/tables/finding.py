"""From a table's label to its model, as the table is now."""

import threading
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from django.db.models import Model

from exchange.catalog import catalog
from exchange.catalog.base import RelationKind, TableName, fetch
from exchange.conf import options
from exchange.mapping.tables.models import TableApps, TableModel, is_table
from exchange.mapping.topics import TABLE_PREFIX

# Threads must get the same classes.
_building = threading.Lock()


def is_allowed(name: TableName | str) -> bool:
    return any(fnmatchcase(str(name), pattern) for pattern in options().ALLOWED_TABLES)


def allowed_kinds() -> dict[TableName, RelationKind]:
    """The kind of each relation that ALLOWED_TABLES matches. If the setting is empty, the database is not asked."""
    patterns = options().ALLOWED_TABLES
    kinds = catalog().kinds() if patterns else {}
    return {name: kind for name, kind in kinds.items() if any(fnmatchcase(str(name), one) for one in patterns)}


def table_models() -> dict[str, type[TableModel]]:
    """The allowed tables by label. They are the same classes until one of the tables changes."""
    names = [name for name, kind in allowed_kinds().items() if kind is RelationKind.TABLE]
    if not names:
        return {}
    versions = tuple(fetch(*catalog().versions(names)))
    with _building:
        by_name = _registry(versions).by_name
    return {f"{TABLE_PREFIX}{name}": by_name[name] for name in sorted(names) if name in by_name}


@lru_cache(maxsize=2)  # A run's snapshot may still show the tables as they were.
def _registry(versions: tuple[tuple[str, str, str], ...]) -> TableApps:
    by_name = {TableName(schema, table): version for schema, table, version in versions}
    tables = catalog().describe(by_name)
    # Referenced tables get a model too, even if not allowed, so that a replica can wait for their rows.
    outside = {reference.target for table in tables for reference in table.references} - by_name.keys()
    return TableApps([*tables, *(table._replace(references=[]) for table in catalog().describe(outside))], by_name)


class TableVersions:
    """Detects whether the tables behind some run-time models have changed since those models were built."""

    def __init__(self, models: Iterable[type[Model]]) -> None:
        self._built = {model._table.name: model._version for model in models if is_table(model)}
        #: The queries for the present versions. Django's own models need none: they change only with the code.
        self.statements = [catalog().versions(self._built)] if self._built else []

    def match(self, results: Iterable[Iterable[Any]]) -> bool:
        """`results` are the rows of each of `statements`."""
        return {TableName(schema, table): version for rows in results for schema, table, version in rows} == self._built

    def are_current(self) -> bool:
        return self.match(fetch(*statement) for statement in self.statements)
