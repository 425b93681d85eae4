"""What capture asks of a database: installing, inspecting and muting triggers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum

TRIGGER_PREFIX = "exchange_capture_"


@dataclass(frozen=True)
class Watch:
    """Triggers that register `columns` of each changed row of `table`."""

    name: str
    source_id: int
    bus_id: int
    table: str
    columns: tuple[str, ...]
    #: Django's internal type of each column.
    types: tuple[str, ...]
    via: str


class Fault(Enum):
    MISSING = "missing"
    DISABLED = "disabled"
    OUTDATED = "outdated"
    #: The code and the schema disagree, as in the middle of a deploy. What is installed must stay.
    NO_TABLE = "no table"


class Triggers(ABC):
    #: Whether installed triggers follow the host's schema changes.
    survive_migrations: bool

    @abstractmethod
    def installed(self) -> set[str]:
        """The names of the watches that are in the database."""

    @abstractmethod
    def fault(self, watch: Watch) -> Fault | None: ...

    @abstractmethod
    def install(self, watch: Watch) -> None:
        """Create or mend. Call it inside `alter`."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Call it inside `alter`."""

    @abstractmethod
    def alter(self, change: Callable[[], None]) -> None:
        """Run `change` atomically, one at a time, never queueing writers for long. May raise TableBusy."""

    @abstractmethod
    def muted(self, bus_ids: Collection[int] | None) -> AbstractContextManager[None]:
        """An atomic block whose writes register nothing on these buses; None means all."""

    @abstractmethod
    def writes_exact_keys(self, internal_type: str) -> bool:
        """Whether a trigger's text for a plain key of this type is Python's."""
