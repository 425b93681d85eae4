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
#: Raise it with any release that changes what a trigger writes, or how. The first release's have no mark.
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
    layout: int
    #: Whether a column that is added later is stored too.
    is_open: bool
    #: An update is logged only if it changes one of these columns. None: it always is.
    watched: tuple[str, ...] | None
    #: The filter, and the fields that it reads.
    condition: Statement | None
    filtered: tuple[AnyField, ...]

    @property
    def columns(self) -> set[str]:
        """All that it reads."""
        fields = (*(field for field, _name in self.members), *self.filtered)
        return {*(str(field.column) for field in fields), *(self.watched or ())}


@dataclass(frozen=True)
class Watch:
    """Triggers that register `columns` of each changed row of `table`, or with `log` store its change."""

    name: str
    source_id: int
    bus_id: int
    table: str
    columns: tuple[str, ...]
    #: Django's internal type of each column.
    types: tuple[str, ...]
    via: str
    #: An update registers only if it changes some other column than these. None: it always does.
    ignored: tuple[str, ...] | None = None
    log: Log | None = None

    @property
    def target(self) -> str:
        """Our table, which it writes to."""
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
    def is_mendable(self) -> bool:
        return self in (Fault.MISSING, Fault.DISABLED, Fault.OUTDATED)


class Triggers(ABC):
    #: Whether installed triggers follow the host's schema changes.
    survive_migrations: bool

    @abstractmethod
    def installed(self) -> set[str]:
        """The names of the watches that are in the database."""

    @abstractmethod
    def newer(self) -> set[str]:
        """Those of them that a later release has installed."""

    @abstractmethod
    def fault(self, watch: Watch) -> Fault | None: ...

    def can_read(self, watch: Watch) -> bool:
        """False if one of its columns is of a kind that triggers cannot read."""
        return True

    @abstractmethod
    def install(self, watch: Watch) -> None:
        """Create or mend. Call it inside `alter`."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Call it inside `alter`."""

    @abstractmethod
    def alter(self, change: Callable[[], None]) -> None:
        """Run `change` atomically, one at a time, holding no table while it waits. May raise TableUnavailable."""

    def read_committed(self) -> None:  # noqa: B027
        """If the transaction has not yet run a statement, let each one see what others have committed."""

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Read committed, whatever the database's default, unless it is a part of the caller's transaction."""
        with transaction.atomic():
            self.read_committed()
            yield

    def oldest_writer(self) -> int:
        """No queue row that is still to be committed has a lower `xid`."""
        return 0

    @abstractmethod
    def muted(self, bus_ids: Collection[int] | None) -> AbstractContextManager[None]:
        """An atomic block whose writes register nothing on these buses; None means all."""

    @abstractmethod
    def context(self, change: Callable[[str], str]) -> AbstractContextManager[None]:
        """An atomic block whose logged changes carry a text, which `change` makes of the one in force."""

    @abstractmethod
    def statement_context(self, change: Callable[[str], str]) -> AbstractContextManager[None]:
        """Likewise for a single statement, without a savepoint or a longer transaction."""

    @abstractmethod
    def trace_context(
        self, text: str, cursor: CursorWrapper, parameters: Any, *, many: bool
    ) -> AbstractContextManager[None]:
        """Around one call of this cursor, whose rows in the queue and the log then carry the text."""

    @abstractmethod
    def condition_fault(self, watch: Watch) -> str:
        """Why a trigger cannot evaluate its log's filter, or nothing."""

    @abstractmethod
    def writes_exact_keys(self, internal_type: str) -> bool:
        """Whether a trigger's text for a plain key of this type is Python's."""
