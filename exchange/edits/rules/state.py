"""Edits to the messages of a bus that sends the latest state. A backfill replaces the older messages."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.edits.consequences import Consequence, Remedy
from exchange.edits.rules.stream_edit import StreamEdit


def differences(edit: StreamEdit) -> Iterator[Consequence]:
    yield from (*_filter(edit), *_fields(edit), *_masks(edit), *_values(edit))


def _filter(edit: StreamEdit) -> Iterator[Consequence]:
    if edit.old.filter == edit.new.filter:
        return
    if edit.new.filter:
        text = _(
            'The filter of %(model)s changes. Until each object changes, "%(topic)s" lacks those that now match, '
            "and keeps those that no longer do. A backfill sends the missing objects, and tombstones for the "
            "others."
        )
    else:
        text = _(
            '%(model)s loses its filter. "%(topic)s" lacks the objects that the filter kept out, until they change '
            "or a backfill sends them."
        )
    yield edit.warning(text, Remedy.BACKFILL)


def _fields(edit: StreamEdit) -> Iterator[Consequence]:
    old, new = edit.old.fields, edit.new.fields
    if old is None or new is None:
        return
    text = _(
        '%(model)s loses %(names)s. The messages already in "%(topic)s" keep those fields until they are sent again.'
    )
    yield from edit.warning_about(text, (old[path] for path in old.keys() - new.keys()))
    text = _(
        '%(model)s gains %(names)s. The messages already in "%(topic)s" lack those fields until they are sent again.'
    )
    yield from edit.warning_about(text, (new[path] for path in new.keys() - old.keys()))
    text = _(
        '%(model)s renames %(names)s. The messages in "%(topic)s" keep the old names until they are sent again, '
        "so consumers meet both."
    )
    yield from edit.warning_about(text, edit.renamings(old, new))


def _masks(edit: StreamEdit) -> Iterator[Consequence]:
    changed = edit.changed_paths(edit.old.masks, edit.new.masks)
    text = _(
        '%(model)s masks %(names)s. "%(topic)s" keeps the clear values until the objects are sent again, and Kafka '
        "has compacted or deleted their older messages."
    )
    yield from edit.warning_about(text, changed - edit.old.masks.keys())
    text = _(
        '%(model)s masks %(names)s in another way. "%(topic)s" keeps the old form until the objects are sent '
        "again, and Kafka has compacted or deleted their older messages."
    )
    yield from edit.warning_about(text, changed & edit.old.masks.keys() & edit.new.masks.keys())
    text = _('%(model)s no longer masks %(names)s. Whoever reads "%(topic)s" gets the clear values from now on.')
    yield from edit.warning_about(text, changed - edit.new.masks.keys())


def _values(edit: StreamEdit) -> Iterator[Consequence]:
    text = _(
        '%(model)s gets other rows in %(names)s. The messages in "%(topic)s" keep their old lists until they are '
        "sent again."
    )
    yield from edit.warning_about(text, edit.changed_paths(edit.old.narrowings, edit.new.narrowings))
    if edit.old.form != edit.new.form:
        text = _(
            'The handler or the value serde of %(model)s changes. The messages in "%(topic)s" keep their old '
            "form until they are sent again."
        )
        yield edit.warning(text, Remedy.BACKFILL)
