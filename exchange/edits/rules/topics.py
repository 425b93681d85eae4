"""Topics that a source should not use: the name is too long, or another bus would overwrite its keys."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.edits.clashes import Clash, clash_of
from exchange.edits.consequences import Consequence, Weight
from exchange.edits.streams import Stream, Streams
from exchange.mapping import topics


def long_name(old: Stream | None, new: Stream) -> Iterator[Consequence]:
    if len(new.topic) > topics.LONGEST and not (old and old.topic == new.topic):
        text = _("The topic of %(model)s would have %(length)d characters, and Kafka allows %(most)d. Shorten it.")
        text %= {"model": new.source.model, "length": len(new.topic), "most": topics.LONGEST}
        yield Consequence(new.source, text, weight=Weight.REFUSAL)


def sharing(new: Stream, before: Streams, after: Streams) -> Iterator[Consequence]:
    """Reports clashes with other buses.

    A clash from before the edit is left out, or it would block every other edit of the bus.
    """
    old = before.get(new.source.pk)
    if old == new:
        return
    for pk, other in after.items():
        clash = clash_of(new, other)
        if clash and not (old and pk in before and clash_of(old, before[pk]) == clash):
            weight = Weight.REFUSAL if clash == Clash.MODELS else Weight.WARNING
            if clash == Clash.MODELS:
                text = _(
                    'The bus "%(bus)s" sends %(other)s to "%(topic)s", where equal keys of %(model)s would overwrite '
                    "it. Pick another topic, or a handler with its own message_key."
                )
            elif clash == Clash.FILTERS:
                text = _(
                    'The bus "%(bus)s" sends %(other)s to "%(topic)s" too, with another filter. When an object leaves '
                    "one filter, its tombstone can overwrite the other bus's message. Pick another topic."
                )
            else:
                text = _(
                    'The bus "%(bus)s" sends %(other)s to "%(topic)s" too, with other keys or fields. Where keys are '
                    "equal, each bus overwrites the other's messages."
                )
            names = {"bus": other.bus, "other": other.source.model, "topic": new.topic, "model": new.source.model}
            was_there = pk in before and (before[pk].topic, before[pk].servers) == (other.topic, other.servers)
            yield Consequence(new.source, text % names, weight=weight, intrudes=was_there)
