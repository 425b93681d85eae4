"""The message that one object would give now. Nothing is sent, and nothing that a hook writes is kept."""

from django.db import transaction
from django.utils.translation import gettext as _

from exchange import db, serdes
from exchange.changes import SourceView
from exchange.errors import ExchangeError
from exchange.ids import message_ids
from exchange.mapping.rows import all_rows
from exchange.models import Address, Source
from exchange.outgoing.headers import ce_source, cloud_event_headers
from exchange.outgoing.hooks import source_view
from exchange.outgoing.outcome import NEVER_SENT, Outcome, Status
from exchange.outgoing.rehearsal import Rehearsal, undone

#: `run.started_by`, by which a handler can tell a preview from a run.
STARTED_BY = "preview"


def preview(source: Source, key: str) -> Outcome:
    """Without a key, of the newest object. Raises ExchangeError, and whatever a hook around the object raises."""
    view = source_view(source)
    key = _canonical(view, key)
    refusal = _("The handler's before_bus would cancel the run.")
    # Undone only at the end, so that the object's hooks see what the earlier ones wrote, as in a run.
    with undone(), Rehearsal(source.bus, STARTED_BY, refusal, transaction.atomic) as rehearsal:
        if not rehearsal.begin(view):
            raise ExchangeError(_("The handler's before_source would pass over this model."))
        with undone():  # Ends the read-only state.
            (outcome,) = rehearsal.compose(view, [key])
    _complete(source, outcome)
    return outcome


def _canonical(source: SourceView, text: str) -> str:
    key = source.document.key
    values = key.parse(text) if text else all_rows(source.model).order_by("-pk").values_list(*key.lookups).first()
    if values is not None:
        return key.text(values)
    if text:
        problem = _('"%(key)s" is not a key of %(model)s. Give its %(fields)s; several go in a list such as [7,"A"].')
    else:
        problem = _("%(model)s has no objects yet.")
    raise ExchangeError(problem % {"key": text, "model": source.model._meta.label, "fields": ", ".join(key.lookups)})


def _complete(source: Source, outcome: Outcome) -> None:
    """Add what a run adds to the handler's message."""
    bus, message = source.bus, outcome.message
    if message is None:
        return
    if outcome.change.deleted and bus.computes_addresses():
        address = Address.objects.filter(source=source, key=outcome.waiting.key).order_by("held", "pk").last()
        if address is None:
            outcome.end(Status.SKIPPED, NEVER_SENT)
            return
        message.topic, message.key = address.topic, None if address.message_key is None else bytes(address.message_key)
    if bus.cloud_events:
        content_type = serdes.registry.get(bus.value_serde).content_type
        common = cloud_event_headers(ce_source(bus), source.model.lower(), content_type)
        sequence = b"%020d" % (db.database().clock().timestamp() * 1_000_000)
        message.headers = {**common, "ce_sequence": sequence, "ce_id": next(message_ids()), **(message.headers or {})}
