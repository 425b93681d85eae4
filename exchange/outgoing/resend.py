"""An administrator's ways of having objects sent again. Each function returns how many objects it registered."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, When
from django.db.models.functions import Length
from django.db.models.lookups import Exact
from more_itertools import chunked

from exchange.capture.registering import register_keys
from exchange.models import JournalRow, MessageHash, OutgoingMessage, Registration, RetryRow, Source

_CHUNK = 5000
# The first release cut a failed object's key to this many characters in the journal.
_CUT_AT = 500


@transaction.atomic
def send_again(hashes: QuerySet[MessageHash]) -> int:
    """Drop the hashes and register their objects."""
    hashes = hashes.exclude(source=None).order_by()
    count = _force(hashes.values_list("source_id", "key").iterator(_CHUNK))
    hashes.delete()
    return count


@transaction.atomic
def retry(registrations: QuerySet[Registration]) -> int:
    """Retry set-aside objects, with a fresh count of attempts."""
    return _force(registrations.filter(attempts__gt=0).values_list("source_id", "key").iterator(_CHUNK))


@transaction.atomic
def resend(messages: QuerySet[OutgoingMessage]) -> int:
    """Send the current state of these messages' objects, even if it repeats their last message."""
    return _force(_objects_of(messages.order_by()))


def _objects_of(messages: QuerySet[OutgoingMessage]) -> Iterator[tuple[int, str]]:
    sources = {(bus, model): pk for pk, bus, model in Source.objects.values_list("pk", "bus_id", "model")}
    released = Exists(JournalRow.objects.filter(pk=OuterRef("row_id"), size=None))
    cut = Case(When(Q(Exact(Length("key"), _CUT_AT), status=JournalRow.Status.FAILED), then=released), default=False)
    for bus, model, key, is_cut in messages.values_list("bus_id", "model", "key", cut).distinct().iterator(_CHUNK):
        if source_id := sources.get((bus, model)):
            yield from ((source_id, whole) for whole in (_completions(source_id, key) if is_cut else [key]))


def _completions(source_id: int, start: str) -> list[str]:
    """The full keys that begin with a cut one.

    A failed object stays registered under its full key, whereas the cut key would match no row and be sent as a
    deletion.
    """
    waiting = Registration.objects.filter(source_id=source_id, via=Registration.EXACT, key__startswith=start)
    return list(waiting.values_list("key", flat=True).distinct())


def _force(objects: Iterable[tuple[int, str]]) -> int:
    count = 0
    for chunk in chunked(objects, _CHUNK):
        keys = defaultdict(list)
        for source_id, key in chunk:
            keys[source_id].append(key)
        # Forced, since a run that is under way may store a hash again.
        for source_id, some in keys.items():
            count += register_keys(source_id, some, forced=True)
            _drop_set_aside(source_id, some)
    return count


def _drop_set_aside(source_id: int, keys: list[str]) -> None:
    """Delete the retries that the new registration replaces. A row that a run has locked is left to that run."""
    rows = RetryRow.objects.filter(source_id=source_id, via=RetryRow.EXACT, attempts__gt=0, key__in=keys)
    RetryRow.objects.filter(pk__in=list(rows.select_for_update(skip_locked=True).values_list("pk", flat=True))).delete()
