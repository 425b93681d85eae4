"""What the inbox knows about messages of the topics."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Count, Min, Q, QuerySet
from django.db.models.functions import Coalesce

from exchange.db.replica_scratch import Last
from exchange.incoming import kept_decisions
from exchange.incoming.inbox import digest, key_text, unpack_headers
from exchange.models import IncomingMessage, Subscription, Version

Status = IncomingMessage.Status

#: A repair's messages have no fingerprint, or the inbox would take them for redeliveries.
REPAIRS = Q(fingerprint=None)
_PAGE = 2000


class InboxStatus(NamedTuple):
    #: Empty if the inbox does not have the message.
    status: str = ""
    corrected_key: bytes | None = None
    corrected_value: bytes | None = None
    #: Set if the inbox has another message from the same position: the topic was deleted and made again.
    is_successor: bool | None = None

    def applied(self, message: Last) -> Last:
        """The message with an administrator's corrections."""
        if self.corrected_key is not None:
            message = message._replace(key=bytes(self.corrected_key))
        return message if self.corrected_value is None else message._replace(value=bytes(self.corrected_value))

    def then(self, later: "InboxStatus") -> "InboxStatus":
        """Combine with the status of a later copy. A copy without a correction does not undo an earlier correction."""
        return InboxStatus._make(old if new is None else new for old, new in zip(self, later, strict=True))


class WaitingMessages(NamedTuple):
    """The waiting messages of one key in one partition."""

    partition: int | None
    first_offset: int | None
    #: How many have failed, are blocked or are repairs.
    overdue: int
    blocked: int


def outcomes(subscription: Subscription, messages: Sequence[Last]) -> list[InboxStatus]:
    """Each message's status in the inbox, in the same order. If it was stored again, the latest status counts."""
    found = [InboxStatus()] * len(messages)
    indexes: dict[tuple[str, int | None], dict[int | None, int]] = defaultdict(dict)
    for index, message in enumerate(messages):
        indexes[message.topic, message.partition][message.offset] = index
    stored: list[tuple[int, InboxStatus]] = []
    successors = set()
    for (topic, partition), by_offset in indexes.items():
        rows = subscription.messages.filter(topic=topic, partition=partition, offset__in=by_offset)
        outcome: list[Any]
        for _pk, offset, fingerprint, *outcome in sorted(
            rows.values_list("pk", "offset", "fingerprint", "status", "corrected_key", "corrected_value")
        ):
            if fingerprint in (None, messages[by_offset[offset]].fingerprint):
                stored.append((by_offset[offset], InboxStatus(*outcome)))
            else:
                successors.add(by_offset[offset])
    # Kept decisions still apply after the inbox's own rows have been cleaned up.
    if kept_decisions.kept_for(subscription).exists():
        for index, kept in enumerate(kept_decisions.find(subscription.pk, list(map(_decision_key, messages)))):
            if kept:
                found[index] = InboxStatus(
                    Status.DISCARDED if kept.discarded else "", kept.corrected_key, kept.corrected_value
                )
    for index, one in stored:
        found[index] = found[index].then(one)
    for index in successors:
        found[index] = found[index]._replace(is_successor=True)
    return found


def with_keys_in(subscription: Subscription, rows: QuerySet[IncomingMessage], messages: Collection[Last]) -> set[int]:
    """The indexes of the messages whose key also occurs in `rows`."""
    keys = _keys(subscription, messages)
    found = set(rows.filter(key__in={key for _topic, key in keys}).values_list("topic", "key").distinct())
    return {index for index, key in enumerate(keys) if key in found}


def waits(subscription: Subscription, messages: Collection[Last]) -> list[list[WaitingMessages]]:
    """For each message, in the same order, the messages with its key that wait in the inbox."""
    keys, found = _keys(subscription, messages), defaultdict(list)
    rows = subscription.messages.filter(status__in=IncomingMessage.WAITING, key__in={key for _topic, key in keys})
    counts = Count("pk", filter=Q(status=Status.RETRYING) | REPAIRS), Count("pk", filter=Q(blocked=True))
    groups = rows.order_by().values_list("topic", "key", "partition")
    for topic, key, *wait in groups.annotate(first=Min("offset"), retries=counts[0], blocks=counts[1]):
        found[topic, key].append(WaitingMessages(*wait))
    return [found[key] for key in keys]


def overtaken(subscription: Subscription, messages: Sequence[Last]) -> set[int]:
    """The indexes of the messages for whose key a higher `ce_sequence` has been processed."""
    versions = Version.objects.filter(
        subscription=subscription, subject__probed=[message.subject for message in messages if message.subject]
    )
    latest = {subject.hex: sequence for subject, sequence in versions.values_list("subject", "sequence")}
    return {index for index, message in enumerate(messages) if message.sequence < latest.get(message.subject, "")}


def with_status(subscription: Subscription, *statuses: str) -> Iterator[Last]:
    """The inbox's messages with these statuses, with only their keys and positions."""
    rows = subscription.messages.filter(status__in=statuses).order_by("pk")
    keys, last = rows.values_list("pk", "topic", Coalesce("corrected_key", "raw_key"), "partition", "offset"), 0
    while page := list(keys.filter(pk__gt=last)[:_PAGE]):
        for _pk, topic, key, partition, offset in page:
            yield Last(0, topic, None if key is None else bytes(key), partition, offset)
        last = page[-1][0]


def _keys(subscription: Subscription, messages: Collection[Last]) -> list[tuple[str, str]]:
    return [(message.topic, key_text(subscription, message.key)) for message in messages]


def _decision_key(message: Last) -> tuple[kept_decisions.MessagePosition, UUID | None]:
    position = kept_decisions.MessagePosition._make(
        getattr(message, name) for name in kept_decisions.MessagePosition._fields
    )
    headers = unpack_headers(message.headers)
    source, given_id = ((headers.get(name) or "").encode(errors="surrogateescape") for name in ("ce_source", "ce_id"))
    return position, UUID(digest(source, given_id)) if source and given_id else None
