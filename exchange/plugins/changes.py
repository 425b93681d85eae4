"""What export hooks receive. Each level's headers start as a copy of the level above."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeAlias

from django.db.models import Model

if TYPE_CHECKING:
    from exchange.mapping.document import Document


class Null(Enum):
    NULL = "NULL"

    def __repr__(self) -> str:
        return "NULL"

    def __bool__(self) -> bool:
        return False


NULL = Null.NULL
Headers: TypeAlias = dict[str, str | Null | None]


@dataclass(eq=False)
class RunView:
    started_by: str
    headers: Headers = field(default_factory=dict)


@dataclass(eq=False)
class SourceView:
    pk: int
    model: type[Model]
    order: int
    batch_size: int
    document: Document = field(repr=False)
    headers: Headers = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Change:
    source: SourceView
    key: Any
    objects: list[Any]
    headers: Headers
    key_text: str = field(repr=False)
    #: These are for a bus that sends changes. `op` is "c", "u", "d" or "r", and the rows are as the message has them.
    op: str | None = None
    before: dict[str, Any] | None = field(default=None, repr=False)
    after: dict[str, Any] | None = field(default=None, repr=False)
    #: The envelope's `source`.
    origin: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def object(self) -> Any:
        return self.objects[0] if self.objects else None

    @property
    def deleted(self) -> bool:
        return not self.objects or self.op == "d"


@dataclass(eq=False)
class Batch:
    source: SourceView
    changes: list[Change]


@dataclass(frozen=True)
class Metadata:
    topic: str
    partition: int
    offset: int
    timestamp: dt.datetime
    #: -1 for null, as in Java's RecordMetadata.
    serialized_key_size: int
    serialized_value_size: int
