"""Cancels a message that is certainly the last one of its object."""

import datetime as dt
from functools import partial
from hashlib import sha256

from django.db.models import OuterRef, QuerySet, Subquery

from exchange import db
from exchange.models import Bus, MessageHash, Retention, Source
from exchange.outgoing.outcome import ADDRESS_TAKEN, ALREADY_EXPORTED, Outcome, Status


class Hashes:
    """One run's view of the hash register. It is read outside the snapshot: an administrator's delete counts."""

    def __init__(self, bus: Bus, *, any_stored: bool) -> None:
        self.enabled = bus.idempotent
        self._cluster = f"{bus.cluster_id} {bus.cluster.bootstrap_servers}"
        if self.enabled:
            self._since = db.database().clock() - dt.timedelta(days=Retention.get().hash_days)
        self.any_stored = self.enabled or any_stored

    def cancel_repeats(self, source_id: int, outcomes: list[Outcome]) -> None:
        if not self.enabled or not outcomes:
            return
        stored = db.database().hashes(source_id, [outcome.waiting.key for outcome in outcomes], self._since)
        cluster = self._cluster.encode()
        for outcome in outcomes:
            message = outcome.message
            assert message
            key, value = message.key, message.value
            # The lengths tell null from empty, and the end of the key from the start of the value.
            lengths = (-1 if key is None else len(key), -1 if value is None else len(value))
            whole = b"%b %b %d %d %b%b" % (cluster, message.topic.encode(), *lengths, key or b"", value or b"")
            outcome.digest = sha256(whole).digest()
        for outcome in outcomes if stored else ():
            outcome.has_hash = outcome.waiting.key in stored
            is_repeat = outcome.digest == stored.get(outcome.waiting.key)
            if is_repeat and not outcome.waiting.forced and not outcome.tombstones:
                outcome.end(Status.CANCELLED, ALREADY_EXPORTED)

    def settle(self, source_id: int, outcomes: list[Outcome]) -> None:
        if not self.any_stored:
            return
        new: list[tuple[int, str, bytes]] = []
        renewed: list[tuple[int, str, bytes]] = []
        void = []
        for outcome in outcomes:
            if self.enabled and outcome.status == Status.EXPORTED:
                (renewed if outcome.has_hash else new).append((source_id, outcome.waiting.key, outcome.digest))
            elif outcome.message or outcome.text == ADDRESS_TAKEN:
                # Sent with the flag off, or sent in part: the stored hash may no longer be the last message's.
                void.append(outcome.waiting.key)
        store = partial(db.database().merge, MessageHash, ("source", "key", "digest"), unique=("source", "key"))
        store(new, likely_new=True)
        store(renewed)
        if void:
            MessageHash.objects.filter(source_id=source_id, key__in=void).delete()


def sources_with_hashes(bus_id: int) -> QuerySet[Source]:
    # Ordered, so that the index is used. For EXISTS the planner would read through other buses' hashes.
    first = MessageHash.objects.filter(source=OuterRef("pk")).order_by("key").values("key")[:1]
    return Source.objects.alias(first=Subquery(first)).filter(bus_id=bus_id, first__isnull=False)
