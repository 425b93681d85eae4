"""Corrections and discards outlive their messages, for as long as Kafka can deliver those again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from exchange.kafka.consumer import Offsets
from exchange.models import IncomingMessage, KeptDecision, Subscription

Status = IncomingMessage.Status


class MessagePosition(NamedTuple):
    """Identifies a message in Kafka. Every copy that a rewind brings has the same position."""

    topic: str
    partition: int
    offset: int
    fingerprint: int


def kept_for(subscription: Subscription) -> QuerySet[KeptDecision]:
    return KeptDecision.objects.filter(subscription=subscription)


def find(subscription_id: int, messages: Sequence[tuple[MessagePosition, UUID | None]]) -> list[KeptDecision | None]:
    """Each message's kept decision or None, in the same order.

    A message is looked up by its position, and then by its identity, since a producer may have sent it twice.
    """
    kept = KeptDecision.objects.filter(subscription=subscription_id)
    by_position = {
        MessagePosition(one.topic, one.partition, one.offset, one.fingerprint): one
        for partition, offsets in _by_partition([position for position, _identity in messages])
        for one in kept.filter(**partition, offset__any=offsets)
    }
    identities = [identity.hex for _position, identity in messages if identity]
    by_identity = {one.identity: one for one in kept.filter(identity__any=identities)}
    return [by_position.get(position) or by_identity.get(identity) for position, identity in messages]


def keep(ids: list[int], by: str) -> None:
    """Record the corrections and discards that an administrator has just made on these messages."""
    rows = IncomingMessage.objects.filter(pk__any=ids, fingerprint__isnull=False)
    for subscription_id in set(rows.values_list("subscription_id", flat=True)):
        _keep(subscription_id, rows.filter(subscription=subscription_id), by)


def forget_before(subscription: Subscription, beginnings: Offsets) -> None:
    for (topic, number), offset in beginnings.items():
        if offset:
            kept_for(subscription).filter(topic=topic, partition=number, offset__lt=offset).delete()


def _keep(subscription_id: int, rows: QuerySet[IncomingMessage], by: str) -> None:
    fields = ("identity", "status", "corrected_key", "corrected_value")
    messages = list(rows.order_by("pk").values_list(*MessagePosition._fields, *fields, named=True))
    positions = [MessagePosition._make(message[: len(MessagePosition._fields)]) for message in messages]
    earlier = find(
        subscription_id, [(position, one.identity) for position, one in zip(positions, messages, strict=True)]
    )
    processed = _processed(subscription_id, positions)
    decisions: dict[MessagePosition, KeptDecision] = {}
    for message, position, known in zip(messages, positions, earlier, strict=True):
        is_corrected = message.corrected_key is not None or message.corrected_value is not None
        # A rewind leaves copies of a message. Discarding an uncorrected copy must not undo another's correction.
        if known and known.is_correction and not is_corrected:
            continue
        discarded = message.status == Status.DISCARDED and position not in processed
        if known or discarded or is_corrected:
            first = (
                MessagePosition(known.topic, known.partition, known.offset, known.fingerprint) if known else position
            )
            decisions[first] = KeptDecision(
                subscription_id=subscription_id,
                **first._asdict(),
                identity=message.identity,
                corrected_key=message.corrected_key,
                corrected_value=message.corrected_value,
                discarded=discarded,
                by=by,
            )
    KeptDecision.objects.bulk_create(
        decisions.values(),
        update_conflicts=True,
        unique_fields=("subscription", *MessagePosition._fields),
        update_fields=("corrected_key", "corrected_value", "discarded", "by"),
    )


def _processed(subscription_id: int, positions: list[MessagePosition]) -> set[MessagePosition]:
    inbox = IncomingMessage.objects.filter(subscription=subscription_id)
    return {
        MessagePosition._make(position)
        for partition, offsets in _by_partition(positions)
        for status, *position in inbox.filter(**partition, offset__in=offsets).values_list(
            "status", *MessagePosition._fields
        )
        if status == Status.PROCESSED
    }


def _by_partition(positions: list[MessagePosition]) -> Iterator[tuple[dict[str, object], list[int]]]:
    offsets = defaultdict(list)
    for position in positions:
        offsets[position.topic, position.partition].append(position.offset)
    for (topic, partition), numbers in offsets.items():
        yield {"topic": topic, "partition": partition}, numbers
