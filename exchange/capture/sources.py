"""What saving or deleting a source does to its triggers and to what is stored under its keys."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models.signals import post_delete, post_save, pre_save
from django.dispatch import receiver

from exchange.capture import triggers
from exchange.models import Address, Backfill, Doubt, MessageHash, QueueRow, Registration, RetryRow, Source


@receiver(pre_save, sender=Source)
def remember_key(instance: Any, **_: Any) -> None:
    stored = Source.objects.filter(pk=instance.pk).values_list("key_fields", flat=True)
    instance._stored_key_fields = stored.first()


@receiver(post_save, sender=Source)
def install_triggers(instance: Any, **_: Any) -> None:
    pk = instance.pk
    triggers.synchronise([pk])
    # PostgreSQL refuses a part of the installation while this transaction has checks pending on a table.
    transaction.on_commit(lambda: triggers.synchronise([pk]), robust=True)
    if instance._stored_key_fields not in (None, instance.key_fields):
        _change_key(instance, instance._stored_key_fields)


@receiver(post_delete, sender=Source)
def remove_triggers(instance: Source, **_: Any) -> None:
    triggers.synchronise([instance.pk])
    for model in (QueueRow, RetryRow, MessageHash, Address, Doubt, Backfill):
        model.objects.filter(source_id=instance.pk).delete()


def _change_key(source: Source, old_fields: list[str]) -> None:
    try:
        old = Source(model=source.model, key_fields=old_fields).document().key.lookups
    except ValidationError:
        old = (Registration.EVERYTHING,)
    if old == source.document().key.lookups:
        return
    # Changes that wait under the old key now lead to their rows, as a child's do.
    for queue in (QueueRow, RetryRow):
        queue.objects.filter(source=source, via__in=[queue.EXACT, queue.UNPARSED]).update(via=",".join(old))
    for model in (MessageHash, Address, Doubt):
        model.objects.filter(source_id=source.pk).delete()
