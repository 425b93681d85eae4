"""Checks a source that is not saved yet, for the editor: its errors, a sample message, and how many objects match."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db import DatabaseError
from django.http import HttpRequest, QueryDict
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from exchange.admin.outgoing.auto_now import sent_auto_now_fields
from exchange.admin.outgoing.source import setting_field
from exchange.admin.outgoing.source_schemas import as_sent, schemas_context
from exchange.admin.shared import display
from exchange.admin.shared.viewer import BODIES
from exchange.db.time_limit import brief_reading
from exchange.errors import ExchangeError, storable
from exchange.mapping.credentials import is_secret
from exchange.mapping.document import Document
from exchange.models import Bus, Cluster, Handler, Source
from exchange.outgoing.preview import built_in_message, count_matching

SECONDS = 1.0
COUNTED = 10_000


def draft_report(request: HttpRequest) -> dict[str, Any]:
    """Rows are read only if the request has `preview`, and the registry is asked only if it has `schemas`."""
    typed = request.POST
    bus = unsaved_bus(typed)
    if "schemas" in typed:
        return {"html": render_to_string("admin/exchange/source/schemas.html", _schemas(bus, typed))}
    context: dict[str, Any] = {"has_handler": bus.handler is not None, "is_log": bus.sends_changes}
    auto_now = []
    try:
        source = _source(bus, typed)
        auto_now = sent_auto_now_fields(bus, source)
        if "preview" in typed:
            context |= _preview(request.user, bus, source.document(), storable(typed.get("key", "")).strip())
    except ValidationError as error:
        context["faults"] = list(map(storable, error.messages))
    except TimeoutError:
        context["problem"] = _too_slow()
    return {"auto_now": auto_now, "html": render_to_string("admin/exchange/source/preview.html", context)}


def unsaved_bus(typed: QueryDict) -> Bus:
    bus = Bus(name=storable(typed.get("name", "")), idempotent=typed.get("idempotent") == "true")
    for name in ("sends", "topic", "key_serde", "value_serde", "subject_strategy"):
        setattr(bus, name, storable(typed.get(name) or getattr(bus, name)).strip())
    with suppress(ValueError, Cluster.DoesNotExist):
        bus.cluster = Cluster.objects.get(pk=typed.get("cluster", ""))
    with suppress(ValueError, Handler.DoesNotExist):
        bus.handler = Handler.objects.get(pk=typed.get("handler", ""))
    return bus


def _schemas(bus: Bus, typed: QueryDict) -> dict[str, Any]:
    with suppress(ValidationError, TimeoutError):  # The preview request reports these errors.
        return schemas_context(bus, _source(bus, typed))
    return {}


def _source(bus: Bus, typed: QueryDict) -> Source:
    settings = {name: setting_field(name).clean(typed.get(name, "")) for name in Source.DOCUMENT_SETTINGS}
    source = Source(bus=bus, model=storable(typed.get("model", "")), **settings)
    with brief_reading(SECONDS):
        source.clean()
    return source


def _preview(user: Any, bus: Bus, document: Document, key: str) -> dict[str, Any]:
    if not user.has_perm(BODIES):
        return {"problem": _("The settings are valid. A preview needs the permission to see messages' bodies.")}
    if not user.is_superuser and _reads_secrets(document):
        return {"problem": _("Only a superuser may preview a source that reads passwords or tokens.")}
    found: dict[str, Any] = {}
    try:
        with suppress(TimeoutError), brief_reading(SECONDS):
            count = count_matching(document, COUNTED + 1)
            found["count"] = display.number(min(count, COUNTED)) + ("+" if count > COUNTED else "")
        found.setdefault("count", _("too slow to count"))
        with brief_reading(SECONDS):
            message = built_in_message(document, key, bus.name)
        found["key"], found["value"] = as_sent(bus, document, *message)
        found["is_decoded"] = bus.needs_registry
    except ExchangeError as error:
        found["problem"] = storable(str(error))
    except TimeoutError:
        found["problem"] = _too_slow()
    except DatabaseError as error:
        # Its text could quote a value that the source hides.
        found["problem"] = _("The database cannot read this source: %(cause)s.") % {
            "cause": type(error.__cause__ or error).__name__
        }
    return found


def _reads_secrets(document: Document) -> bool:
    sent = (field for _prefix, row in document.rows() for field in row.fields)
    compared = (lookup.field for one in document.filters() for lookup in one.lookups)
    return any(map(is_secret, (*document.key.fields, *sent, *compared)))


def _too_slow() -> str:
    return _("The database took too long, so the preview gave up. Giving an object's key may help.")
