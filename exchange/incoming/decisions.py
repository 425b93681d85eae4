"""What an administrator can do with messages. Each function records who did it; the bulk ones return a count."""

from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange import db
from exchange.errors import ExchangeError
from exchange.incoming import inbox, kept_decisions
from exchange.incoming.decoding import Decoder
from exchange.incoming.overtaking import mark_overtaken
from exchange.models import Attempt, IncomingMessage

Status = IncomingMessage.Status

REQUEUED = gettext_noop("Requeued")
CORRECTED = gettext_noop("Corrected and requeued")
AGAIN = gettext_noop("Requeued to be processed again")

FAILED = (Status.DEAD, Status.RETRYING, Status.DISCARDED)
DONE = (Status.PROCESSED, Status.CANCELLED)
OPEN = (Status.NEW, Status.RETRYING, Status.DEAD)

_RESET = {
    "status": Status.NEW,
    "requeued": True,
    "forced": False,
    "text": "",
    "attempts": 0,
    "due_at": None,
    "finished_at": None,
}
_CHUNK = 2000


def requeue(messages: QuerySet[IncomingMessage], by: str) -> int:
    """Try failed messages again from their first attempt. A message that is outdated by now will be cancelled."""
    return _decide(messages, FAILED, by, REQUEUED, _RESET)


def process_again(messages: QuerySet[IncomingMessage], by: str) -> int:
    """Hand finished messages to the handler once more, even if they are old or repeats."""
    mark_overtaken(IncomingMessage.objects.filter(key__in=messages.filter(lane__isnull=False).values("key")))
    return _decide(messages, DONE, by, AGAIN, _RESET | {"forced": True})


def discard(messages: QuerySet[IncomingMessage], by: str) -> int:
    return _decide(
        messages, OPEN, by, "", {"status": Status.DISCARDED, "text": by, "due_at": None, "finished_at": Now()}
    )


def correct(message: IncomingMessage, value: bytes | None, by: str, *, key: bytes | None = None) -> None:
    """Requeue with another value, key or both. The original bytes and the identity stay. Raises ExchangeError."""
    decoder, changes = Decoder(message.subscription), dict(_RESET)
    if value is not None:
        decoder.value(value)
        changes["corrected_value"] = value
    if key is not None:
        decoder.key(key)
        changes |= inbox.key_fields(message.subscription, message.topic, key) | {"overtaken": False}
    if not _decide(IncomingMessage.objects.filter(pk=message.pk), FAILED, by, CORRECTED, changes):
        raise ExchangeError(gettext_noop("Only a message that has failed or was discarded can be corrected."))


def _decide(
    messages: QuerySet[IncomingMessage], statuses: Collection[str], by: str, text: str, changes: dict[str, Any]
) -> int:
    count = 0
    for ids in chunked(list(messages.filter(status__in=statuses).order_by("pk").values_list("pk", flat=True)), _CHUNK):
        with transaction.atomic():
            # The row locks wait for a running batch, and the status is then checked again.
            rows = IncomingMessage.objects.filter(pk__any=ids, status__in=statuses).order_by("pk")
            decided = list(rows.select_for_update().values_list("pk", flat=True))
            count += IncomingMessage.objects.filter(pk__any=decided).update(**changes, blocked=False)
            history = [(pk, str(changes["status"]), text, by) for pk in decided]
            db.database().insert(Attempt, ("message", "status", "text", "by"), history)
            kept_decisions.keep(decided, by)
    return count
