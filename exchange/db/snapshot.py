"""Reading one state of the database for as long as a run lasts."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from exchange.db.compiled import Statement


class Rewritten(Exception):
    """A table was rewritten after the snapshot was taken, and looks empty in it."""


class Snapshot(ABC):
    """One state of the database. Threads that share the object take turns to read; those that join it read in parallel.

    On a database without snapshots, and inside a TestCase, each read sees the current data.
    """

    @abstractmethod
    def reading(self, *, is_last: bool = False) -> AbstractContextManager[None]:
        """In this block the ORM reads the snapshot, and cannot write.

        Its end releases the locks on the tables that were read. With `is_last`, that may be left to `close` or
        `free_tables`.
        """

    def free_tables(self) -> None:  # noqa: B027
        """Release the locks on tables, after a `reading(is_last=True)` block that was not the last after all."""

    @abstractmethod
    def query(self, *statements: Statement) -> list[list[Any]]:
        """Run statements on our own tables in one round trip, and return the rows of each."""

    def check(self) -> None:  # noqa: B027
        """Call it at the end of a `reading` block. Raises Rewritten if a table that the block read was rewritten."""

    def export(self) -> str | None:
        """The name by which other threads and processes can join it, until it is closed."""
        return None

    def close(self) -> None:  # noqa: B027
        """End the snapshot. It is safe to call this twice."""
