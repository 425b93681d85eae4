"""Imports that a person asks for in the admin, and django-q2 performs."""

from django.db import transaction
from django.db.models.functions import Now

from exchange import db
from exchange.errors import ExchangeError, summary
from exchange.flows.schedules import queue_task
from exchange.incoming.drain import consume
from exchange.incoming.positions import note, state_of
from exchange.models import Subscription, SubscriptionState


def request_import(subscription: Subscription) -> None:
    note(subscription, requested_at=db.database().clock(), finished_at=None, result={})
    transaction.on_commit(lambda: queue_task("exchange.tasks.perform_import", subscription.pk))


def perform_requested(subscription: Subscription) -> None:
    """The state's `result` gets "received", "counts" and "notes", or "error"."""
    state = state_of(subscription)
    # Match this request only, so that a newer one keeps waiting for its own task.
    request = SubscriptionState.objects.filter(pk=state.pk, requested_at=state.requested_at)
    try:
        drained = consume(subscription)
    except BaseException as error:
        request.update(finished_at=Now(), result={"error": summary(error)})
        if not isinstance(error, ExchangeError):
            raise
    else:
        result = {"received": drained.received, "counts": dict(drained.counts), "notes": drained.notes}
        request.update(finished_at=Now(), result=result)
