"""Remembers the topic and key that each object was sent under, for handlers that build their own.

A deleted object can no longer be asked for its key, and a changed key needs a tombstone for the old one.
"""

import hashlib
from collections import defaultdict
from uuid import UUID

from exchange import db
from exchange.db.compiled import Statement
from exchange.formats import json_nulls
from exchange.kafka.producer import Record
from exchange.leases.lease import Lease
from exchange.models import MessageHash, Registration, SentKey
from exchange.outgoing.batch import KEY_TAKEN, NEVER_SENT, Entry, MessageStatus


def destination(bus_id: int, topic: str, key: bytes | None) -> UUID:
    """A hash that identifies one key in one topic of a bus."""
    text = f"{bus_id} {topic}".encode() + (b"" if key is None else b" " + key)
    return UUID(bytes=hashlib.sha256(text).digest()[:16])


def neighbours(source_id: int, keys: list[str]) -> list[tuple[int, str]]:
    """The objects that are now sent under a message key which these objects had before."""
    left = SentKey.objects.filter(source_id=source_id, key__in=keys, held=False).exclude(message_key=None)
    holders = SentKey.objects.filter(destination__in=left.values("destination"), held=True)
    return list(holders.values_list("source_id", "key"))


class SentKeys:
    """The sent keys of one batch. Only one thread of a run at a time may be between `assign` and producing."""

    def __init__(self, lease: Lease, bus_id: int, source_id: int) -> None:
        self._lease = lease
        self._bus_id = bus_id
        self._source_id = source_id
        self._left: dict[Entry, list[SentKey]] = {}
        self._newly_held: dict[Entry, UUID] = {}

    def assign(self, entries: list[Entry]) -> None:
        """Store the new keys before they are used, and plan tombstones for the old keys.

        It may mark entries as skipped.
        """
        with self._lease.transaction():
            known = defaultdict(list)
            rows = SentKey.objects.filter(source_id=self._source_id, key__in=[entry.object_key for entry in entries])
            for sent in rows.order_by("held", "pk"):
                known[sent.key].append(sent)
            last, changed = {}, []
            for entry in entries:
                if current := self._current(entry, known[entry.object_key]):
                    last[entry] = current
                    changed += self._move(entry, current, known[entry.object_key])
                else:
                    entry.topic = ""
                    entry.end(MessageStatus.SKIPPED, NEVER_SENT)
            # These objects return to an old key. Another object may have written to it since, so their message is not a
            # repeat.
            if returned := [sent.key for sent in changed if sent.pk and sent.held]:
                MessageHash.objects.filter(source_id=self._source_id, key__in=returned).delete()
            SentKey.objects.bulk_update([sent for sent in changed if sent.pk], ["held"])
            SentKey.objects.bulk_create([sent for sent in changed if not sent.pk])
            self._plan_tombstones(last)

    def displace(self, entries: list[Entry]) -> None:
        """Drop the hashes of objects whose message these entries are about to overwrite. Call it before sending.

        Such an object has a change waiting, which usually gives it another key. If it keeps this key after all, its
        message must not be cancelled as a repeat.
        """
        taken = {self._newly_held[entry] for entry in entries if entry in self._newly_held and entry.key is not None}
        if not taken:
            return
        with self._lease.transaction():
            others = defaultdict(list)
            for source_id, key in (
                SentKey.objects.filter(destination__in=taken, held=True)
                .exclude(source_id=self._source_id, key__in=[entry.object_key for entry in self._left])
                .values_list("source_id", "key")
            ):
                others[source_id].append(key)
            for source_id, keys in others.items():
                waiting = Registration.objects.filter(source_id=source_id, key__in=keys).values_list("key", flat=True)
                MessageHash.objects.filter(source_id=source_id, key__in=set(waiting)).delete()

    def forget_left(self, entries: list[Entry]) -> list[Statement]:
        """Statements for the commit, which delete the old keys whose tombstones Kafka has acknowledged."""
        ids = [
            sent.pk for entry in entries if entry.status == MessageStatus.EXPORTED for sent in self._left.get(entry, ())
        ]
        return [db.outbox().drop(SentKey._meta.db_table, ids)] if ids else []

    def _current(self, entry: Entry, known: list[SentKey]) -> SentKey | None:
        """The sent key for this entry's message. None for a deleted object that was never sent."""
        if entry.deleted:
            if not known:
                return None
            entry.topic, entry.key = known[-1].topic, message_key(known[-1])
            return known[-1]
        here = destination(self._bus_id, entry.topic, entry.key)
        return next((sent for sent in known if sent.destination == here), None) or SentKey(
            source_id=self._source_id, key=entry.object_key, topic=entry.topic, message_key=entry.key, destination=here
        )

    def _move(self, entry: Entry, current: SentKey, known: list[SentKey]) -> list[SentKey]:
        """Mark `current` as the only key that the object holds, or none if it is deleted. Returns the rows to save."""
        self._left[entry] = [sent for sent in known if sent is not current]
        changed = []
        for sent in (current, *self._left[entry]):
            held = sent is current and not entry.deleted
            if sent.pk is None or sent.held != held:
                sent.held = held
                changed.append(sent)
                if held:
                    self._newly_held[entry] = sent.destination
        return changed

    def _plan_tombstones(self, last: dict[Entry, SentKey]) -> None:
        """Add tombstones for old keys, unless another object has taken the key and would be erased."""
        given_up = [s for left in self._left.values() for s in left] + [s for s in last.values() if not s.held]
        destinations = [sent.destination for sent in given_up if sent.message_key is not None]
        holders = SentKey.objects.filter(destination__in=destinations, held=True)
        taken = set(holders.values_list("destination", flat=True).distinct())
        for entry, current in last.items():
            headers = entry.headers and {name: one for name, one in entry.headers.items() if name != json_nulls.HEADER}
            entry.tombstones = tombstones = [
                Record(sent.topic, message_key(sent), None, headers)
                for sent in self._left[entry]
                if sent.message_key is not None and sent.destination not in taken
            ]
            if not current.held and current.destination in taken and entry.value is None:
                if tombstones:
                    only = tombstones.pop()
                    entry.topic, entry.key = only.topic, only.key
                else:
                    entry.topic = ""
                    entry.end(MessageStatus.SKIPPED, KEY_TAKEN)


def with_tombstones(entries: list[Entry]) -> list[Record]:
    return [record for entry in entries for record in (*entry.tombstones, entry)]


def message_key(sent: SentKey) -> bytes | None:
    return None if sent.message_key is None else bytes(sent.message_key)
