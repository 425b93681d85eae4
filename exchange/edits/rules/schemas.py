"""Edits that change a registered schema in a way that consumers may not be able to read."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.edits.consequences import Consequence
from exchange.edits.rules.stream_edit import StreamEdit
from exchange.formats import kinds
from exchange.formats.schemas.format import child as child_path
from exchange.formats.schemas.types import Type
from exchange.models import Bus


def incompatibilities(edit: StreamEdit) -> Iterator[Consequence]:
    """The registry is not asked, since this runs in the edit's transaction."""
    old, new, broken = edit.old, edit.new, set()
    by_topic = old.bus.subject_strategy == new.bus.subject_strategy == Bus.Subjects.TOPIC
    if kinds.needs_registry(old.key_serde) and kinds.needs_registry(new.key_serde) and not edit.keeps_key_format:
        broken.add(_("the key"))
    if old.value_type and new.value_type:
        is_another = by_topic and (old.value_type.name, old.form[0]) != (new.value_type.name, new.form[0])
        broken |= {_("the value")} if is_another else set(_retyped(old.value_type, new.value_type, ""))
    text = _(
        'The schema of %(model)s changes incompatibly in: %(names)s. Consumers of "%(topic)s" may fail. If the '
        "registry refuses it, every run fails and the changes wait. A new topic avoids both."
    )
    yield from edit.warning_about(text, broken, remedies=())


def _retyped(old: Type, new: Type, path: str) -> Iterator[str]:
    """Yields the paths of the fields whose type has changed."""
    if (old.kind, old.precision, old.scale) != (new.kind, new.precision, new.scale):
        yield path or _("the value")
    elif old.item and new.item:
        yield from _retyped(old.item, new.item, path)
    elif old.name == new.name:
        earlier = dict(old.fields)
        for name, kind in new.fields:
            yield from _retyped(earlier.get(name, kind), kind, child_path(path, name))
