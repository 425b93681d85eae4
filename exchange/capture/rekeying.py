"""What is stored under a source's old key when its key fields change. No waiting change or deletion is lost."""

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
    """Does the long part at once, and returns the rest, which has to wait until writers are locked out.

    `old` is None if the model no longer has its fields.
    """
    pk, via = source.pk, QueueRow.FORMER + ",".join(old.lookups) if old else QueueRow.EVERYTHING

    @db.triggers().atomic()
    def redirect(queue: Any, **conditions: Any) -> None:
        for rows in _in_batches(queue.objects.filter(source=pk, via__in=[queue.EXACT, queue.UNPARSED], **conditions)):
            rows.update(via=via)

    def finish() -> None:
        redirect(QueueRow, xid__gte=oldest_writer)
        redirect(RetryRow, due_at=None)
        # A caller's repeatable read has not seen the last ones.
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
    """A deleted object keeps its old key, under which its deletion waits."""
    document, stored = source.document(), SentKey.objects.filter(source_id=source.pk).order_by("pk")
    last = stored.values_list("pk", flat=True).last() or 0
    done = 0
    while sent := list(stored.filter(pk__gt=done, pk__lte=last)[:_ROWS_AT_ONCE]):
        done = sent[-1].pk
        values = [parsed for one in sent if (parsed := old.parse(one.key)) is not None]
        # The rollback frees the host's table, which the edit must not hold while it waits for others.
        with transaction.atomic():
            matching = map(all_rows(document.model).filter, old.filters(values))
            new = {was: now for rows in matching for was, now in reader_class().key_texts(rows, old, document.key)}
            transaction.set_rollback(True)
        SentKey.objects.filter(pk__in=[one.pk for one in sent]).delete()
        for one in sent:
            one.key = new.get(one.key) or one.key
        SentKey.objects.bulk_create(sent, ignore_conflicts=True)
        # One that has just stopped matching is owed a tombstone, which no scan under the new key would tell.
        matches.remember(source.pk, [one.key for one in sent])


def _delete(rows: QuerySet[Any]) -> None:
    for some in _in_batches(rows):
        some.delete()


def _in_batches(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    for ids in chunked(rows.values_list("pk", flat=True).iterator(), _ROWS_AT_ONCE):
        yield rows.model.objects.filter(pk__in=ids)


def _first_id_at(time: dt.datetime) -> uuid.UUID:
    return uuid.UUID(bytes=int(time.timestamp() * 1e6).to_bytes(7) + bytes(9))
