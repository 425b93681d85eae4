"""What leases and turns need of a database."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any

from exchange.db.compiled import Statement


class Space(IntEnum):
    """What a lock is for. A first release's processes used 1, 3, 6 and 7."""

    TRIGGERS = 2
    CLAIMING = 4
    RECEIVING = 5
    PROCESS = 8
    REPLICATING = 9


class Locks(ABC):
    #: Whether a lease ends unless it is renewed. That is of use only where a frozen holder's locks can be broken.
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
        """A transaction that waits for others of this purpose and number, and sees what they committed."""

    @abstractmethod
    def write_fenced(
        self, lease_id: int, statements: list[Statement], *, durable: bool, unless_cancelled: bool
    ) -> list[list[Any]] | None:
        """One transaction, in which the lease cannot pass to another. None, and nothing is written, if it has.

        Unless `durable`, a crash of the server before the next durable commit may undo it.
        """

    @abstractmethod
    def fence(self, lease_id: int) -> bool:
        """Whether the lease is held. If so, it cannot pass to another until the caller's transaction ends."""

    def adopt(self, lease_id: int) -> None:  # noqa: B027
        """Make the caller's transaction one of the lease's: it may idle, and `end_sessions` ends it."""

    def end_sessions(self, lease_id: int) -> None:  # noqa: B027
        """Roll back the lease's transactions, in whichever process, which frees their locks and snapshots."""
