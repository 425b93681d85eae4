"""What capture asks of a database: installing, inspecting and muting triggers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any

from django.db import transaction
from django.db.backends.utils import CursorWrapper

from exchange.db.compiled import Statement
from exchange.mapping.fields import AnyField

TRIGGER_PREFIX = "exchange_capture_"
#: Raise this in any release that changes what a trigger writes, or how. The first release's triggers have no mark.
VERSION = 2
VERSION_MARK = f"/* kafkabus trigger version {VERSION} */"


def is_newer(definition: str | None) -> bool:
    """Whether a later release wrote this trigger."""
    mark = re.search(r"/\* kafkabus trigger version (\d+) \*/", definition or "")
    return mark is not None and int(mark[1]) > VERSION


@dataclass(frozen=True)
class Log:
    """What a change log's triggers store."""

    #: Each column's field, and its name in a stored row.
    members: tuple[tuple[AnyField, str], ...]
    #: Identifies the format of the stored rows: see `mapping.logged.layout`.
    layout: int
    #: Whether a column that is added later is stored too.
    is_open: bool
    #: An update is logged only if it changes one of these columns. With None, every update is logged.
    watched: tuple[str, ...] | None
    #: The filter, and the fields that it reads.
    condition: Statement | None
    filtered: tuple[AnyField, ...]

    @property
    def columns(self) -> set[str]:
        """Every column that the triggers read."""
        fields = (*(field for field, _name in self.members), *self.filtered)
        return {*(str(field.column) for field in fields), *(self.watched or ())}


@dataclass(frozen=True)
class Watch:
    """A set of triggers that register `columns` of each changed row of `table`, or with `log` store the change."""

    name: str
    source_id: int
    bus_id: int
    table: str
    columns: tuple[str, ...]
    #: Django's internal type of each column.
    types: tuple[str, ...]
    via: str
    #: An update that changes only these columns registers nothing. With None, every update registers.
    ignored: tuple[str, ...] | None = None
    log: Log | None = None

    @property
    def target(self) -> str:
        """The kafkabus table that the triggers write to."""
        return "exchange_change" if self.log else "exchange_queue"

    @property
    def needed(self) -> set[str]:
        return {*self.columns, *(self.log.columns if self.log else ())}


class Fault(Enum):
    MISSING = "missing"
    DISABLED = "disabled"
    OUTDATED = "outdated"
    #: The code and the schema disagree, as in the middle of a deploy. What is installed must stay.
    NO_TABLE = "no table"
    #: Our own migrations have not run yet, and a trigger would fail every write.
    NO_QUEUE = "no queue"
    VIRTUAL_COLUMN = "virtual column"

    @property
    def is_repairable(self) -> bool:
        return self in (Fault.MISSING, Fault.DISABLED, Fault.OUTDATED)


class Triggers(ABC):
    #: Whether installed triggers follow the host's schema changes.
    survive_migrations: bool

    @abstractmethod
    def installed(self) -> set[str]:
        """The names of the watches that are in the database."""

    @abstractmethod
    def newer(self) -> set[str]:
        """The names of the watches that a later release has installed."""

    @abstractmethod
    def fault(self, watch: Watch) -> Fault | None: ...

    def can_read(self, watch: Watch) -> bool:
        """False if one of the watch's columns is of a kind that triggers cannot read."""
        return True

    @abstractmethod
    def install(self, watch: Watch) -> None:
        """Create or repair the watch's triggers. Call it inside `alter`."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Drop the triggers of the watch with this name. Call it inside `alter`."""

    @abstractmethod
    def alter(self, change: Callable[[], None]) -> None:
        """Run `change` in a transaction, one caller at a time.

        May raise TableUnavailable. While it waits for one table, it keeps no other locked.
        """

    def read_committed(self) -> None:  # noqa: B027
        """Switch the transaction to read committed, if it has not run a statement yet."""

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """An atomic block at read committed. Inside the caller's transaction, it keeps that transaction's level."""
        with transaction.atomic():
            self.read_committed()
            yield

    def oldest_writer(self) -> int:
        """A transaction id such that no uncommitted queue row has a lower `xid`."""
        return 0

    @abstractmethod
    def muted(self, bus_ids: Collection[int] | None) -> AbstractContextManager[None]:
        """An atomic block whose writes register nothing on these buses; None means all."""

    @abstractmethod
    def context(self, change: Callable[[str], str]) -> AbstractContextManager[None]:
        """An atomic block whose logged changes carry a context. `change` maps the current context to the new one."""

    @abstractmethod
    def statement_context(self, change: Callable[[str], str]) -> AbstractContextManager[None]:
        """Like `context`, for a single statement. It adds no savepoint, and does not prolong a transaction."""

    @abstractmethod
    def trace_context(
        self, text: str, cursor: CursorWrapper, parameters: Any, *, many: bool
    ) -> AbstractContextManager[None]:
        """Wrap one call of this cursor. The queue and log rows that the call causes get `text` as trace context."""

    @abstractmethod
    def condition_fault(self, watch: Watch) -> str:
        """Why a trigger cannot evaluate the change log's filter. Empty if it can."""

    @abstractmethod
    def writes_exact_keys(self, internal_type: str) -> bool:
        """Whether a trigger spells a plain key of this type exactly as Python does."""
