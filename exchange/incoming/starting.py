"""Makes "New messages only" count from the moment of saving."""

from contextlib import closing

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange.errors import KafkaUnavailable
from exchange.flows import copy_guard
from exchange.incoming.failures import logger_of
from exchange.incoming.positions import apply_start, has_started
from exchange.kafka.consumer import GroupConsumer
from exchange.models import Subscription

# Seconds. It is short, because the person who saved is waiting.
_TIMEOUT = 5


def start_from_now(pk: int) -> None:
    """Call it after the commit. Where Kafka cannot be asked, the first connection sets the start instead."""
    for subscription in _without_start(Subscription.objects.filter(pk=pk)):
        if cause := _apply(subscription):
            logger_of(subscription).warning("New messages count from its first connection, not from now. %s", cause)


def start_warnings(subscriptions: QuerySet[Subscription]) -> list[str]:
    """A warning for each subscription that `start_from_now` could not give a start."""
    text = _('Kafka could not be asked, so "%(flow)s" counts new messages from its first connection, not from now.')
    return [text % {"flow": subscription} for subscription in _without_start(subscriptions)]


def _without_start(subscriptions: QuerySet[Subscription]) -> list[Subscription]:
    latest = subscriptions.filter(start=Subscription.Start.LATEST, cluster__isnull=False)
    return [subscription for subscription in latest if not has_started(subscription)]


def _apply(subscription: Subscription) -> str:
    """Apply the start. Returns why that failed, or ""."""
    assert subscription.cluster
    if subscription.cluster.paused:
        return gettext_noop('The cluster "%(cluster)s" is paused.') % {"cluster": subscription.cluster}
    if mismatch := copy_guard.mismatch():
        return mismatch
    subscription.timeout = min(subscription.timeout, _TIMEOUT)
    try:
        with closing(GroupConsumer(subscription)) as consumer:
            apply_start(consumer, on_saving=True)
    except KafkaUnavailable as error:
        return str(error)
    return ""
