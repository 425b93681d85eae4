"""Repairs a replica through its inbox, so that order, muting and waiting for parents all apply."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from django.db.models import Max, QuerySet
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.locks import Space
from exchange.db.replica_scratch import Last
from exchange.db.scratch import Finding, ObjectName
from exchange.formats import serdes
from exchange.formats.ids import message_ids
from exchange.formats.schemas.keys import key_like
from exchange.formats.schemas.serdes import SchemaSerde
from exchange.incoming import inbox
from exchange.incoming.drain import consume
from exchange.incoming.processing import SubscriptionTaken
from exchange.kafka.registry import serde_of
from exchange.leases.holder import Role, live_leases
from exchange.models import Attempt, IncomingMessage, Subscription, Verification
from exchange.verify.comparison import Stage
from exchange.verify.replica import outcomes
from exchange.verify.replica.cases import Kind, ReplicaCase
from exchange.verify.replica.comparison import ReplicaComparison
from exchange.verify.replica.contents import batches

STORED = gettext_noop("Stored by a repair")
UNORDERED = gettext_noop(
    "Some rows were left, because nothing would keep a repair from overwriting a newer message. "
    'Switch the mode to "failover", and repair again.'
)
UNDELETABLE = gettext_noop(
    "Some rows that no message names were left, because the key serde cannot name them. Delete them by hand."
)
UNAPPLIED = gettext_noop("Some repairs still wait in the inbox. The subscription's page tells why.")

_POLL = 0.1


class Repair:
    def __init__(self, comparison: ReplicaComparison, started_by: str) -> None:
        self.comparison = comparison
        self.subscription = comparison.subscription
        self.scratch = comparison.scratch
        self._started_by = started_by
        self._error = ""
        #: A key of each topic, for its schema.
        self._samples: dict[str, bytes] = {}

    def perform(self, differences: int) -> tuple[int, str]:
        """Returns how many differences a second look no longer finds, and why others were left. Raises FlowHeld."""
        for names in self._rounds(differences):
            # Every message up to `seen` is in Kafka too, so the recheck below takes it into account.
            with db.locks().turn(Space.RECEIVING, self.subscription.pk):
                seen = IncomingMessage.objects.aggregate(last=Max("pk", default=0))["last"]
            remedies = filter(None, map(self._remedy, self.comparison.recheck(names)))
            self.comparison.require_unchanged()
            in_order = sorted(remedies, key=lambda message: message.timestamp)
            for messages in batches((self.scratch.whole(m) if m.id else m for m in in_order), lambda m: m.value):
                self._store(messages, seen)
        self._process(differences)
        rechecked = (case for names in self._rounds(differences) for case in self.comparison.recheck(names))
        remaining = sum(_remains(case.verdict()) for case in rechecked)
        self.comparison.review_delays()
        error = self._error or (UNAPPLIED if self._waiting().exists() else "")
        return differences - remaining, error if remaining else ""

    def _rounds(self, total: int) -> Iterator[list[ObjectName]]:
        return self.comparison.rounds(Stage.REPAIRING, self.scratch.prescribed(), total)

    def _remedy(self, case: ReplicaCase) -> Last | None:
        finding = case.verdict()
        if not finding or finding.kind not in Verification.DIFFERENCES:
            return None
        if not (message := case.message or self._tombstone(case.name)):
            self._error = UNDELETABLE
            return None
        by_key = message.key is not None and self.subscription.mode == Subscription.Mode.KEY_SHARED
        if not (self.subscription.is_serial or by_key or message.sequence):
            self._error = UNORDERED
            return None
        return message

    def _tombstone(self, name: ObjectName) -> Last | None:
        """The tombstone that the source would send for this row. None if the key serde cannot express its key."""
        [topic] = self.comparison.topics[name.source]
        reading = self.comparison.contents.read(Last(0, topic, self._key(topic, name.key)))
        return reading.message if reading.change and reading.name == name else None

    def _key(self, topic: str, text: str) -> bytes | None:
        codec = serde_of(self.subscription.key_serde, self.subscription.cluster)
        if isinstance(codec, SchemaSerde):
            if topic not in self._samples:
                keys = (one.key for one in self.scratch.kept_after(0) if one.topic == topic and one.key)
                self._samples[topic] = next(keys, b"")
            return key_like(codec, self._samples[topic], text)
        with suppress(ValueError):
            if isinstance(codec, serdes.Integer):
                return codec.serialize(int(text))
        return text.encode()

    def _store(self, messages: Sequence[Last], seen: int) -> None:
        """Put the repairs into the inbox.

        They are not forced, or one that had to wait could overwrite a newer state.
        """
        subscription = self.subscription
        # No receiver stores meanwhile, so a newer message is either found here or comes after these.
        with db.locks().turn(Space.RECEIVING, subscription.pk):
            arrived = subscription.messages.filter(pk__gt=seen).exclude(outcomes.REPAIRS)
            outdated = outcomes.with_keys_in(subscription, arrived, messages)
            wanted = [message for index, message in enumerate(messages) if index not in outdated]
            rows = IncomingMessage.objects.bulk_create(map(self._row, wanted, message_ids()))
            Attempt.objects.bulk_create(
                Attempt(message=row, status=row.status, text=STORED, by=self._started_by) for row in rows
            )
            # Drop the keys' hashes, or the repairs would be cancelled as repeats.
            subscription.hashes.filter(lane__any=[row.lane for row in rows if row.lane]).delete()

    def _row(self, message: Last, new_id: str) -> IncomingMessage:
        return IncomingMessage(
            subscription=self.subscription,
            message_id=new_id,
            topic=message.topic,
            partition=message.partition,
            offset=message.offset,
            timestamp=inbox.sent_at(message.timestamp),
            key=inbox.key_text(self.subscription, message.key),
            raw_key=message.key,
            raw_value=message.value,
            raw_headers=message.headers,
            lane=inbox.lane(message.topic, message.key),
            sequenced=bool(message.sequence),
        )

    def _process(self, total: int) -> None:
        """Process the inbox here, and then wait for as long as other workers make progress with the repairs."""
        with suppress(SubscriptionTaken):
            consume(self.subscription)
        left, deadline = None, 0.0
        while live_leases(Role.PROCESSING, self.subscription.pk):
            count = self._waiting().filter(status=IncomingMessage.Status.NEW).count()
            if count != left:
                left, deadline = count, time.monotonic() + self.subscription.timeout
            if not count or time.monotonic() > deadline:
                return
            self.comparison.progress(Stage.REPAIRING, max(total - count, 0), total)
            time.sleep(_POLL)

    def _waiting(self) -> QuerySet[IncomingMessage]:
        return self.subscription.messages.filter(outcomes.REPAIRS, status__in=IncomingMessage.WAITING)


def _remains(finding: Finding | None) -> bool:
    """Whether the difference remains. It does not if a newer message is on its way, which replaces the repair."""
    return finding is not None and finding.kind != Kind.WAITING
