"""Whether two buses that send to one topic would overwrite each other's messages."""

from enum import Enum, auto

from django.db import models

from exchange.edits.streams import Stream
from exchange.formats import kinds


class Clash(Enum):
    """What differs between two buses' streams on one topic."""

    MODELS = auto()
    FILTERS = auto()
    CONTENTS = auto()


def clash_of(one: Stream, other: Stream) -> Clash | None:
    """How two buses' streams would overwrite each other, or None. `Bus.check_sources` checks the sources of one bus."""
    if one.topic != other.topic or one.bus == other.bus or one.topic.endswith("*"):
        return None
    if not (one.document and other.document and one.key and other.key and one.servers & other.servers):
        return None
    if kinds.is_null(one.key_serde) or kinds.is_null(other.key_serde):
        return None
    if one.document.model._meta.db_table == other.document.model._meta.db_table:
        if one.key == other.key and one.filter != other.filter:
            return Clash.FILTERS
        first, second = (
            (each.sends_changes, each.key, each.fields, each.narrowings, each.masks) for each in (one, other)
        )
        return None if first == second else Clash.CONTENTS
    # Random UUID keys of two models never collide, unless one model takes its key from the other.
    parts = [*one.document.key.fields, *other.document.key.fields]
    return None if all(isinstance(part, models.UUIDField) for part in parts) else Clash.MODELS
