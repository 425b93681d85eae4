"""A subscription's two jobs in the worker."""

import threading
from collections.abc import Callable
from time import monotonic

from django.db.models import Exists, OuterRef

from exchange.db.base import fetch
from exchange.db.compiled import statement
from exchange.incoming.claims import due_messages
from exchange.incoming.failures import logger_of
from exchange.incoming.processing import Processor, Refused, seated
from exchange.incoming.receiving import Receiver
from exchange.models import Subscription

_STANDBY = 1
_REFUSED = 60
_BUSY_POLL = 0.01
_HELD_POLL = 0.1


def work_finder() -> Callable[[], set[int]]:
    """Gives a function that says, in one query, which continuous subscriptions have a message that is due."""
    due = Exists(due_messages().filter(subscription=OuterRef("pk")))
    query = statement(Subscription.objects.filter(due, continuous=True).order_by().values_list("pk"))
    return lambda: {pk for (pk,) in fetch(*query)}


def receive_continuously(subscription: Subscription, wanted: threading.Event, stop: threading.Event) -> None:
    Receiver(subscription, stop).receive_until_stopped()


def process_continuously(subscription: Subscription, wanted: threading.Event, stop: threading.Event) -> None:
    """Process whenever `wanted` is set, until `stop` is. Whoever sets `stop` sets `wanted` as well."""
    while not stop.is_set():
        with seated(subscription, stop) as processor:
            if processor:
                _serve(processor, wanted, stop)
                return
        if subscription.mode == Subscription.Mode.EXCLUSIVE:
            logger_of(subscription).error("%s", Refused(subscription))
            stop.wait(_REFUSED)
        else:
            stop.wait(_STANDBY)


def _serve(processor: Processor, wanted: threading.Event, stop: threading.Event) -> None:
    worked = False
    while not stop.is_set() and wanted.wait() and not stop.is_set():
        started = monotonic()
        if processor.step():
            worked = True
        elif worked:
            worked = False
            stop.wait(_BUSY_POLL)
        else:
            # What is due is held back or claimed. Looking through much of that takes time, so it is done seldom.
            stop.wait(max(_HELD_POLL, 5 * (monotonic() - started)))
            wanted.clear()
