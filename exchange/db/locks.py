"""The locks behind leases, and behind transactions that must take turns."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any

from exchange.db.compiled import Statement


class Space(IntEnum):
    """What a lock is for. Processes of the first release used 1, 3, 6 and 7, so those numbers are not reused."""

    TRIGGERS = 2
    CLAIMING = 4
    RECEIVING = 5
    PROCESS = 8
    REPLICATING = 9


class Locks(ABC):
    #: Whether a lease ends unless it is renewed. That helps only if a frozen holder's locks can be broken.
    leases_expire: bool

    @abstractmethod
    def hold(self, number: int) -> AbstractContextManager[None]:
        """A lock that ends with this process, and so tells others at once that it has died."""

    @abstractmethod
    def is_held(self, number: int) -> bool: ...

    @abstractmethod
    def turn(
        self, purpose: Space, number: int, *, shared: bool = False, may_idle: bool = False
    ) -> AbstractContextManager[None]:
        """A transaction that waits for others with the same purpose and number, and sees what they committed."""

    @abstractmethod
    def write_fenced(
        self, lease_id: int, statements: list[Statement], *, durable: bool, unless_cancelled: bool
    ) -> list[list[Any]] | None:
        """Run the statements in one transaction, during which the lease cannot pass to another process.

        Returns each statement's rows, or None without writing anything if the lease is lost. Unless `durable` is set, a
        crash of the server before the next durable commit may undo the transaction.
        """

    @abstractmethod
    def fence(self, lease_id: int) -> bool:
        """Whether the lease is held. If so, it cannot pass to another until the caller's transaction ends."""

    def adopt(self, lease_id: int) -> None:  # noqa: B027
        """Tie the caller's transaction to the lease: it may stay idle, and `end_sessions` ends it."""

    def end_sessions(self, lease_id: int) -> None:  # noqa: B027
        """Roll back the lease's transactions in any process, which frees their locks and snapshots."""
