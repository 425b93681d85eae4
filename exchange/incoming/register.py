"""Remembers what was last processed for each key, in order to cancel outdated messages and repeats."""

import datetime as dt
import hashlib
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from django.db.models.functions import Now
from django.utils.translation import gettext_noop

from exchange import db
from exchange.formats import json_nulls
from exchange.handlers import Message
from exchange.incoming.decoding import Stored
from exchange.incoming.inbox import digest
from exchange.incoming.overtaking import ALREADY_PROCESSED, overtaken
from exchange.models import MessageHash, Retention, Subscription, Version

OLDER = gettext_noop("A newer state of this key is already processed")
_OUTDATED = "0" * 20
_VERSION = ("subscription", "subject", "sequence")


class Item:
    """A decoded message of a batch."""

    __slots__ = ("message", "sequence", "stored", "subject")

    def __init__(self, stored: Stored, message: Message) -> None:
        self.stored = stored
        self.message = message
        self.subject = self.sequence = ""
        if stored.lane and (sequence := message.headers.get("ce_sequence")):
            source = (message.headers.get("ce_source") or "").encode(errors="surrogateescape")
            self.subject = digest(source, stored.lane.bytes)
            # Numbers compare as numbers. Anything else compares as text, as CloudEvents has it.
            is_number = sequence.isascii() and sequence.isdigit()
            self.sequence = sequence.lstrip("0").zfill(20) if is_number else ascii(sequence)[1:-1]

    @property
    def clears_old_partition(self) -> bool:
        """Whether this is a repair's tombstone for a value in a key's old partition. The object itself still exists."""
        if self.sequence != _OUTDATED or self.stored.body is not None:
            return False
        return (self.message.headers.get("ce_source") or "").startswith("/kafkabus/")


@dataclass
class Admission:
    """Which messages may go to the handler. Its versions and hashes apply only once all of those are handled."""

    admitted: list[Item] = field(default_factory=list)
    cancelled: list[tuple[Item, str]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    #: By ordering key, the body's digest and the key's text.
    hashes: dict[UUID, tuple[bytes, str]] = field(default_factory=dict)


class Register:
    """The stored versions and hashes of one batch's keys. The batch's claim keeps other workers off these keys."""

    def __init__(self, subscription: Subscription, items: list[Item]) -> None:
        self.subscription = subscription
        self._accepted = Admission()
        subjects = list({item.subject for item in items if item.subject})
        versions = Version.objects.filter(subscription=subscription, subject__probed=subjects)
        self._stored = {subject.hex: text for subject, text in versions.values_list("subject", "sequence")}
        self._overtaken: set[int] = set()
        if subscription.mode != Subscription.Mode.SHARED:
            self._overtaken = overtaken([item.stored.pk for item in items if _may_be_overtaken(item.stored)])
        self._digests: dict[UUID | None, bytes] = {}
        if subscription.idempotent:
            hashes = subscription.hashes.filter(
                lane__any=list({item.stored.lane.hex for item in items if item.stored.lane}),
                created_at__gt=Now() - dt.timedelta(days=Retention.get().hash_days),
            )
            self._digests = {lane: bytes(known) for lane, known in hashes.values_list("lane", "digest")}

    def screen(self, items: list[Item]) -> Admission:
        admission = Admission()
        for item in items:
            if reason := self._reason_to_cancel(item, admission):
                admission.cancelled.append((item, reason))
            else:
                admission.admitted.append(item)
        return admission

    def accept(self, admission: Admission) -> None:
        self._accepted.versions |= admission.versions
        self._accepted.hashes |= admission.hashes
        self._digests |= {lane: known for lane, (known, _key) in admission.hashes.items()}

    def save(self) -> None:
        pk, hashes = self.subscription.pk, self._accepted.hashes
        versions = [(pk, *version) for version in self._accepted.versions.items()]
        store = partial(db.database().merge, Version, _VERSION, unique=("subject", "subscription"))
        store([row for row in versions if row[1] not in self._stored], likely_new=True)
        store([row for row in versions if row[1] in self._stored])
        # Delete them even if `idempotent` is off: a hash from earlier no longer belongs to the key's last message.
        self.subscription.hashes.filter(lane__any=[lane.hex for lane in hashes]).delete()
        if self.subscription.idempotent:
            rows = [(pk, lane, *known) for lane, known in hashes.items()]
            db.database().insert(MessageHash, ("subscription", "lane", "digest", "key"), rows)

    def _reason_to_cancel(self, item: Item, admission: Admission) -> str:
        """Why the message is cancelled, or "". Adds its version and hash to `verdict`."""
        stored, lane = item.stored, item.stored.lane
        if lane is None:
            return ""
        if stored.pk in self._overtaken or item.clears_old_partition:
            return OLDER
        if item.subject:
            latest = admission.versions.get(item.subject) or self._accepted.versions.get(item.subject)
            if item.sequence >= (latest or self._stored.get(item.subject, "")):
                # A repeat advances the version too, so that messages sent between the two copies count as outdated.
                admission.versions[item.subject] = item.sequence
            # A blocked message is exempt. A newer one would have replaced it, unless that lacked some of its fields.
            elif not (stored.forced or stored.was_blocked):
                return OLDER
        known = b""
        if self.subscription.idempotent:
            nulls = (item.message.headers.get(json_nulls.HEADER) or "").encode(errors="surrogateescape")
            known = hashlib.sha256(b"" if stored.body is None else b"+" + stored.body + nulls).digest()
            last = admission.hashes[lane][0] if lane in admission.hashes else self._digests.get(lane)
            if known == last and not stored.forced:
                return ALREADY_PROCESSED
        admission.hashes[lane] = (known, stored.key)
        return ""


def _may_be_overtaken(stored: Stored) -> bool:
    """Only a retried or requeued message can be overtaken. "Process again" skips the check; a rewind does not."""
    return not stored.forced if stored.requeued else stored.attempts > 0
