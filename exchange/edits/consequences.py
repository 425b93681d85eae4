"""What an edit does to a topic, how serious that is, and what the user can do about it."""

from dataclasses import dataclass, replace
from enum import StrEnum

from django.utils.translation import gettext as _

from exchange.models import LoggedChange, Registration, Source
from exchange.models.entries import count_entries

# At most this many stored rows are counted, so that a long queue does not slow the edit.
_COUNTED_ROWS = 10_000


class Remedy(StrEnum):
    SEND_FIRST = "send_first"
    BACKFILL = "backfill"
    REMOVE_OLD_KEYS = "remove_old_keys"


class Weight(StrEnum):
    #: Shown after the edit is saved.
    NOTE = "note"
    #: A form asks before it saves.
    WARNING = "warning"
    #: A form refuses the edit. A file applies it with a warning, because the first release could write such a file.
    REFUSAL = "refusal"


@dataclass(frozen=True)
class Consequence:
    source: Source
    text: str
    remedies: tuple[Remedy, ...] = ()
    weight: Weight = Weight.WARNING
    #: How many waiting changes the edit affects. It is kept out of `text`, which must not change between the warning
    #: and its confirmation.
    waiting: int = 0
    #: Whether the edited source would overwrite the messages of a source that used the topic first.
    intrudes: bool = False

    def __str__(self) -> str:
        waiting = _("Changes that wait now: %(count)d.") % {"count": self.waiting}
        return f"{self.text} {waiting}" if self.waiting else self.text

    def recounted(self) -> "Consequence":
        """A copy with the waiting changes counted again. "Send first" is dropped if a run has sent them all."""
        waiting = self.waiting and count_waiting(self.source)
        remedies = tuple(one for one in self.remedies if waiting or one != Remedy.SEND_FIRST)
        return replace(self, waiting=waiting, remedies=remedies)


def count_waiting(source: Source) -> int:
    queues = (model._default_manager.filter(source=source.pk) for model in (*Registration.STORED_IN, LoggedChange))
    return sum(count_entries(rows.filter(pk__in=rows.values("pk")[:_COUNTED_ROWS])) for rows in queues)
