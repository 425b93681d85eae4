"""Reading one state of the database for as long as a run lasts."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from exchange.db.compiled import Statement


class Rewritten(Exception):
    """A table was rewritten after the snapshot was taken, and looks empty in it."""


class Snapshot(ABC):
    """Threads that share one take turns at `reading`, and those that join it read side by side.

    Where the database has no snapshots, and inside a TestCase, each read sees the present.
    """

    @abstractmethod
    def reading(self, *, is_last: bool = False) -> AbstractContextManager[None]:
        """In this block the ORM reads the snapshot, and cannot write.

        Its end frees the tables that were read. With `is_last`, that may be left to `close` or `free_tables`.
        """

    def free_tables(self) -> None:  # noqa: B027
        """After a `reading` block that was not the last after all."""

    @abstractmethod
    def query(self, *statements: Statement) -> list[list[Any]]:
        """The rows of each, in one round trip. For our own tables."""

    def check(self) -> None:  # noqa: B027
        """Call it at the end of a `reading` block. Raises Rewritten if what the block has read is void."""

    def export(self) -> str | None:
        """The name by which other threads and processes can join it, until it is closed."""
        return None

    def close(self) -> None:  # noqa: B027
        """It may be called twice."""
