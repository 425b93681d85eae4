"""The processing loop of one worker: it claims batches of a size that suits the handler, and processes them."""

import copy
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from time import monotonic

from django.db import DatabaseError
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db import connections
from exchange.errors import ExchangeError, SchemaError, details, summary
from exchange.incoming.batch import BatchImport, Restart
from exchange.incoming.claims import abandon, claim_batch, due_messages
from exchange.incoming.decoding import Decoder
from exchange.incoming.positions import note
from exchange.incoming.replica.batch import ReplicaImport, handles_sets
from exchange.leases.holder import Holder, Role
from exchange.leases.lease import Lease
from exchange.models import Claim, Subscription, SubscriptionState

_SLOTS = 256
# Batches last about this long, so that a slow handler's work is shared out and its locks are brief.
_BATCH_SECONDS = 0.4
_LARGEST_SET = 2000
# Each message has a savepoint, and PostgreSQL slows down past 64 of them in a transaction.
_LARGEST_BATCH = 50
# A serialization failure is no message's fault. It costs no attempt unless this many come in a row.
_FREE_CONFLICTS = 20


class SubscriptionTaken(ExchangeError):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__(
            gettext_noop('"%(subscription)s" is exclusive, and another worker has it. Stop one, or pick "failover".')
            % {"subscription": subscription}
        )


@contextmanager
def processor_for(
    subscription: Subscription, holder: Holder, stop: threading.Event, *, alone: bool = False
) -> Iterator["Processor | None"]:
    """Take a worker slot and yield its Processor. Yields None if the mode, or `alone`, allows no further worker."""
    with holder.lease(Role.PROCESSING, subscription, slots=1 if alone or subscription.is_serial else _SLOTS) as lease:
        yield _start(subscription, lease, stop) if lease else None


def _start(subscription: Subscription, lease: Lease, stop: threading.Event) -> "Processor":
    """Build the Processor. A failure here belongs to no message, so it is stored for the subscription's page."""
    try:
        processor = Processor(subscription, lease, stop)
    except Exception as error:
        note(subscription, processing_error=summary(error))
        raise
    # Keep a registry's error until a batch succeeds: nothing else shows that the registry answers again.
    if not (subscription.needs_registry and due_messages().filter(subscription=subscription).exists()):
        _clear_error(subscription)
    return processor


def _clear_error(subscription: Subscription) -> None:
    if SubscriptionState.objects.filter(subscription=subscription).exclude(processing_error="").exists():
        note(subscription, processing_error="")


class Processor:
    def __init__(self, subscription: Subscription, lease: Lease, stop: threading.Event) -> None:
        self.subscription = subscription
        self.lease = lease
        self.stop = stop
        #: How many messages went to each status.
        self.counts = Counter[str]()
        self.handler = subscription.handler_class()()
        self.handler.subscription = subscription
        self.handler.parameters = copy.deepcopy(subscription.handler.parameters)
        self._decoder = Decoder(subscription)
        self._size = 1
        self._conflicts = 0
        self._runs_alone = False
        self._alternately = cycle((False, True))
        self._largest = _LARGEST_SET if handles_sets(self.handler) else _LARGEST_BATCH
        if not db.database().checks_early and not handles_sets(self.handler):
            # Foreign keys are checked only at the commit, so one bad message would roll back the others.
            self._largest = 1

    def step(self, up_to: int | None = None) -> bool:
        """Process one batch. Returns False if nothing could be processed now. Raises SchemaError."""
        self.lease.check()
        claim = claim_batch(self.subscription, self.lease, self._size, up_to, past_hot_keys=next(self._alternately))
        if claim is None:
            return False
        self.lease.on_hang["batch"] = lambda error: self._abandon(claim, error)
        try:
            self._decoder.fetch_schemas(claim.messages)
            started = monotonic()
            with self.lease.timed():
                batch = self._process(claim)
            if self.subscription.needs_registry:
                _clear_error(self.subscription)
        except SchemaError as error:
            with db.database().transaction():
                claim.delete()  # A claim that is left behind would look like a crash.
                note(self.subscription, processing_error=summary(error))
            raise
        except DatabaseError as error:
            if db.database().is_outage(error):
                raise
            self._after_rollback(claim, error)
            return True
        finally:
            connections.release()
        self._conflicts = 0
        self.counts += batch.counts
        fitting = batch.counts.total() * _BATCH_SECONDS / (monotonic() - started)
        self._size = max(1, min(int(fitting), 4 * self._size, self._largest))
        return True

    def _process(self, claim: Claim) -> BatchImport:
        kind = ReplicaImport if handles_sets(self.handler) else BatchImport
        end = monotonic() + 2 * _BATCH_SECONDS
        batch = kind(
            self.handler, self._decoder, lambda: self.stop.is_set() or monotonic() > end, is_alone=self._runs_alone
        )
        try:
            batch.process(claim, self.lease, list(self.subscription.muted_buses.values_list("pk", flat=True)))
        except Restart:
            self._runs_alone = True
            return self._process(claim)
        self._runs_alone = batch.had_to_be_alone  # The next batch is likely to need the same.
        return batch

    def _after_rollback(self, claim: Claim, error: DatabaseError) -> None:
        if db.database().is_serialization_failure(error) and self._conflicts < _FREE_CONFLICTS:
            self._conflicts, self._size = self._conflicts + 1, 1
            with db.database().transaction():
                claim.delete()
        else:
            self._abandon(claim, error)

    def _abandon(self, claim: Claim, error: Exception) -> None:
        with db.database().transaction():
            abandon(self.subscription, claim, details(error))
