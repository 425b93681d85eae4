"""The message that one object would give now. Nothing is sent, and nothing that a hook writes is kept."""

from collections.abc import Iterator
from contextlib import suppress

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext as _

from exchange import db
from exchange.db.reading import is_about_values
from exchange.errors import ExchangeError
from exchange.formats import envelope, jsontext, kinds
from exchange.formats.schemas.registry import MemoryRegistry, Registry
from exchange.mapping.document import Document
from exchange.models import Bus, SentKey, Source
from exchange.outgoing import reading
from exchange.outgoing.batch import NEVER_SENT, Entry, MessageStatus
from exchange.outgoing.concealing import concealed
from exchange.outgoing.dry_run import DryRun, undone
from exchange.outgoing.encoder import location
from exchange.outgoing.headers import CloudEvents, ce_source
from exchange.outgoing.hooks import source_view
from exchange.outgoing.sent_keys import message_key
from exchange.plugins.changes import SourceView

#: `run.started_by`, by which a handler can tell a preview from a run.
STARTED_BY = "preview"


def preview(source: Source, key: str) -> Entry:
    """Preview the object with this key, or the newest object if the key is empty.

    Raises ExchangeError, and whatever the hooks around the object raise.
    """
    view = source_view(source)
    key = _canonical(view.document, key)
    refusal = _("The handler's before_bus would cancel the run.")
    registry = MemoryRegistry()  # A preview must not register a schema.
    # Rolled back only at the end, so that the object's hooks see what earlier hooks wrote, as they do in a run.
    with (
        undone(),
        DryRun(
            source.bus, list(_usable(source.bus)), STARTED_BY, refusal, transaction.atomic, registry=registry
        ) as dry_run,
    ):
        if source.pk not in dry_run.chosen:
            raise ExchangeError(_("The handler's sources() would leave this model out."))
        view = dry_run.chosen[source.pk]
        if not dry_run.begin(view):
            raise ExchangeError(_("The handler's before_source would pass over this model."))
        (entry,) = dry_run.encode(view, [key])
    if not entry.status:
        _decode(source.bus, entry, registry)
        _complete(source, view, entry)
    return entry


def built_in_message(document: Document, key: str, bus_name: str = "") -> tuple[str, bytes]:
    """An object's key and JSON value under settings that need not be saved.

    Call it in a transaction. Raises ExchangeError.
    """
    key = _canonical(document, key)
    read = reading.load(document, [key])
    rows = read.found.get(key, [])
    try:
        if key in read.failed:
            raise read.failed[key]
        if rows:
            value = jsontext.dumps(document.value(rows))
            return key, _as_read(document, bus_name, value) if document.is_log else value
    except Exception as error:
        if not is_about_values(error):
            raise
        text = _("The export of %(key)s would fail: %(cause)s")
        raise ExchangeError(text % {"key": key, "cause": concealed(error, document, rows)}) from None
    raise ExchangeError(_("No object with the key %(key)s would be sent.") % {"key": key})


def count_matching(document: Document, most: int) -> int:
    """Count the objects that match the filter, up to `most`. Rows that share a key count as one object."""
    rows = document.matching()
    return (rows.values(*document.key.lookups).distinct() if document.is_set else rows)[:most].count()


def _as_read(document: Document, bus_name: str, row: bytes) -> bytes:
    template = envelope.template(bus_name, location(document), is_read=True)
    return template % (b"null", row, b"null", b"%d" % envelope.now(), b"{}", b"r")


def _usable(bus: Bus) -> Iterator[SourceView]:
    """The bus's sources without the broken ones, which do not stop the others in a run either."""
    for source in bus.sources.all():
        with suppress(ValidationError):
            yield source_view(source)


def _canonical(document: Document, text: str) -> str:
    key = document.key
    newest = document.matching().order_by("-pk").values_list(*key.lookups)
    values = key.parse(text) if text else newest.first()
    if values is not None:
        return key.text(values)
    if text:
        problem = _('"%(key)s" is not a key of %(model)s. Give its %(fields)s; several go in a list such as [7,"A"].')
    elif document.filter:
        problem = _("No object of %(model)s matches the filter.")
    else:
        problem = _("%(model)s has no objects yet.")
    raise ExchangeError(problem % {"key": text, "model": document.model._meta.label, "fields": ", ".join(key.lookups)})


def _decode(bus: Bus, entry: Entry, registry: Registry) -> None:
    """Replace a key or value that needs a schema registry to be read with its JSON."""
    for part, name in (("key", bus.key_serde), ("value", bus.value_serde)):
        if kinds.needs_registry(name) and (data := getattr(entry, part)):
            setattr(entry, part, jsontext.dumps(kinds.instance(name, registry).deserialize(data)))


def _complete(source: Source, view: SourceView, entry: Entry) -> None:
    """Add what a run adds to the handler's message: a deleted object's sent key, and the CloudEvents headers."""
    bus = source.bus
    if entry.deleted and bus.has_own_keys():
        sent = SentKey.objects.filter(source=source, key=entry.object_key).order_by("held", "pk").last()
        if sent is None:
            entry.end(MessageStatus.SKIPPED, NEVER_SENT)
            return
        entry.topic, entry.key = sent.topic, message_key(sent)
    CloudEvents(bus, ce_source(bus), int(db.database().clock().timestamp() * 1_000_000)).stamp(view, [entry])
