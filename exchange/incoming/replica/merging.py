"""Merges all the pending messages of one key into one edit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from exchange.incoming.register import Item
from exchange.incoming.replica.change import Edit, Resource


class Pending(NamedTuple):
    item: Item
    edit: Edit


@dataclass(slots=True)
class Merged:
    edit: Edit
    #: `kept` are the messages that contribute to the edit. `replaced` are older ones that it overwrites completely.
    kept: list[Item]
    replaced: list[Item] = field(default_factory=list)


def rounds(messages: Iterable[Pending]) -> Iterator[list[Pending]]:
    """Split the messages wherever a key is deleted and then written again.

    The new row must start from its defaults, so the two messages cannot be merged.
    """
    together: list[Pending] = []
    deleted: set[Resource] = set()
    for one in messages:
        if not one.edit.change.rows:
            deleted.add(one.edit.key)
        elif deleted and one.edit.key in deleted:
            yield together
            together, deleted = [], set()
        together.append(one)
    yield together


def merge(messages: Iterable[Pending]) -> list[Merged]:
    by_key = defaultdict(list)
    for one in messages:
        by_key[one.edit.key].append(one)
    return [_of_key(some) if some[1:] else Merged(some[0].edit, [some[0].item]) for some in by_key.values()]


def _of_key(messages: list[Pending]) -> Merged:
    messages.sort(key=lambda one: one.item.stored.pk)
    if len({one.item.subject for one in messages}) == 1 and not any(one.item.stored.forced for one in messages):
        messages.sort(key=lambda one: one.item.sequence)
    (item, edit), *later = messages
    merged = Merged(Edit(edit.key, edit.change), [item])
    for item, edit in later:
        if edit.change.replaces(merged.edit.change):
            merged.replaced += merged.kept
            merged.kept = []
        merged.kept.append(item)
        merged.edit.change = edit.change.after(merged.edit.change)
    return merged
