"""The answer to Preview on a bus's page."""

from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext as _

from exchange.errors import ExchangeError, details, storable
from exchange.models import Bus
from exchange.outgoing.preview import preview


def preview_context(bus: Bus, typed: QueryDict) -> dict[str, Any]:
    source = bus.sources.filter(model=storable(typed.get("model", ""))).first()
    if source is None:
        return {"problem": _("The bus does not watch this model any more. Reload the page.")}
    try:
        entry = preview(source, storable(typed.get("key", "")).strip())
    except ExchangeError as error:
        return {"problem": str(error)}
    except ValidationError as error:
        return {"problem": " ".join(error.messages)}
    except Exception as error:  # A handler may raise anything, and the preview exists to show that.
        return {"failure": details(error)}
    if entry.error:
        return {"failure": entry.text}
    message = None if entry.status else entry
    return {
        "source": source,
        "entry": entry,
        "is_decoded": bus.needs_registry,
        "message": message,
        "headers": list(message.own_headers().items()) if message else [],
    }
