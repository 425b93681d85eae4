"""Fields that defeat `idempotent`."""

from django.core.exceptions import ValidationError

from exchange.errors import ExchangeError
from exchange.handlers import overrides
from exchange.models import Bus, Source


def defeating_fields(bus: Bus, source: Source) -> list[str]:
    """The exported `auto_now` fields that keep this bus from ever finding a repeat."""
    try:
        # What a handler puts into a value of its own cannot be told from here.
        if not bus.cancels_repeats or overrides(bus.handler_class(), "message_value"):
            return []
        return source.document().auto_now_fields()
    except (ExchangeError, ValidationError):
        return []  # Saving reports these.
