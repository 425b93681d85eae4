"""A worker at its seat: claims batches of a size that suits its handler, and processes them."""

import copy
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from time import monotonic

from django.db import DatabaseError, transaction

from exchange import db
from exchange.db.base import LockHolder, Space
from exchange.errors import ExchangeError, details
from exchange.incoming.batch import BatchImport, handles_sets
from exchange.incoming.claims import abandon, claim_batch
from exchange.incoming.decoding import Decoder
from exchange.models import Subscription

SEATS = 256
# Batches last about this long, so that a slow handler's work is shared out and its locks are brief.
_BATCH_SECONDS = 0.4
_LARGEST_SET = 2000
# Each message has a savepoint, and PostgreSQL slows down past 64 of them in a transaction.
_LARGEST_BATCH = 50


class Refused(ExchangeError):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__(f'"{subscription}" is exclusive, and another worker has it. Stop one, or pick "failover".')


@contextmanager
def seated(subscription: Subscription, stop: threading.Event, *, alone: bool = False) -> Iterator["Processor | None"]:
    """Gives None where the mode, or `alone`, allows no further worker."""
    seats = 1 if alone or subscription.is_serial else SEATS
    with db.database().lock_holder() as holder, holder.seat(Space.PROCESSING, subscription.pk, seats) as seat:
        yield None if seat is None else Processor(subscription, stop, holder, seat)


class Processor:
    def __init__(self, subscription: Subscription, stop: threading.Event, holder: LockHolder, seat: int) -> None:
        self.subscription = subscription
        self.stop = stop
        self.holder = holder
        self.seat = seat
        #: How many messages went to each status.
        self.counts = Counter[str]()
        self.handler = subscription.handler_class()()
        self.handler.subscription = subscription
        self.handler.parameters = copy.deepcopy(subscription.handler.parameters)
        self._decoder = Decoder(subscription)
        self._size = 1
        self._alternately = cycle((False, True))
        self._largest = _LARGEST_SET if handles_sets(self.handler) else _LARGEST_BATCH
        if not db.database().checks_early and not handles_sets(self.handler):
            self._largest = 1  # Or one message's broken foreign key would have the others handled twice.

    def step(self, up_to: int | None = None) -> bool:
        """Process one batch. Returns False if nothing could be processed now."""
        self.holder.check()
        claim = claim_batch(self.subscription, self.seat, self._size, up_to, past_hot_keys=next(self._alternately))
        if claim is None:
            return False
        started = monotonic()
        batch = BatchImport(
            self.handler, self._decoder, lambda: self.stop.is_set() or monotonic() > started + 2 * _BATCH_SECONDS
        )
        try:
            batch.process(claim, list(self.subscription.muted_buses.values_list("pk", flat=True)))
        except DatabaseError as error:
            if db.database().is_outage(error):
                raise
            with transaction.atomic():
                abandon(self.subscription, claim, details(error))
            return True
        self.counts += batch.counts
        fitting = batch.counts.total() * _BATCH_SECONDS / (monotonic() - started)
        self._size = max(1, min(int(fitting), 4 * self._size, self._largest))
        return True
