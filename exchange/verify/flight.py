"""Which objects a later run is going to send anyway."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

from django.core.exceptions import ValidationError
from django.db import connection
from django.utils.translation import gettext_noop

from exchange.capture.paging import matching_keys
from exchange.capture.registering import key_of_via
from exchange.capture.resolving import affected
from exchange.models import Backfill, LoggedChange, Registration, UnconfirmedSend
from exchange.outgoing.backfill_filter import rows_to_send
from exchange.plugins.changes import SourceView

CHANGED = gettext_noop("A change waits for the next run")
RESEND = gettext_noop("A resend waits for the next run")
SET_ASIDE = gettext_noop("Set aside after a failure")
IN_DOUBT = gettext_noop("Its last message is in doubt")
BACKFILL = gettext_noop("A backfill is under way")

_CHUNK = 1000
_OF_STATE: dict[str, str] = {
    LoggedChange.State.WAITING: CHANGED,
    LoggedChange.State.HELD: SET_ASIDE,
    LoggedChange.State.SENT: IN_DOUBT,
}


def in_flight(source: SourceView, keys: set[str]) -> dict[str, str]:
    """For each of the keys that a later run will send, the reason. Call it under the lease, after reading the objects.

    SQLite has no snapshot, so the order of the queries matters. A write that takes an object out of the reach of an
    indirect registration leaves an exact one, so exact registrations are read last.
    """
    reasons = {key: CHANGED for key in _indirect(source, keys) if key in keys}
    for unconfirmed in UnconfirmedSend.objects.filter(source_id=source.pk).values_list("keys", flat=True).iterator(1):
        reasons |= dict.fromkeys(keys.intersection(unconfirmed), IN_DOUBT)
    exact = Registration.objects.filter(source_id=source.pk, via=Registration.EXACT, key__in=keys)
    for key, attempts, forced in exact.values_list("key", "attempts", "forced").distinct():
        if attempts or forced:
            reasons[key] = SET_ASIDE if attempts else RESEND
        else:
            reasons.setdefault(key, CHANGED)
    for key, state in _logged(source, keys):
        if state or key not in reasons:
            reasons[key] = _OF_STATE[state]
    return reasons


def in_backfill(source: SourceView, keys: set[str]) -> set[str]:
    """The keys that a running backfill covers."""
    under_way = Backfill.objects.filter(source_id=source.pk, finished_at=None, exhausted=False)
    filters = list(under_way.values_list("filter", flat=True))
    if {} in filters:
        return keys
    key, found = source.document.key, set[str]()
    for given in filters:
        with suppress(ValidationError):  # A backfill with an invalid filter sends nothing.
            found.update(
                matching_keys(rows_to_send(source.document, given), key, keys, key, nullcontext, is_loose=True)
            )
    return found


def _logged(source: SourceView, wanted: set[str]) -> Iterator[tuple[str, str]]:
    """The keys that wait in the change log, with their states. A bus that was switched to state still sends them."""
    key, changes = source.document.key, LoggedChange.objects.filter(source_id=source.pk)
    if key.is_plain and connection.vendor != "sqlite":  # Otherwise the trigger may write the key in another form.
        changes = changes.filter(key__in=wanted)
    for text, state in changes.values_list("key", "state").distinct().iterator(_CHUNK):
        if (canonical := key.canonical(text)) in wanted:
            yield canonical, state


def _indirect(source: SourceView, wanted: set[str]) -> Iterator[str]:
    """The keys of the objects that registered changes of embedded rows lead to."""
    registrations = Registration.objects.filter(source_id=source.pk)
    for via in list(registrations.exclude(via=Registration.EXACT).values_list("via", flat=True).distinct()):
        if via not in (Registration.UNPARSED, Registration.WITHDRAWN) and key_of_via(source.model, via) is None:
            yield from wanted  # A run sends every row for a path that it cannot resolve.
            return
        texts = registrations.filter(via=via).values_list("key", flat=True).distinct()
        yield from affected(source, via, texts.iterator(_CHUNK), nullcontext, lambda _key: False)
