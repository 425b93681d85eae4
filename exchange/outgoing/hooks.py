"""Creates handler instances, and calls the hooks that may write to the database."""

import copy
import datetime as dt
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from django.utils.translation import gettext_noop

from exchange import db
from exchange.errors import ExchangeError
from exchange.handlers import ExportHandler, overrides
from exchange.leases.lease import Lease
from exchange.mapping.document import Document
from exchange.models import Bus, Source
from exchange.outgoing.batch import Entry, MessageStatus
from exchange.outgoing.concealing import concealed, concealing
from exchange.plugins.changes import Batch, Metadata, SourceView


def new_handler(bus: Bus, context: dict[str, Any]) -> ExportHandler:
    handler = bus.handler_class()()
    handler.bus = bus
    handler.parameters = copy.deepcopy(bus.handler.parameters) if bus.handler else {}
    handler.context = context
    return handler


def source_view(source: Source, document: Document | None = None) -> SourceView:
    document = document or source.document()
    return SourceView(source.pk, document.model, source.order, source.batch_size, document)


def chosen_sources(answer: Iterable[SourceView | Source]) -> list[SourceView]:
    """Check the result of the handler's `sources()`, and sort it into the order of sending."""
    chosen = [source_view(source) if isinstance(source, Source) else source for source in answer]
    if any(not isinstance(source.batch_size, int) or source.batch_size < 1 for source in chosen):
        raise ExchangeError(gettext_noop("The handler's sources() gave a batch size below 1."))
    return sorted(chosen, key=lambda source: source.order)


def call_hook(lease: Lease, handler: ExportHandler, hook: str, *arguments: Any) -> Any:
    """Call a hook in a transaction whose writes register nothing on the handler's bus.

    Otherwise a hook that marks an object as sent would have it sent again.
    """
    if not overrides(type(handler), hook):
        return getattr(handler, hook)(*arguments)
    # Hooks such as `after_bus` are called even if the lease is lost, so they then run without its time limit.
    with db.triggers().muted([handler.bus.pk]), nullcontext() if lease.error else lease.timed():
        db.locks().adopt(lease.pk)
        return getattr(handler, hook)(*arguments)


def after_objects(lease: Lease, handler: ExportHandler, entries: list[Entry]) -> list[BaseException]:
    """Call `after_object` for each exported entry, and return the errors.

    The batch is committed and will not come again, so one failing call must not prevent the others.
    """
    if not overrides(type(handler), "after_object"):
        return []
    errors: list[BaseException] = []
    for entry in entries:
        if entry.status == MessageStatus.EXPORTED and entry.change:
            try:
                call_hook(lease, handler, "after_object", entry.change, _metadata(entry))
            except Exception as error:
                db.database().reconnect_if_broken()
                errors.append(concealed(error, entry.change.source.document, entry.change.objects))
    return errors


def after_batch(lease: Lease, handler: ExportHandler, source: SourceView, entries: list[Entry]) -> None:
    if entries and overrides(type(handler), "after_batch"):
        changes = [entry.change for entry in entries if entry.change]
        with concealing(source.document, (row for change in changes for row in change.objects)):
            call_hook(lease, handler, "after_batch", Batch(source, changes))


def _metadata(entry: Entry) -> Metadata:
    assert entry.partition is not None
    assert entry.milliseconds is not None
    return Metadata(
        topic=entry.topic,
        partition=entry.partition,
        offset=entry.offset,
        timestamp=dt.datetime.fromtimestamp(entry.milliseconds / 1000, dt.UTC),
        serialized_key_size=-1 if entry.key is None else len(entry.key),
        serialized_value_size=-1 if entry.value is None else len(entry.value),
    )
