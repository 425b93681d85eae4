"""A verification's findings in words, the same in a terminal and on a page."""

from contextlib import suppress
from typing import Any, NamedTuple

from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from exchange.db.scratch import ObjectName, Scratch
from exchange.formats import kinds, serdes
from exchange.incoming.decoded import key_text
from exchange.models import Bus, Subscription, Verification

Kind = Verification.Kind

#: How many keys a report lists for each kind of finding.
SAMPLE = 20
_LONGEST = 200

_MEANINGS = {
    Kind.MISSING: _("The object exists, but Kafka has no message for it, or a tombstone."),
    Kind.STALE: _("The last message differs from what the handler would send now."),
    Kind.ORPHANED: _("Kafka holds a value, but no object has this key any more."),
    Kind.MISPLACED: _("An old value is left in another partition than the key's, where no new message replaces it."),
    Kind.STRAY: _("Kafka holds a value that belongs to no object and no other bus. It is removed only on request."),
    Kind.FOREIGN: _("No object has this key. Left alone."),
    Kind.UNCHECKED: _("The handler fails for the object, or never builds the same value twice. Correct the handler."),
    Kind.WAITING: _("Not in step yet, but already due to be sent."),
    Kind.EXPIRED: _(
        "Kafka has no message for the object, but the topic drops old ones. "
        "To keep them all, make the topic compacted and backfill."
    ),
    Kind.SKIPPED: _("The handler's before_object or sources leaves it out, so whatever Kafka holds stays."),
    Kind.KEYLESS: _("The message has a null key, so it cannot be found again."),
    Kind.UNCLAIMED: _("No object has this key, but a tombstone might delete somebody else's data. Left alone."),
    Kind.GAP: _("Some earlier change of the key was never sent, such as a muted one. A repair cannot bring it back."),
    Kind.OVERWRITTEN: _("The bus's last message is right, but another producer has used the key since. Left alone."),
}
_REPLICA_MEANINGS = {
    Kind.MISSING: _("The key's last message has a row, but the database does not."),
    Kind.STALE: _("The row differs from the key's last message."),
    Kind.ORPHANED: _("The row exists, but the topic says that it should not."),
    Kind.UNCHECKED: _("The row may or may not be right."),
    Kind.WAITING: _("A newer message has come since the verification began."),
    Kind.BEHIND: _("The subscription has still to apply a message for this row. Its page tells why."),
    Kind.EXPIRED: _("No message names the row, but the topic is empty or has lost old messages. Left alone."),
    Kind.UNNAMED: _("No message names the row. It may be local, or its deletion may have been missed. Left alone."),
    Kind.LOCAL: _("No message names the row. Left alone."),
    Kind.DISCARDED: _("The row lacks the key's last message, which an administrator has discarded. Left alone."),
}


class Section(NamedTuple):
    kind: Verification.Kind
    meaning: Any
    number: int
    sample: list[dict[str, str]]

    @property
    def is_difference(self) -> bool:
        return self.kind in Verification.DIFFERENCES

    @property
    def unnamed(self) -> int:
        return self.number - len(self.sample)


def sections(record: Verification) -> list[Section]:
    """A section for each kind of finding that occurred, differences first."""
    meanings = _MEANINGS if record.bus_id else _REPLICA_MEANINGS
    return [
        Section(kind, meanings[kind], record.counts[kind], record.samples.get(kind, []))
        for kind in Kind
        if record.counts.get(kind)
    ]


def sample(flow: Bus | Subscription, models: dict[int, str], scratch: Scratch, kind: str) -> list[dict[str, str]]:
    """The first findings of this kind, for the report. `models` maps an ObjectName's `source` to a model's label."""
    return [
        {
            "topic": destination.topic,
            "key": _printable(_key_text(flow, destination.key, name)) if destination.topic else "",
            "object": _printable(f"{models[name.source]} {name.key}") if name else "",
            "detail": _printable(detail),
        }
        for destination, _kind, name, detail in scratch.findings(kind, SAMPLE)
    ]


def _key_text(flow: Bus | Subscription, key: bytes, name: ObjectName | None) -> str:
    if kinds.has_schema(flow.key_serde):
        # A missing object's key may have a schema that no run has registered yet.
        return key_text(flow, key, name.key if name and isinstance(flow, Bus) and not flow.has_own_keys() else "")
    if kinds.is_integer(flow.key_serde):
        with suppress(ValueError):
            return str(serdes.registry.get(flow.key_serde)().deserialize(key))
    return key.decode(errors="backslashreplace")


def _printable(text: str) -> str:
    """Escape control characters: any producer can write a key, and it may be printed on a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in Truncator(text).chars(_LONGEST))
