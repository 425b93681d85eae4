"""What moves along the pipeline: a batch of keys, and then an entry for each key."""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson
from django.utils.translation import gettext_noop

from exchange.kafka.producer import Record
from exchange.models import OutgoingMessage
from exchange.plugins.changes import Change


class MessageStatus:
    """OutgoingMessage's statuses as plain strings: an enum's members are too slow to look up for every object."""

    EXPORTED = OutgoingMessage.Status.EXPORTED.value
    CANCELLED = OutgoingMessage.Status.CANCELLED.value
    SKIPPED = OutgoingMessage.Status.SKIPPED.value
    FAILED = OutgoingMessage.Status.FAILED.value


ALREADY_EXPORTED = gettext_noop("Message already exported")
NEVER_SENT = gettext_noop("Deleted before it was ever sent")
NOT_MATCHING = gettext_noop("No such object matches the source's filter")
NO_TRUNCATE = gettext_noop("A truncate event cannot be sent to this topic. Each row got a tombstone instead")
CHANGE_WAITS = gettext_noop("Not sent, because a waiting change of this object will bring its whole row")
KEY_TAKEN = gettext_noop("Deleted, but another object now has its key")


@dataclass(slots=True)
class KeyBatch:
    keys: list[str]
    #: The ids of the queue rows (or logged changes) that the batch was made from. The commit deletes them.
    rows: list[str]
    #: Whether to send a message even if it repeats the object's last one.
    forced: bool = False
    #: How often these objects have failed before.
    attempts: int = 0
    #: By key, the OpenTelemetry contexts of the writers.
    traces: dict[str, list[str]] | None = None
    #: When the oldest of these changes was written, in milliseconds since 1970.
    written_ms: int | None = None

    def dumps(self) -> bytes:
        return orjson.dumps([self.keys, self.rows, self.forced, self.attempts, self.traces, self.written_ms])

    @classmethod
    def loads(cls, data: bytes | str) -> "KeyBatch":
        return cls(*orjson.loads(data))


@dataclass(slots=True, eq=False)
class Entry(Record):
    """One object or event in the pipeline: its message, and the result of sending it."""

    #: The object's key as text, as the journal shows it.
    object_key: str = ""
    deleted: bool = False
    #: The change that was passed to the handler's hooks. None if the handler has no hooks.
    change: Change | None = None
    #: Tombstones for the message keys that the object was sent under before.
    tombstones: Sequence[Record] = ()
    #: Empty while the message is still to be sent. If it is still empty at the commit, the object stays in the queue.
    status: str = ""
    text: str = ""
    error: BaseException | None = None

    def end(self, status: str, text: str = "") -> None:
        self.status, self.text = status, text


def unsent(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.status]
