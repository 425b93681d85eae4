"""A bus's topics, and the other buses that may write to them."""

from exchange.mapping.topics import covers, with_suffix
from exchange.models import Bus, Source


def default_topic(bus: Bus, source: Source) -> str:
    return with_suffix(bus.topic, source.document().model.__name__.lower()) if bus.has_suffix else bus.topic


def neighbours_of(bus: Bus) -> list[Bus]:
    """The other buses that may write to this bus's topics. Any cluster counts, since two may have the same brokers."""
    others = Bus.objects.exclude(pk=bus.pk).select_related("handler").prefetch_related("sources")
    return [other for other in others if writes_to(other, bus.topic) or writes_to(bus, other.topic)]


def writes_to(bus: Bus, topic: str) -> bool:
    return covers(bus.topic, topic)
