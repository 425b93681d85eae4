"""Finds failed messages that are outdated, because a later message with their key has been applied.

The answer comes from the inbox's own rows, so a message that succeeds at once needs no extra write.
"""

from collections import defaultdict
from typing import Any

from django.db.models import Max, Q, QuerySet
from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange.incoming.inbox import key_texts
from exchange.models import IncomingMessage

Status = IncomingMessage.Status

ALREADY_PROCESSED = gettext_noop("Message already processed")
# A message that was cancelled as a repeat counts as applied: its content is the key's present state.
_APPLIED = Q(status=Status.PROCESSED) | Q(status=Status.CANCELLED, text=ALREADY_PROCESSED)
_MAY_RETURN = Q(status__in=(Status.RETRYING, Status.DEAD, Status.DISCARDED)) | Q(status=Status.NEW, requeued=True)
_COMPARED = ("subscription_id", "lane", "sequenced", "partition", "rewind")
_CHUNK = 2000


def overtaken(ids: list[int]) -> set[int]:
    """The ids of those messages whose key has had a later message applied."""
    if not ids:
        return set()
    rows = IncomingMessage.objects.filter(pk__any=ids, lane__isnull=False)
    fields = ("pk", "offset", "forced", "overtaken", "key", "raw_key", "corrected_key")
    messages = list(rows.values_list(*_COMPARED, *fields, named=True))
    keys = {text for one in messages for text in (one.key, *key_texts(one.corrected_key or one.raw_key or b""))}
    # Filter by the key alone, so that the planner cannot prefer another index.
    applied = IncomingMessage.objects.filter(key__in=keys).values(*_COMPARED)
    latest = defaultdict(list)
    for last in applied.annotate(last_id=Max("pk", filter=_APPLIED), last_offset=Max("offset", filter=_APPLIED)):
        latest[last["subscription_id"], last["lane"]].append(last)
    return {
        one.pk
        for one in messages
        if one.overtaken or any(_is_newer(last, one) for last in latest[one.subscription_id, one.lane])
    }


def mark_overtaken(messages: QuerySet[IncomingMessage]) -> None:
    """Store the `overtaken` flag. Call it before processed messages, the evidence, are deleted or requeued."""
    unmarked = messages.filter(_MAY_RETURN, blocked=False, overtaken=False, lane__isnull=False)
    for ids in chunked(list(unmarked.values_list("pk", flat=True)), _CHUNK):
        IncomingMessage.objects.filter(pk__any=list(overtaken(ids))).update(overtaken=True)


def _is_newer(last: dict[str, Any], message: Any) -> bool:
    if (last["last_id"] or 0) <= message.pk:
        return False
    if last["sequenced"] and message.sequenced and not message.forced:
        return False  # Register compares their `ce_sequence` instead.
    # A rewind brings earlier messages under later ids.
    return not (last["rewind"] and last["partition"] == message.partition and last["last_offset"] < message.offset)
