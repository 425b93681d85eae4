"""Handler instances, and the hooks that may write."""

import copy
from typing import Any

from exchange import db
from exchange.changes import SourceView
from exchange.handlers import ExportHandler, overrides
from exchange.models import Bus, Source


def new_handler(bus: Bus, context: dict[str, Any]) -> ExportHandler:
    handler = bus.handler_class()()
    handler.bus = bus
    handler.parameters = copy.deepcopy(bus.handler.parameters) if bus.handler else {}
    handler.context = context
    return handler


def source_view(source: Source) -> SourceView:
    document = source.document()
    return SourceView(source.pk, document.model, source.order, source.batch_size, document)


def call_hook(handler: ExportHandler, hook: str, *arguments: Any) -> Any:
    """In a transaction that registers nothing on the handler's bus, or marking an object sent would resend it."""
    if not overrides(type(handler), hook):
        return getattr(handler, hook)(*arguments)
    with db.triggers().muted([handler.bus.pk]):
        return getattr(handler, hook)(*arguments)
