"""A message as rows (RowChange), and the writes and deletes that make the tables match it (Edit)."""

from __future__ import annotations

from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from django.db.models import Model

from exchange.mapping.keys import Values

if TYPE_CHECKING:
    from exchange.incoming.replica.table import Table
    from exchange.incoming.replica.target import Target

#: Converted values by attribute name.
Fields: TypeAlias = dict[str, Any]


@dataclass(slots=True, eq=False)
class RowChange:
    """The rows that one message gives its key: one for an object, none for a tombstone, any number for a record set."""

    target: Target
    key: Values
    sent: list[Any]
    rows: list[Fields]
    is_set: bool
    #: The fields that the sender has a value for, but could not read.
    unavailable: frozenset[str] = frozenset()
    #: The `source` of Debezium's envelope.
    source: Any = None

    @property
    def is_object(self) -> bool:
        return bool(self.rows) and not self.is_set

    def replaces(self, earlier: RowChange) -> bool:
        """Whether this change overwrites everything that the earlier one sets."""
        return not (self.is_object and earlier.is_object) or self.sent[0].keys() >= earlier.sent[0].keys()

    def after(self, earlier: RowChange) -> RowChange:
        """The one change that equals `earlier` followed by this one."""
        if self.replaces(earlier):
            return self
        sent, row = earlier.sent[0] | self.sent[0], earlier.rows[0] | self.rows[0]
        return RowChange(self.target, self.key, [sent], [row], False, self.unavailable.difference(row))


class Resource(NamedTuple):
    """Something that one message writes and another can wait for: usually a row, by its primary key."""

    model: type[Model]
    key: str
    #: The field that `key` is a value of, if it is not the primary key.
    field: str = ""

    @classmethod
    def any_row(cls, model: type[Model]) -> Resource:
        return cls(model, "", "*")

    @property
    def digest(self) -> int:
        text = f"{self.model._meta.db_table} {self.field} {self.key}".encode(errors="surrogatepass")
        return int.from_bytes(sha256(text).digest()[:8], signed=True)

    def __str__(self) -> str:
        return " ".join(filter(None, (self.model._meta.label, self.field and f"with {self.field}", self.key[:100])))


@dataclass(slots=True, eq=False)
class ReplicaRow:
    """A row that is to be written."""

    table: Table
    fields: Fields
    #: Its primary key's text. None until the database has given it one.
    id: str | None = None
    #: None if the table was not asked.
    exists: bool | None = None
    #: For an embedded row whose foreign key is known only once its owner is written: the owner, the name of the foreign
    #: key, and the name of the owner's field that it points at.
    owner: tuple[ReplicaRow, str, str] | None = None
    #: For an embedded row or a member of a record set: whether it is stored under another owner or key at present.
    is_taken: bool = False
    #: Whether the rest of its message may be written without it.
    is_optional: bool = False
    instance: Model | None = None


@dataclass(slots=True, eq=False)
class Edit:
    """What one change does to the tables as they are now."""

    #: Identifies the message key within its subscription, so that other messages can wait for it.
    key: Resource
    change: RowChange
    rows: list[ReplicaRow] = field(default_factory=list)
    #: The rows to delete, each as its table and its primary key's text.
    deletes: list[tuple[Table, str]] = field(default_factory=list)
