"""Converts what is stored under a source's old key when its key fields change, so that no queued change is lost."""

import datetime as dt
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from more_itertools import chunked

from exchange import db
from exchange.capture import matches
from exchange.db.reading import reader_class
from exchange.mapping.keys import Key
from exchange.mapping.rows import all_rows
from exchange.models import MessageHash, QueueRow, RetryRow, SentKey, Source, UnconfirmedSend

_ROWS_AT_ONCE = 2000


def leave_key(source: Source, old: Key | None) -> Callable[[], None]:
    """Do the slow part of the conversion now, and return a function to call once writers are locked out.

    `old` is None if the model no longer has the old key's fields.
    """
    pk, via = source.pk, QueueRow.FORMER + ",".join(old.lookups) if old else QueueRow.EVERYTHING

    @db.triggers().atomic()
    def redirect(queue: Any, **conditions: Any) -> None:
        for rows in _in_batches(queue.objects.filter(source=pk, via__in=[queue.EXACT, queue.UNPARSED], **conditions)):
            rows.update(via=via)

    def finish() -> None:
        redirect(QueueRow, xid__gte=oldest_writer)
        redirect(RetryRow, due_at=None)
        # If the caller's transaction is repeatable read, it cannot see the newest rows. Convert those after the commit.
        until = _first_id_at(db.database().clock())
        transaction.on_commit(lambda: redirect(QueueRow, xid__gte=oldest_writer, pk__lt=until), robust=True)

    oldest_writer = db.triggers().oldest_writer()
    for queue in (QueueRow, RetryRow):
        redirect(queue)
    for model in (MessageHash, UnconfirmedSend):
        _delete(model.objects.filter(source_id=pk))
    if old:
        _move_sent_keys(source, old)
    else:
        _delete(SentKey.objects.filter(source_id=pk))
    return finish


def _move_sent_keys(source: Source, old: Key) -> None:
    """Store the sent keys under the objects' new keys.

    A deleted object keeps its old key, as its queued deletion does.
    """
    document, stored = source.document(), SentKey.objects.filter(source_id=source.pk).order_by("pk")
    last = stored.values_list("pk", flat=True).last() or 0
    done = 0
    while sent := list(stored.filter(pk__gt=done, pk__lte=last)[:_ROWS_AT_ONCE]):
        done = sent[-1].pk
        values = [parsed for one in sent if (parsed := old.parse(one.key)) is not None]
        # The rollback releases the lock on the host's table. The edit must not hold that while it waits for other
        # locks.
        with transaction.atomic():
            matching = map(all_rows(document.model).filter, old.filters(values))
            new = {was: now for rows in matching for was, now in reader_class().key_texts(rows, old, document.key)}
            transaction.set_rollback(True)
        SentKey.objects.filter(pk__in=[one.pk for one in sent]).delete()
        for one in sent:
            one.key = new.get(one.key) or one.key
        SentKey.objects.bulk_create(sent, ignore_conflicts=True)
        # An object that has just stopped matching the filter still needs a tombstone, and the new scan would miss it.
        matches.remember(source.pk, [one.key for one in sent])


def _delete(rows: QuerySet[Any]) -> None:
    for some in _in_batches(rows):
        some.delete()


def _in_batches(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    for ids in chunked(rows.values_list("pk", flat=True).iterator(), _ROWS_AT_ONCE):
        yield rows.model.objects.filter(pk__in=ids)


def _first_id_at(time: dt.datetime) -> uuid.UUID:
    return uuid.UUID(bytes=int(time.timestamp() * 1e6).to_bytes(7) + bytes(9))
