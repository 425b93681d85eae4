"""Export orders under which a child is sent before the parent that it refers to."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.edits.consequences import Consequence
from exchange.edits.streams import Stream, Streams
from exchange.mapping.parents import ancestors


def children_first(before: Streams, after: Streams) -> Iterator[Consequence]:
    for bus in dict.fromkeys(new.bus for pk, new in after.items() if before.get(pk) != new):
        own = {new.source.model: new for new in after.values() if new.bus == bus}
        for label, above in ancestors(own).items():
            child = own[label]
            later = [own[name] for name in sorted(above) if own[name].order > child.order]
            if any(not _was_later(parent, child, before) for parent in later):
                text = _(
                    "%(model)s is sent before %(parents)s, which it refers to, so a consumer may get a child without "
                    "its parent. Give it the order %(order)d."
                )
                parents = ", ".join(parent.source.model for parent in later)
                order = max(parent.order for parent in later) + 1
                yield Consequence(child.source, text % {"model": label, "parents": parents, "order": order})


def _was_later(parent: Stream, child: Stream, before: Streams) -> bool:
    old_parent, old_child = before.get(parent.source.pk), before.get(child.source.pk)
    return old_parent is not None and old_child is not None and old_parent.order > old_child.order
