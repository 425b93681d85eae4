"""Edits that concern a whole stream: it is added, removed, moved, or gets other keys or another kind of message."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.edits.consequences import Consequence, Remedy, Weight
from exchange.edits.rules.stream_edit import StreamEdit, has_sent
from exchange.edits.streams import Stream, Streams


def addition(new: Stream) -> Iterator[Consequence]:
    if has_sent(new):
        text = _('%(model)s is sent from now on. "%(topic)s" gets the existing objects only by a backfill.')
        text %= {"model": new.source.model, "topic": new.topic}
        yield Consequence(new.source, text, (Remedy.BACKFILL,), Weight.NOTE)


def removal(edit: StreamEdit, after: Streams) -> Iterator[Consequence]:
    if has_sent(edit.old) or edit.waiting:
        text = _(
            '%(model)s is no longer sent, and its waiting changes are dropped. Its messages stay in "%(topic)s", '
            "where nothing updates or deletes them."
        )
        # Verify reads only the topics that the bus still uses.
        is_used = any((new.bus, new.topic) == (edit.old.bus, edit.old.topic) for new in after.values())
        yield edit.warning(text, *([Remedy.REMOVE_OLD_KEYS] if is_used else []), affects_waiting=True)


def other_kind(edit: StreamEdit) -> Consequence:
    if edit.new.sends_changes:
        text = _(
            '%(model)s goes to "%(topic)s" in Debezium\'s envelope from now on, so its consumers have to read '
            "another format. Objects that wait now are sent as they are, with the op r, or as tombstones."
        )
    else:
        text = _(
            '%(model)s goes to "%(topic)s" as plain objects from now on, so its consumers have to read another '
            "format. Changes that wait now still go in envelopes, followed by the latest state of their objects."
        )
    return edit.warning(text, Remedy.BACKFILL, affects_waiting=True)


def other_topic(edit: StreamEdit) -> Consequence:
    text = _(
        '%(model)s moves to "%(new)s" on the cluster "%(cluster)s", which gets the existing objects only by a '
        'backfill. Its messages stay in "%(topic)s", which gets no more changes, not even the waiting ones.'
    )
    return edit.warning(text, Remedy.BACKFILL, new=edit.new.topic, cluster=edit.new.bus.cluster, affects_waiting=True)


def other_servers(edit: StreamEdit) -> Consequence:
    """Only a note, because a new address most often leads to the same Kafka."""
    text = _('If the new address leads to another Kafka, "%(topic)s" gets the existing objects only by a backfill.')
    return Consequence(edit.new.source, text % {"topic": edit.new.topic}, (Remedy.BACKFILL,), Weight.NOTE)


def other_keys(edit: StreamEdit) -> Consequence:
    text = _(
        '%(model)s gets other keys. Its old keys stay in "%(topic)s" with their last values until they are '
        "removed, and an object appears under its new key only when it changes, or by a backfill."
    )
    if edit.old.sends_changes and edit.keeps_key_format and edit.old.key and edit.new.key:
        waiting = _("Changes that wait are still sent under their old keys.")
    elif edit.keeps_key_format and edit.old.key and edit.new.key:
        waiting = _("A waiting deletion is still sent under its old key.")
    else:
        waiting = _("A waiting deletion does not reach its old key.")
    return edit.warning(f"{text} {waiting}", Remedy.BACKFILL, Remedy.REMOVE_OLD_KEYS, affects_waiting=True)
