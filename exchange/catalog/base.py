"""A table as the catalogue describes it, whatever the vendor."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Enum
from typing import Any, NamedTuple

from django.db import connection


class TableName(NamedTuple):
    schema: str
    table: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}"


class RelationKind(Enum):
    TABLE = "table"
    #: Or a foreign or virtual table: anything whose rows change where no trigger sees it.
    VIEW = "view"
    PARTITION = "partition"
    SYSTEM = "system"
    #: In a schema that the role may not use.
    DENIED = "denied"


class Column(NamedTuple):
    name: str
    #: A rename keeps it. Dropping an earlier column can lower it.
    position: int
    #: In PostgreSQL's words, on SQLite too. For a domain its base type, and for an array that of its items.
    type: str
    #: A length, or a precision and a scale.
    modifiers: tuple[int, ...]
    null: bool
    #: SQL for the value that the column gets when an insert gives none.
    default: str
    is_array: bool = False
    is_built_in: bool = True
    is_generated: bool = False
    is_serial: bool = False
    #: GENERATED ALWAYS AS IDENTITY, which no update may set.
    is_fixed: bool = False


class ForeignKeyConstraint(NamedTuple):
    """A foreign key of one column."""

    column: str
    #: Empty if it has no name on the table itself.
    constraint: str
    target: TableName
    target_column: str


class Description(NamedTuple):
    name: TableName
    db_table: str
    #: Whether its name finds it without the schema.
    is_visible: bool
    columns: list[Column]
    primary_key: list[str]
    #: The columns of each unique index that has neither an expression nor a condition.
    unique: list[list[str]]
    references: list[ForeignKeyConstraint]


class Catalog(ABC):
    """No method locks a table."""

    @abstractmethod
    def kinds(self) -> dict[TableName, RelationKind]:
        """Everything that has rows."""

    @abstractmethod
    def describe(self, names: Collection[TableName]) -> list[Description]: ...

    @abstractmethod
    def versions(self, names: Collection[TableName]) -> tuple[str, tuple[Any, ...]]:
        """A cheap query for each table's schema, its name, and a text that changes with its description."""


def fetch(sql: str, parameters: Any = None) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()
