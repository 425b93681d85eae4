"""Finds `auto_now` fields in a source's messages. They change on every save, so no message is ever a repeat."""

from django.core.exceptions import ValidationError

from exchange.errors import ExchangeError
from exchange.handlers import overrides
from exchange.models import Bus, Source


def sent_auto_now_fields(bus: Bus, source: Source) -> list[str]:
    """The `auto_now` fields that the source sends. Empty if the bus does not cancel repeats anyway."""
    try:
        # If the handler builds the value, there is no telling which fields it uses.
        if not bus.cancels_repeats or overrides(bus.handler_class(), "message_value"):
            return []
        return source.document().auto_now_fields()
    except (ExchangeError, ValidationError):
        return []  # Saving the bus reports these errors.
