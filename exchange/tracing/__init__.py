"""OpenTelemetry support. Only `messaging` imports the library, and only once the host has imported it."""

import sys
from typing import TYPE_CHECKING

from exchange.conf import options

if TYPE_CHECKING:
    from exchange.tracing.messaging import Spans


def spans() -> "Spans | None":
    """None while tracing is off. Ask once for a batch, since the host may set its provider at any time."""
    # Another thread may be halfway through the import.
    if not hasattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider") or options().OPENTELEMETRY is False:
        return None
    from exchange.tracing.messaging import configured

    return configured()
