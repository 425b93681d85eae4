"""Edits to the messages of a bus that sends every change."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.edits.consequences import Consequence, Remedy
from exchange.edits.rules.stream_edit import StreamEdit


def differences(edit: StreamEdit) -> Iterator[Consequence]:
    yield from (*_logged_changes(edit), *_logged_rows(edit))


def _logged_changes(edit: StreamEdit) -> Iterator[Consequence]:
    if edit.old.filter != edit.new.filter:
        text = _(
            "The filter of %(model)s changes, but only for later changes: those that wait are sent all the same. "
            'A backfill sends the objects that now match to "%(topic)s", and withdraws those that no longer do.'
        )
        yield edit.warning(text, Remedy.BACKFILL, affects_waiting=True)
    if edit.old.watched != edit.new.watched and edit.new.watched:
        text = _(
            "An update of %(model)s is logged only if it changes one of: %(names)s. Other updates never reach "
            '"%(topic)s". Changes that wait are sent all the same.'
        )
        yield edit.warning(text, names=", ".join(sorted(edit.new.watched)))


def _logged_rows(edit: StreamEdit) -> Iterator[Consequence]:
    """A backfill replaces no earlier message of a change log, so most of these warnings offer no remedy."""
    old, new = edit.old.fields, edit.new.fields
    if old is not None and new is not None:
        text = _(
            '%(model)s gains %(names)s. The changes already in "%(topic)s", and those that wait, lack the new fields.'
        )
        yield from edit.warning_about(text, (new[path] for path in new.keys() - old.keys()))
        text = _(
            '%(model)s loses %(names)s, also in the changes that wait. The messages already in "%(topic)s" keep '
            "those fields."
        )
        yield from edit.warning_about(text, (old[path] for path in old.keys() - new.keys()), remedies=())
        text = _(
            '%(model)s renames %(names)s, also in the changes that wait. The messages already in "%(topic)s" keep '
            "the old names."
        )
        renamed = edit.renamings(old, new)
        yield from edit.warning_about(text, renamed, remedies=())
    changed = edit.changed_paths(edit.old.masks, edit.new.masks)
    text = _(
        '%(model)s masks %(names)s anew, also in the changes that wait. The messages already in "%(topic)s" keep '
        "the values that they were sent with, until Kafka deletes them."
    )
    yield from edit.warning_about(text, changed & edit.new.masks.keys(), remedies=())
    text = _(
        '%(model)s no longer masks %(names)s. Whoever reads "%(topic)s" gets the clear values from now on, also '
        "those of the changes that wait."
    )
    yield from edit.warning_about(text, changed - edit.new.masks.keys(), remedies=())
    if edit.old.form != edit.new.form:
        text = _(
            "The handler or the value serde of %(model)s changes, also for the changes that wait. The messages "
            'already in "%(topic)s" keep their old form.'
        )
        yield edit.warning(text, affects_waiting=True)
