"""A continuous subscription's two jobs in the worker: receiving and processing."""

import threading
from time import monotonic
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from exchange import db
from exchange.db.compiled import rows_of
from exchange.incoming.claims import due_messages
from exchange.incoming.failures import logger_of
from exchange.incoming.processing import Processor, SubscriptionTaken, processor_for
from exchange.incoming.receiving import Receiver
from exchange.incoming.replica import dependencies
from exchange.leases.job_context import JobContext
from exchange.models import Subscription

_STANDBY = 1
_REFUSED = 60
_BUSY_POLL = 0.01
_HELD_POLL = 0.1


def subscriptions_with_messages() -> set[int]:
    """The ids of the continuous subscriptions that have a due message."""
    return {pk for (pk,) in db.database().query(rows_of(_with_messages, 0))[0]}


def _with_messages(_: int) -> QuerySet[Any]:
    own = Q(subscription=OuterRef("pk"))
    due = Exists(due_messages().filter(own)) | Exists(dependencies.overdue().filter(own))
    return Subscription.objects.filter(due, continuous=True).order_by().values_list("pk")


def receive_continuously(subscription: Subscription, job: JobContext) -> None:
    Receiver(subscription, job.stop).receive_until_stopped()


def process_continuously(subscription: Subscription, job: JobContext) -> None:
    """Process messages whenever some are due, until the job stops."""
    while not job.stop.is_set():
        with processor_for(subscription, job.holder, job.stop) as processor:
            if processor:
                processor.lease.on_hang["job"] = job.abandon
                _serve(processor, job.wanted, job.stop)
                return
        if subscription.mode == Subscription.Mode.EXCLUSIVE:
            logger_of(subscription).error("%s", SubscriptionTaken(subscription))
            job.stop.wait(_REFUSED)
        else:
            job.stop.wait(_STANDBY)


def _serve(processor: Processor, wanted: threading.Event, stop: threading.Event) -> None:
    worked = False
    while not stop.is_set():
        processor.lease.check()
        if not wanted.wait(_STANDBY) or stop.is_set():
            continue
        started = monotonic()
        if processor.step():
            worked = True
        elif worked:
            worked = False
            stop.wait(_BUSY_POLL)
        else:
            # The due messages are all held back or claimed. Scanning many of them is slow, so wait longer.
            stop.wait(max(_HELD_POLL, 5 * (monotonic() - started)))
            wanted.clear()
