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
    """What a message shares with each copy that a rewind brings."""

    topic: str
    partition: int
    offset: int
    fingerprint: int


def kept_for(subscription: Subscription) -> QuerySet[KeptDecision]:
    return KeptDecision.objects.filter(subscription=subscription)


def find(subscription_id: int, messages: Sequence[tuple[MessagePosition, UUID | None]]) -> list[KeptDecision | None]:
    """For each message, by its place or else by its identity: a producer may have sent it twice."""
    kept = KeptDecision.objects.filter(subscription=subscription_id)
    by_place = {
        MessagePosition(one.topic, one.partition, one.offset, one.fingerprint): one
        for partition, offsets in _by_partition([place for place, _identity in messages])
        for one in kept.filter(**partition, offset__any=offsets)
    }
    identities = [identity.hex for _place, identity in messages if identity]
    by_identity = {one.identity: one for one in kept.filter(identity__any=identities)}
    return [by_place.get(place) or by_identity.get(identity) for place, identity in messages]


def keep(ids: list[int], by: str) -> None:
    """Record how these messages stand after a decision."""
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
    places = [MessagePosition._make(message[: len(MessagePosition._fields)]) for message in messages]
    earlier = find(subscription_id, [(place, one.identity) for place, one in zip(places, messages, strict=True)])
    processed = _processed(subscription_id, places)
    decisions: dict[MessagePosition, KeptDecision] = {}
    for message, place, known in zip(messages, places, earlier, strict=True):
        is_corrected = message.corrected_key is not None or message.corrected_value is not None
        # After a rewind a message has copies. Clearing one away says nothing against another that was put right.
        if known and known.is_correction and not is_corrected:
            continue
        discarded = message.status == Status.DISCARDED and place not in processed
        if known or discarded or is_corrected:
            first = MessagePosition(known.topic, known.partition, known.offset, known.fingerprint) if known else place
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


def _processed(subscription_id: int, places: list[MessagePosition]) -> set[MessagePosition]:
    inbox = IncomingMessage.objects.filter(subscription=subscription_id)
    return {
        MessagePosition._make(place)
        for partition, offsets in _by_partition(places)
        for status, *place in inbox.filter(**partition, offset__in=offsets).values_list(
            "status", *MessagePosition._fields
        )
        if status == Status.PROCESSED
    }


def _by_partition(places: list[MessagePosition]) -> Iterator[tuple[dict[str, object], list[int]]]:
    offsets = defaultdict(list)
    for place in places:
        offsets[place.topic, place.partition].append(place.offset)
    for (topic, partition), numbers in offsets.items():
        yield {"topic": topic, "partition": partition}, numbers
