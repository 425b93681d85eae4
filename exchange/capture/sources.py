"""What saving or deleting a source, or its bus, does to its triggers and to what is stored under its keys."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.signals import post_delete, post_save, pre_delete, pre_save
from django.dispatch import receiver

from exchange import db
from exchange.capture import editing, matches, triggers
from exchange.capture.rekeying import leave_key
from exchange.db.filters import check_filter
from exchange.flows.purge import purge_on_commit
from exchange.leases.holder import end_leases
from exchange.mapping.filters import by_level
from exchange.mapping.keys import Key
from exchange.models import Bus, Source
from exchange.models.bus import source_cleaned


@receiver(source_cleaned)
def refuse_unreadable(source: Source, **_: Any) -> None:
    if reasons := triggers.refusals(source):
        raise ValidationError(reasons)
    for one in source.document().filters():
        check_filter(one)


@receiver(pre_save, sender=Source)
def remember_stored(instance: Any, **_: Any) -> None:
    db.triggers().read_committed()
    stored = Source.objects.filter(pk=instance.pk).values_list("key_fields", "filter", "mask")
    instance._stored_key_fields, instance._stored_filter, instance._stored_mask = stored.first() or (None, None, None)


@receiver(post_save, sender=Source)
def install_triggers(instance: Any, created: bool, **_: Any) -> None:
    pk, finish = instance.pk, None
    if instance._stored_key_fields not in (None, instance.key_fields):
        old = _old_key(instance)
        if old is None or old.lookups != instance.document().key.lookups:
            end_leases(instance.bus)  # A run that is under way would put old keys back into the queue.
            finish = leave_key(instance, old)
    if not created and (instance._stored_filter, instance._stored_mask) != (instance.filter, instance.mask):
        end_leases(instance.bus)  # A run that is under way would go on sending what is now private.
    _follow_filter(instance, has_new_key=finish is not None)
    editing.synchronise(pk, then=finish)
    # PostgreSQL refuses part of the installation while this transaction has deferred checks on the table, so repeat it.
    transaction.on_commit(lambda: triggers.synchronise([pk]), robust=True)


@receiver(pre_save, sender=Bus)
def remember_bus(instance: Any, **_: Any) -> None:
    db.triggers().read_committed()
    instance._stored = Bus.objects.filter(pk=instance.pk).values_list("handler", "sends").first()


@receiver(post_save, sender=Bus)
def follow_bus(instance: Any, created: bool, **_: Any) -> None:
    if created or instance._stored is None:
        return
    (handler_id, sends), sources = instance._stored, Source.objects.filter(bus=instance.pk)
    if sends != instance.sends:
        # The same edit may go on to correct the sources, so they are checked at its end.
        editing.synchronise(*sources.values_list("pk", flat=True), then=lambda: _require_loggable(sources))
    elif (handler_id is None) != (instance.handler_id is None):
        # A handler may read columns that the document does not, so the triggers must watch those too.
        editing.synchronise(*sources.values_list("pk", flat=True))


@receiver(pre_delete, sender=Source)
def begin_deleting(**_: Any) -> None:
    db.triggers().read_committed()


@receiver(post_delete, sender=Source)
def remove_triggers(instance: Source, **_: Any) -> None:
    # Django has by now deleted all the sources that go together, so their tables are locked in one attempt.
    editing.synchronise(instance.pk, *triggers.orphaned())
    purge_on_commit(Source)


def _require_loggable(sources: QuerySet[Source]) -> None:
    for source in sources.filter(bus__sends=Bus.Sends.CHANGES):
        refuse_unreadable(source)


def _follow_filter(source: Any, *, has_new_key: bool) -> None:
    old, new = (by_level(given or {}).get("", []) for given in (source._stored_filter, source.filter))
    if dict(old) != dict(new) or (has_new_key and new):
        matches.start_scan(source, is_filtered=bool(new), was_unfiltered=source._stored_filter is not None and not old)


def _old_key(source: Any) -> Key | None:
    """None if the model no longer has its fields."""
    try:
        return Source(model=source.model, key_fields=source._stored_key_fields).document().key
    except ValidationError:
        return None
