"""Compares a replica in two passes: every row, then the suspects against what the inbox has received and processed."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange.db.replica_scratch import Last
from exchange.db.scratch import Finding, ObjectName
from exchange.errors import ExchangeError
from exchange.handlers import PermanentError
from exchange.incoming.positions import positions
from exchange.kafka.consumer import GroupConsumer, Partition
from exchange.mapping.tables.models import is_table
from exchange.models import IncomingMessage, Subscription, Verification
from exchange.verify.comparison import ROUND, Progress, Stage
from exchange.verify.replica import cases, outcomes
from exchange.verify.replica.cases import Kind, ReplicaCase
from exchange.verify.replica.contents import Reading, ReplicaContents, batches

#: How many seconds in all a verification waits for the subscription to apply messages that are already in Kafka.
PATIENCE = 5.0
_POLL = 0.25

_SETTINGS = ("cluster", "topic", "group_id", "mode", "key_serde", "value_serde")
_HANDLER_SETTINGS = ("handler__implementation", "handler__parameters")


def settings_of(subscription_id: int) -> list[Any]:
    """Everything that decides what the subscription writes, and in which order."""
    return list(Subscription.objects.filter(pk=subscription_id).values_list(*_SETTINGS, *_HANDLER_SETTINGS))


class ReplicaComparison:
    """`unnamed` is the kind of finding for a row that no message names."""

    def __init__(
        self, contents: ReplicaContents, consumer: GroupConsumer, settings: list[Any], progress: Progress, unnamed: str
    ) -> None:
        self.subscription = contents.subscription
        self.contents = contents
        self.tables = contents.tables
        self.scratch = contents.scratch
        self.progress = progress
        self.objects_read = 0
        #: By the number of a table, the topics that lead to it.
        self.topics: dict[int, list[str]] = defaultdict(list)
        self._consumer = consumer
        self._settings = settings
        self._unnamed = unnamed
        self._deadline = 0.0

    def perform(self) -> None:
        """Leaves the findings in the scratch file, and the rows that differ as its remedies."""
        self.progress(Stage.READING, 0, 0)
        self.contents.catch_up(lambda count: self.progress(Stage.READING, count, 0))
        self._walk()
        for names in self.rounds(Stage.CONFIRMING, *self.scratch.suspected()):
            for case in self._recheck_patiently(names):
                if finding := case.verdict():
                    self.scratch.record(finding)
                    if finding.kind in Verification.DIFFERENCES:
                        self.scratch.prescribe(case.name, finding.destination)
        self._note_inbox_only()
        self.require_unchanged()

    def review_delays(self) -> None:
        """Recheck the rows that were behind: a repair may have brought the row that their message waited for."""
        for names in self.rounds(Stage.REPAIRING, *self.scratch.suspect_again(Kind.BEHIND)):
            for case in self.recheck(names):
                if case.message and not case.verdict():
                    self.scratch.acquit(case.message.destination)

    def rounds(self, stage: str, names: Iterator[ObjectName], total: int) -> Iterator[list[ObjectName]]:
        for number, some in enumerate(chunked(names, ROUND)):
            self.progress(stage, number * ROUND, total)
            if not number:
                self.contents.refresh()
            yield some

    def recheck(self, names: list[ObjectName]) -> list[ReplicaCase]:
        """Gather fresh evidence about these rows. No lock is taken, so the order of the steps matters.

        A message that is found received, and then not waiting, was processed before its row is read. If the row is
        newer than that message, the final look at Kafka finds the newer message.
        """
        rechecked = [ReplicaCase(name, self.scratch.naming(name)) for name in names]
        named = [(case, case.message) for case in rechecked if case.message]
        self._note_unapplied(named)
        whole = ((case, self.scratch.whole(message)) for case, message in named)
        for batch in batches(whole, lambda pair: pair[1].value):
            self._examine(batch)
        self._examine_unnamed([case for case in rechecked if not case.message])
        self.contents.refresh()
        for case in rechecked:
            case.is_in_flight |= self.scratch.naming(case.name) != case.message
        return rechecked

    def require_unchanged(self) -> None:
        if settings_of(self.subscription.pk) != self._settings or self.tables.replica.is_outdated():
            raise ExchangeError(
                gettext_noop(
                    'The subscription "%(subscription)s" or another replica was edited meanwhile. Verify it again.'
                )
                % {"subscription": self.subscription}
            )

    def _recheck_patiently(self, names: list[ObjectName]) -> Iterator[ReplicaCase]:
        """Recheck the rows, and give the subscription up to PATIENCE seconds to catch up on those that are behind."""
        while names:
            rechecked, names = self.recheck(names), []
            self._deadline = self._deadline or time.monotonic() + PATIENCE
            for case in rechecked:
                if case.delay and not case.matches and time.monotonic() < self._deadline:
                    names.append(case.name)
                else:
                    yield case
            if names:
                time.sleep(_POLL)

    def _walk(self) -> None:
        done = 0
        self.progress(Stage.COMPARING, 0, 0)
        for readings in self.contents.name_rows():
            compared = [(ReplicaCase(reading.name, reading.message), reading) for reading in readings]
            self._compare(compared)
            self.scratch.suspect(case.name for case, one in compared if one.message.is_dead or not case.matches)
            done += len(readings)
            self.progress(Stage.COMPARING, done, 0)
        for topic in self.contents.topics:
            with suppress(PermanentError):
                self.topics[self.tables.numbers[self.tables.replica.mapping.target(topic)]].append(topic)
        # Under a prefix, also check tables whose topic is missing, except unmanaged models, which are often views.
        written = {number: target.table.parts[-1] for number, target in self.tables.by_number.items()}
        managed = {number for number, model in written.items() if model._meta.managed or is_table(model)}
        for number in sorted({*self.topics, *(managed if self.subscription.topic.endswith("*") else ())}):
            for keys in self.tables.keys(number):
                self.objects_read += self.scratch.add_objects(number, keys)
                self.progress(Stage.COMPARING, done, 0)
        self.scratch.suspect(self.scratch.unnamed())

    def _compare(self, pairs: list[tuple[ReplicaCase, Reading]]) -> None:
        readable = [(case, one.change) for case, one in pairs if one.change]
        states = self.tables.states([(case.name, change) for case, change in readable])
        for (case, change), state in zip(readable, states, strict=True):
            case.has_rows, case.state = bool(change.rows), state

    def _note_unapplied(self, named: list[tuple[ReplicaCase, Last]]) -> None:
        if not named:
            return
        messages = [message for _case, message in named]
        partitions = [Partition(message.topic, message.partition or 0) for message in messages]
        received = positions(self._consumer, self._consumer.ends(sorted(set(partitions))))
        waiting = outcomes.waits(self.subscription, messages)
        for (case, message), partition, waits in zip(named, partitions, waiting, strict=True):
            is_unreceived = (message.offset or 0) >= received[partition]
            case.is_in_flight = is_unreceived or bool(waits)
            # Judge by the subscription's offset. A key that changes all the time would hide that it has stopped.
            if is_unreceived and self.contents.was_there(*partition, received[partition]):
                case.delay = cases.UNRECEIVED
            elif any(wait.blocked for wait in waits):
                case.delay = cases.BLOCKED
            elif any(one.overdue or self.contents.was_there(message.topic, *one[:2]) for one in waits):
                case.delay = cases.UNPROCESSED

    def _note_inbox_only(self) -> None:
        """Report unapplied messages that only the inbox has, because Kafka has dropped them or they have no key."""
        for message in outcomes.with_status(self.subscription, IncomingMessage.Status.DEAD):
            if not self.scratch.holds(message.destination):
                self.scratch.record(Finding(message.destination, Kind.UNCHECKED, None, cases.DEAD))
        for message in outcomes.with_status(self.subscription, *IncomingMessage.WAITING):
            was_there = self.contents.was_there(message.topic, message.partition, message.offset)
            if was_there and not self.scratch.holds(message.destination):
                self.scratch.record(Finding(message.destination, Kind.BEHIND, None, cases.UNPROCESSED))

    def _examine(self, batch: Sequence[tuple[ReplicaCase, Last]]) -> None:
        messages = [message for _case, message in batch]
        for (case, message), outcome in zip(batch, outcomes.outcomes(self.subscription, messages), strict=True):
            case.status = outcome.status
            # An administrator has corrected or requeued it meanwhile.
            case.is_in_flight |= outcome.applied(message) != message or outcome.status in IncomingMessage.WAITING
        self._compare([(case, self.contents.read(message)) for case, message in batch])
        for index in outcomes.overtaken(self.subscription, messages):
            batch[index][0].is_overtaken = True

    def _examine_unnamed(self, unnamed: list[ReplicaCase]) -> None:
        rows = [case for case in unnamed if case.name.source]
        kinds = {number: self._without_message(number) for number in {case.name.source for case in rows}}
        for case, state in zip(rows, self.tables.states([(case.name, None) for case in rows]), strict=True):
            case.state, case.unnamed = state, kinds[case.name.source]

    def _without_message(self, number: int) -> tuple[str, str]:
        """The kind of finding and its detail for a row of this table that no message names.

        The row counts as orphaned only on request, and only if a single, complete topic writes its table.
        """
        topics = self.topics.get(number, [])
        if self._unnamed == Kind.LOCAL:
            return Kind.LOCAL, ""
        if not topics:
            return Kind.UNNAMED, cases.NO_TOPIC
        if not self.contents.incomplete.isdisjoint(topics):
            return Kind.EXPIRED, ""
        if topics[1:] or topics[0] in self.contents.unclear or self.tables.is_shared(number):
            return Kind.UNNAMED, cases.UNCERTAIN
        return self._unnamed, cases.UNNAMED if self._unnamed == Kind.ORPHANED else ""
