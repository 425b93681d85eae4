"""Moves messages from Kafka to the inbox. Offsets are committed only after the messages are stored."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import monotonic

from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.locks import Space
from exchange.errors import ExchangeError, KafkaUnavailable, summary
from exchange.incoming import holding, inbox
from exchange.incoming.kept_decisions import kept_for
from exchange.incoming.lag import store_lag
from exchange.incoming.positions import apply_start, group_offsets, note, positions, seeks, start_over, state_of
from exchange.kafka.consumer import GroupConsumer, Offsets, Partition, Received
from exchange.models import Seek, Subscription

_BATCH = 2000
# The inbox is counted again after this many messages.
_RECOUNT_AFTER = 10_000
_FULL_POLL = 0.1
# Leave the group once the inbox has been full for this many seconds: a member that does not poll holds up rebalances.
_FULL_FOR = 3
_LAG_EVERY = 15
_IDLE_LOOK = 1


class _Moved(Exception):
    """A rewind or a recreated topic has changed the offsets to read from."""


class _Full(Exception):
    """The inbox has stayed at its limit."""


class Receiver:
    """Reads one subscription's topics. Its methods raise KafkaUnavailable, and store the cause for the admin."""

    def __init__(self, subscription: Subscription, stop: threading.Event) -> None:
        self.subscription = subscription
        self.stop = stop
        self.received = 0
        self._ends: Offsets | None = None
        self._room = 0
        self._next_count = 0.0
        self._rewinds = 0
        self._was_full = False
        self._has_decisions = False
        self._seeks: dict[Partition, Seek] = {}

    def receive_to_end(self) -> bool:
        """Receive up to where the topics ended at the first call. Returns False if the inbox filled up first."""
        while True:
            try:
                with self._connected() as consumer:
                    self._catch_up(consumer)
                    store_lag(consumer)
                return True
            except _Moved:
                self._ends = None
            except _Full:
                return False

    def receive_until_stopped(self) -> None:
        while not self.stop.is_set():
            try:
                with self._connected() as consumer:
                    self._follow(consumer)
            except _Moved:
                continue
            except _Full:
                while not self.stop.wait(_IDLE_LOOK) and holding.room(self.subscription) <= 0:
                    pass

    @contextmanager
    def _connected(self) -> Iterator[GroupConsumer]:
        try:
            with closing(GroupConsumer(self.subscription)) as consumer:
                apply_start(consumer)
                state = state_of(self.subscription)
                self._rewinds, self._was_full = state.rewinds, state.is_full
                yield consumer
        except ExchangeError as error:
            note(self.subscription, error=summary(error))
            raise

    def _catch_up(self, consumer: GroupConsumer) -> None:
        if self._ends is None:
            self._ends = consumer.ends(consumer.partitions())
        ends, known = self._ends, positions(consumer, self._ends)
        patience = self.subscription.timeout + consumer.takeover_seconds
        deadline, joined = monotonic() + patience, False
        while any(known[partition] < end for partition, end in ends.items()) and not self.stop.is_set():
            if monotonic() > deadline:
                raise KafkaUnavailable(
                    gettext_noop(
                        'The group "%(group_id)s" has read nothing for %(patience)s s. Check that no other program '
                        "is a member of it."
                    )
                    % {"group_id": self.subscription.group_id, "patience": patience}
                )
            if not joined:
                consumer.join(partial(self._starts, consumer))
                joined = True
            # If nothing arrives, other members may be reading the rest, so look at the group's offsets.
            before, known = known, known | (self._step(consumer) or positions(consumer, ends))
            if known != before:
                deadline = monotonic() + patience
        note(self.subscription, error="", is_full=False)

    def _follow(self, consumer: GroupConsumer) -> None:
        consumer.join(partial(self._starts, consumer))
        next_lag = next_look = 0.0
        while not self.stop.is_set():
            if monotonic() > next_lag:
                # Measuring the lag also detects an unreachable cluster, which a polling consumer does not report.
                store_lag(consumer)
                _check_topics(consumer)
                note(self.subscription, error="")
                next_lag = monotonic() + _LAG_EVERY
            if self._step(consumer):
                next_lag = min(next_lag, monotonic() + _LAG_EVERY / 3)
            elif monotonic() > next_look:
                self._check_rewinds()
                next_look = monotonic() + _IDLE_LOOK

    def _starts(self, consumer: GroupConsumer, assigned: list[Partition]) -> Offsets:
        self._seeks = seeks(self.subscription)
        # A group that is new, or was reset from outside, brings messages again just as a rewind does.
        self._has_decisions = kept_for(self.subscription).exists()
        return group_offsets(consumer, assigned) | {partition: seek.offset for partition, seek in self._seeks.items()}

    def _step(self, consumer: GroupConsumer) -> Offsets:
        """Fetch some messages and store them. Returns the offsets that were committed."""
        self._wait_for_room()
        messages, reached = consumer.fetch(min(self._room, _BATCH))
        if not reached:
            return {}
        _check_topics(consumer, {partition.topic for partition in reached})
        sought = [(self._seeks[partition], reached[partition]) for partition in reached.keys() & self._seeks.keys()]
        with db.locks().turn(Space.RECEIVING, self.subscription.pk, shared=True):
            self._check_rewinds()
            numbered = ((message, self._rewind_of(message)) for message in messages)
            self.received += inbox.store(self.subscription, numbered, decided=self._has_decisions or bool(sought))
            for seek, offset in sought:
                Seek.objects.filter(pk=seek.pk).update(offset=offset)
        self._room -= len(messages)
        if not consumer.commit(reached):
            return {}
        for seek, offset in sought:
            if offset >= seek.end:
                Seek.objects.filter(pk=seek.pk, rewind=seek.rewind).delete()
                del self._seeks[Partition(seek.topic, seek.partition)]
        return reached

    def _rewind_of(self, message: Received) -> int:
        seek = self._seeks and self._seeks.get(Partition(message.topic, message.partition))
        return seek.rewind if seek and message.offset < seek.end else 0

    def _check_rewinds(self) -> None:
        if state_of(self.subscription).rewinds != self._rewinds:
            raise _Moved

    def _wait_for_room(self) -> None:
        give_up = monotonic() + _FULL_FOR
        while self._room <= 0:
            self.stop.wait(self._next_count - monotonic())
            started = monotonic()
            self._room = min(holding.room(self.subscription), _RECOUNT_AFTER)
            if self._room < _RECOUNT_AFTER:
                # Counting a nearly full inbox is slow, so pause to leave the database to the processing workers.
                pause = max(10 * (monotonic() - started), 0 if self._room > 0 else _FULL_POLL)
                self._next_count = monotonic() + min(pause, _FULL_FOR / 2)
            if self._room <= 0 and (self.stop.is_set() or monotonic() > give_up):
                note(self.subscription, is_full=True)
                raise _Full
        if self._was_full:
            note(self.subscription, is_full=False)
            self._was_full = False


def _check_topics(consumer: GroupConsumer, topics: set[str] | None = None) -> None:
    if recreated := consumer.recreated(topics):
        start_over(consumer, recreated)
        raise _Moved
