"""Deletes the verifications of a deleted bus or subscription."""

from typing import Any

from django.db.models.signals import post_delete
from django.dispatch import receiver

from exchange.models import Bus, Subscription


@receiver(post_delete, sender=Bus)
@receiver(post_delete, sender=Subscription)
def purge_verifications(instance: Bus | Subscription, **_: Any) -> None:
    instance.verifications.all().delete()
