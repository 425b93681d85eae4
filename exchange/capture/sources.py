"""What saving or deleting a source does to its triggers and to what is stored under its keys."""

import datetime as dt
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.signals import post_delete, post_save, pre_delete, pre_save
from django.dispatch import receiver

from exchange import db
from exchange.capture import editing, triggers
from exchange.chunks import chunks
from exchange.leases.holder import end_leases
from exchange.models import MessageHash, QueueRow, Registration, RetryRow, SentKey, Source, UnconfirmedSend
from exchange.models.bus import source_cleaned
from exchange.operations.purge import purge_on_commit

_ROWS_AT_ONCE = 2000


@receiver(source_cleaned)
def refuse_unreadable(source: Source, **_: Any) -> None:
    if reasons := triggers.refusals(source):
        raise ValidationError(reasons)


@receiver(pre_save, sender=Source)
def remember_key(instance: Any, **_: Any) -> None:
    db.triggers().read_committed()
    stored = Source.objects.filter(pk=instance.pk).values_list("key_fields", flat=True)
    instance._stored_key_fields = stored.first()


@receiver(post_save, sender=Source)
def install_triggers(instance: Any, **_: Any) -> None:
    pk, old_key = instance.pk, _replaced_key(instance)
    if old_key:
        end_leases(instance.bus)  # A run that is under way would put old keys back into the queue.
    editing.synchronise(pk, then=_leave_key(pk, old_key) if old_key else None)
    # PostgreSQL refuses a part of the installation while this transaction has checks pending on a table.
    transaction.on_commit(lambda: triggers.synchronise([pk]), robust=True)


@receiver(pre_delete, sender=Source)
def begin_deleting(**_: Any) -> None:
    db.triggers().read_committed()


@receiver(post_delete, sender=Source)
def remove_triggers(instance: Source, **_: Any) -> None:
    # Django has by now deleted all the sources that go together, so their tables are locked in one attempt.
    editing.synchronise(instance.pk, *triggers.orphaned())
    purge_on_commit(Source)


def _replaced_key(source: Any) -> str:
    """The lookups of the key that the source had, as a `via`, if it now has another."""
    if source._stored_key_fields in (None, source.key_fields):
        return ""
    try:
        old = Source(model=source.model, key_fields=source._stored_key_fields).document().key.lookups
    except ValidationError:
        old = (Registration.EVERYTHING,)
    return "" if old == source.document().key.lookups else ",".join(old)


def _leave_key(pk: int, old_key: str) -> Callable[[], None]:
    """Does the long part at once, and returns the rest, which has to wait until writers are locked out."""

    @db.triggers().atomic()
    def redirect(queue: Any, **conditions: Any) -> None:
        # Changes that wait under the old key now lead to their rows, as a child's do.
        for rows in _in_batches(queue.objects.filter(source=pk, via__in=[queue.EXACT, queue.UNPARSED], **conditions)):
            rows.update(via=old_key)

    def finish() -> None:
        redirect(QueueRow, xid__gte=oldest_writer)
        redirect(RetryRow, due_at=None)
        # A caller's repeatable read has not seen the last ones.
        until = _first_id_at(db.database().clock())
        transaction.on_commit(lambda: redirect(QueueRow, xid__gte=oldest_writer, pk__lt=until), robust=True)

    oldest_writer = db.triggers().oldest_writer()
    for queue in (QueueRow, RetryRow):
        redirect(queue)
    for model in (MessageHash, SentKey, UnconfirmedSend):
        for rows in _in_batches(model.objects.filter(source_id=pk)):
            rows.delete()
    return finish


def _in_batches(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    for ids in chunks(rows.values_list("pk", flat=True).iterator(), _ROWS_AT_ONCE):
        yield rows.model.objects.filter(pk__in=ids)


def _first_id_at(time: dt.datetime) -> uuid.UUID:
    return uuid.UUID(bytes=int(time.timestamp() * 1e6).to_bytes(7) + bytes(9))
