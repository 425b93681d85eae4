"""A one-off import, for the command, the schedule and the button: receive to the topic's end, and process."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from django.db import connection, connections
from django.db.models import Max
from django.utils.translation import gettext_noop

from exchange import db
from exchange.errors import ExchangeError, FlowHeld, SchemaError
from exchange.flows.holds import processing_hold, receiving_hold
from exchange.incoming.claims import due_messages
from exchange.incoming.processing import Processor, SubscriptionTaken, processor_for
from exchange.incoming.receiving import Receiver
from exchange.incoming.replica import dependencies
from exchange.incoming.replica.batch import handles_sets
from exchange.leases.holder import Holder
from exchange.models import IncomingMessage, Subscription

_POLL = 0.05
_LARGE_BACKLOG = 5000
_RETRYING = IncomingMessage.Status.RETRYING


@dataclass
class Drained:
    """The result of one call of `consume`."""

    received: int = 0
    #: How many messages went to each status.
    counts: Counter[str] = field(default_factory=Counter)
    #: What was left undone, and why.
    notes: list[str] = field(default_factory=list)


def consume(
    subscription: Subscription, *, scheduled: bool = False, on_hang: Callable[[ExchangeError], None] | None = None
) -> Drained:
    """Receive up to the topics' present end, and process the messages that are due.

    A scheduled call does nothing while another worker is processing. Raises FlowHeld, SubscriptionTaken,
    KafkaUnavailable and SchemaError.
    """
    no_receiving = "" if subscription.is_local else receiving_hold(subscription)
    no_processing = processing_hold(subscription)
    if no_processing and (no_receiving or subscription.is_local):
        raise FlowHeld(no_processing)
    drained = Drained(notes=[reason for reason in (no_receiving, no_processing) if reason])
    with (
        Holder(on_hang) as holder,
        processor_for(subscription, holder, threading.Event(), alone=scheduled) as processor,
    ):
        if processor is None:
            if scheduled:
                return drained
            if subscription.mode == Subscription.Mode.EXCLUSIVE:
                raise SubscriptionTaken(subscription)
            drained.notes.append(gettext_noop("Another worker is processing."))
        if not (scheduled or no_processing):
            with db.database().transaction():  # The person who asks may have just added a missing row.
                dependencies.look_again(subscription.messages.all())
        drain = _Drain(subscription, None if no_processing else processor, holder, drained)
        if subscription.is_local or no_receiving:
            drain.process_due()
        else:
            drain.receive_and_process()
    if drain.outage:
        raise drain.outage
    if processor:
        drained.counts = processor.counts
        if (waits := drained.counts[_RETRYING]) and handles_sets(processor.handler):
            # Most messages that waited for a row have been written since, so count those that still wait.
            drained.counts[_RETRYING] = subscription.messages.filter(status=_RETRYING)[:waits].count()
    return drained


@dataclass
class _Drain:
    subscription: Subscription
    processor: Processor | None
    holder: Holder
    drained: Drained
    #: Ends the receiving.
    stop: threading.Event = field(default_factory=threading.Event)
    #: A schema error ends the processing. Receiving goes on, since it needs no registry.
    outage: SchemaError | None = None

    def receive_and_process(self) -> None:
        receiver = Receiver(self.subscription, self.stop)
        while True:
            try:
                reached_end = self._receive(receiver)
            except Exception:
                self.process_due()  # The inbox needs no Kafka.
                raise
            self.drained.received = receiver.received
            made_room = self.process_due()
            if reached_end:
                return
            if not made_room:
                self.drained.notes.append(gettext_noop("The inbox is full, so the rest stays in Kafka."))
                return

    def process_due(self) -> bool:
        """Process the due messages, and return whether there were any.

        Messages that arrive meanwhile are left, or this would never return on a busy queue.
        """
        last = IncomingMessage.objects.aggregate(last=Max("pk"))["last"] or 0
        worked = self._step(last)
        if worked and self._is_worth_sharing():
            self._share(last)
        while self._step(last):
            worked = True
        return worked

    def _is_worth_sharing(self) -> bool:
        """Whether to start a second thread for a large backlog.

        A replica's batch spends half its time in the database, so two threads overlap well. Other handlers may not be
        thread-safe.
        """
        assert self.processor
        may_share = handles_sets(self.processor.handler) and not self.subscription.is_serial
        due = due_messages().filter(subscription=self.subscription)
        has_writers = connection.vendor == "postgresql" and db.database().allows_threads()
        return may_share and has_writers and due[_LARGE_BACKLOG:].exists()

    def _share(self, up_to: int) -> None:
        assert self.processor
        ended = threading.Event()

        def work() -> Counter[str]:
            try:
                with processor_for(self.subscription, self.holder, ended) as second:
                    while second and not ended.is_set() and second.step(up_to):
                        pass
                    return second.counts if second else Counter()
            finally:
                connections.close_all()

        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work)
            try:
                while self._step(up_to):
                    pass
            finally:
                ended.set()
            self.processor.counts += working.result()

    def _step(self, up_to: int | None = None) -> bool:
        if self.processor is None or self.outage:
            return False
        # Read the subscription again, so that a long import notices a pause.
        current = Subscription.objects.get(pk=self.subscription.pk)
        if not current.is_local and receiving_hold(current):
            self.stop.set()
        try:
            return not processing_hold(current) and self.processor.step(up_to)
        except SchemaError as error:
            self.outage = error
            return False

    def _receive(self, receiver: Receiver) -> bool:
        if self.processor is None or not db.database().allows_threads():
            return receiver.receive_to_end()

        def receive() -> bool:
            try:
                return receiver.receive_to_end()
            finally:
                connections.close_all()

        with ThreadPoolExecutor(1) as pool:
            receiving = pool.submit(receive)
            try:
                while not receiving.done():
                    if not self._step():
                        wait([receiving], _POLL)
            except BaseException:
                self.stop.set()
                raise
            return receiving.result()
