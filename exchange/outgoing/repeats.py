"""Cancels a message that is certainly the same as the last one sent for its object."""

import datetime as dt
from collections.abc import Mapping, Set
from hashlib import sha256
from typing import NamedTuple

from django.db.models import OuterRef, QuerySet, Subquery

from exchange import db
from exchange.db.compiled import Statement
from exchange.formats import json_nulls
from exchange.models import Bus, MessageHash, Source
from exchange.outgoing.batch import ALREADY_EXPORTED, KEY_TAKEN, Entry, KeyBatch, MessageStatus, unsent


class Hashes(NamedTuple):
    """The hashes of a batch's new messages and the stored hashes, by object key."""

    fresh: dict[str, bytes]
    #: None for a hash that has expired.
    stored: dict[str, bytes | None]

    def update(self, other: "Hashes") -> None:
        self.fresh.update(other.fresh)
        self.stored.update(other.stored)


class RepeatCheck:
    """Compares messages with stored hashes.

    It reads those outside the snapshot, so a just-deleted hash is seen as gone.
    """

    def __init__(
        self, bus: Bus, *, valid_since: dt.datetime | None, any_stored: bool, unconfirmed: Mapping[int, Set[str]]
    ) -> None:
        """`valid_since` is None where the bus does not cancel repeats."""
        self.any_stored = bus.cancels_repeats or any_stored
        self._cluster = f"{bus.cluster_id} {bus.cluster.bootstrap_servers}".encode()
        self._valid_since = valid_since
        self._unconfirmed = unconfirmed

    def cancel(self, source_id: int, batch: KeyBatch, entries: list[Entry]) -> tuple[list[Entry], Hashes]:
        """Cancel the repeats. Returns the remaining entries, and the hashes to pass to `store`."""
        if not self._valid_since or not entries:
            return entries, Hashes({}, {})
        digests = self._digests(entries)
        stored = {} if batch.forced else db.outbox().hashes(source_id, list(digests), self._valid_since)
        unconfirmed = self._unconfirmed.get(source_id, ())
        for entry in entries if stored else ():
            key = entry.object_key
            if digests[key] == stored.get(key) and not entry.tombstones and key not in unconfirmed:
                entry.end(MessageStatus.CANCELLED, ALREADY_EXPORTED)
        return unsent(entries) if stored else entries, Hashes(digests, stored)

    def store(
        self, source_id: int, batch: KeyBatch, entries: list[Entry], hashes: Hashes, *, keys_are_unique: bool
    ) -> list[Statement]:
        if not self.any_stored:
            return []
        is_whole = len(hashes.fresh) == len(entries) and {entry.status for entry in entries} == {MessageStatus.EXPORTED}
        sent, void = hashes.fresh if is_whole else {}, []
        for entry in () if is_whole else entries:
            if entry.status == MessageStatus.EXPORTED and self._valid_since:
                sent[entry.object_key] = hashes.fresh[entry.object_key]
            elif entry.status != MessageStatus.CANCELLED and (entry.topic or batch.forced or entry.text == KEY_TAKEN):
                # The stored hash may no longer be that of the topic's last message: the object was sent while repeats
                # were not being cancelled, was sent in part, or still has to be sent.
                void.append(entry.object_key)
        are_new = keys_are_unique and not batch.forced and not (hashes.stored.keys() & sent.keys())
        statements = db.outbox().store_hashes(source_id, sent, are_new=are_new) if sent else []
        return [*statements, db.outbox().drop_hashes(source_id, void)] if void else statements

    def _digests(self, entries: list[Entry]) -> dict[str, bytes]:
        starts = {topic: b"%b %b" % (self._cluster, topic.encode()) for topic in {entry.topic for entry in entries}}
        templates = {topic: start.replace(b"%", b"%%") + b" %d %d %b%b" for topic, start in starts.items()}
        digests = {}
        for entry in entries:
            key, value = entry.key, entry.value
            # The lengths tell null from empty, and the end of the key from the start of the value.
            if key is None or value is None:
                lengths = -1 if key is None else len(key), -1 if value is None else len(value)
                text = templates[entry.topic] % (*lengths, key or b"", value or b"")
            else:
                text = templates[entry.topic] % (len(key), len(value), key, value)
            if entry.headers and (nulls := entry.headers.get(json_nulls.HEADER)):
                text += nulls
            digests[entry.object_key] = sha256(text).digest()
        return digests


def sources_with_hashes(bus_id: int) -> QuerySet[Source]:
    # The ordering makes the planner use the index. With EXISTS it would read through other buses' hashes.
    first = MessageHash.objects.filter(source=OuterRef("pk")).order_by("key").values("key")[:1]
    return Source.objects.alias(first=Subquery(first)).filter(bus_id=bus_id, first__isnull=False)
