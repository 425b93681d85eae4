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
    #: A view, or a foreign or virtual table: anything whose rows change where no trigger sees it.
    VIEW = "view"
    PARTITION = "partition"
    SYSTEM = "system"
    #: In a schema that the role may not use.
    DENIED = "denied"


class Column(NamedTuple):
    name: str
    #: The column's number in its table. A rename keeps it, but dropping an earlier column can lower it.
    position: int
    #: PostgreSQL's name for the type, on SQLite too. A domain gives its base type, and an array its items' type.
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
    #: The constraint's name. Empty if the table itself has none, as on SQLite or if only a partition has it.
    constraint: str
    target: TableName
    target_column: str


class Description(NamedTuple):
    name: TableName
    db_table: str
    #: Whether the table is on the search path, so that its name needs no schema.
    is_visible: bool
    columns: list[Column]
    primary_key: list[str]
    #: The columns of each unique index that has neither an expression nor a condition.
    unique: list[list[str]]
    references: list[ForeignKeyConstraint]


class Catalog(ABC):
    """Reads the catalogue. No method locks a table."""

    @abstractmethod
    def kinds(self) -> dict[TableName, RelationKind]:
        """The kind of every table and view in the database."""

    @abstractmethod
    def describe(self, names: Collection[TableName]) -> list[Description]: ...

    @abstractmethod
    def versions(self, names: Collection[TableName]) -> tuple[str, tuple[Any, ...]]:
        """A cheap query that gives each table's schema, its name, and a text that changes when its description does."""


def fetch(sql: str, parameters: Any = None) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()
