"""Finds an edit's consequences. The caller stores the edit in a transaction, asks here, and may then roll it back.

A new setting of a source needs a field in `Stream`, and a rule if it changes the messages.
"""

from collections.abc import Iterator

from exchange.edits.consequences import Consequence
from exchange.edits.rules import change_log, order, schemas, state, structure, topics
from exchange.edits.rules.stream_edit import StreamEdit, has_sent
from exchange.edits.streams import Streams, streams


def consequences(before: Streams) -> list[Consequence]:
    """Call it in the edit's transaction, with what `streams()` returned before the edit."""
    after = streams()
    removed = [old for pk, old in before.items() if pk not in after]
    found = [consequence for old in removed for consequence in structure.removal(StreamEdit(old, old), after)]
    for pk, new in after.items():
        if (old := before.get(pk)) is None:
            found += structure.addition(new)
        elif old != new:
            found += _of_edited_stream(StreamEdit(old, new))
        found += topics.long_name(old, new)
        found += topics.sharing(new, before, after)
    return found + list(order.children_first(before, after))


def _of_edited_stream(edit: StreamEdit) -> Iterator[Consequence]:
    old, new = edit.old, edit.new
    if not (has_sent(old) or edit.waiting):
        return
    if old.sends_changes != new.sends_changes:
        yield structure.other_kind(edit)
    # A new topic or new keys leave every old message behind, so the finer differences are not listed as well.
    is_moved = (old.cluster_id, old.topic) != (new.cluster_id, new.topic)
    if is_moved:
        yield structure.other_topic(edit)
    elif old.key != new.key or not edit.keeps_key_format:
        yield structure.other_keys(edit)
    elif old.sends_changes and new.sends_changes:
        yield from change_log.differences(edit)
    elif has_sent(old):
        yield from state.differences(edit)
    if not is_moved:
        yield from schemas.incompatibilities(edit)
    if old.cluster_id == new.cluster_id and old.servers.isdisjoint(new.servers):
        yield structure.other_servers(edit)
