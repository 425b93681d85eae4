"""Stores received messages in the inbox as they came. No bytes in a message can make this fail."""

import datetime as dt
import hashlib
import zlib
from collections.abc import Iterable
from operator import itemgetter
from typing import Any
from uuid import UUID

import orjson
from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_noop

from exchange import db
from exchange.errors import storable
from exchange.formats import kinds, serdes
from exchange.formats.ids import message_ids
from exchange.formats.schemas.keys import text_in_json
from exchange.incoming import kept_decisions
from exchange.kafka.consumer import Received
from exchange.models import IncomingMessage, KeptDecision, Subscription

#: A key or an id is cut to this many characters, so that it fits an index.
_INDEXED = 500
_LONGEST_PARSED = 20_000
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_YEAR_9000 = 221_845_392_000_000
_UNREADABLE = gettext_noop(
    "A header's name is not UTF-8, so Kafka's client cannot hand over the headers. Requeue the message to "
    "process it without them."
)
_FIELDS = (
    *("subscription", "message_id", "topic", "partition", "offset", "timestamp"),
    *("key", "raw_key", "raw_value", "raw_headers"),
    *("lane", "fingerprint", "identity", "sequenced", "rewind", "forced", "status", "text", "finished_at"),
)
_DECISION_KEY = itemgetter(*map(_FIELDS.index, (*kept_decisions.MessagePosition._fields, "identity", "rewind")))


def store(subscription: Subscription, messages: Iterable[tuple[Received, int]], *, decided: bool = False) -> int:
    """Store the messages, and return how many were not redeliveries.

    Each message comes with the number of the rewind that brought it, or 0. With `decided`, an administrator's earlier
    corrections and discards are applied to the new copies.
    """
    rows = []
    epoch = _epoch()
    for (message, rewind), new_id in zip(messages, message_ids(), strict=False):
        topic, partition, offset, timestamp, key, value, headers = message
        known = dict(headers or ())
        source, given_id = known.get("ce_source"), known.get("ce_id")
        rows.append(
            (
                subscription.pk,
                _indexed(given_id) if given_id else new_id,
                topic,
                partition,
                offset,
                sent_at(timestamp, epoch),
                key_text(subscription, key),
                key,
                value,
                pack_headers(headers or ()),
                lane(topic, key),
                fingerprint(key, value, timestamp),
                digest(source, given_id) if source and given_id else None,
                "ce_sequence" in known,
                rewind,
                bool(rewind),
                *(("dead", _UNREADABLE, timezone.now()) if headers is None else ("new", "", None)),
            )
        )
    if decided and any(decisions := kept_decisions.find(subscription.pk, list(map(_decision_key, rows)))):
        amended = [_as_decided(subscription, row, decision) for row, decision in zip(rows, decisions, strict=True)]
        return db.database().merge(IncomingMessage, (*_FIELDS, "corrected_key", "corrected_value"), amended)
    return db.database().merge(IncomingMessage, _FIELDS, rows, likely_new=True)


def key_fields(subscription: Subscription, topic: str, key: bytes) -> dict[str, Any]:
    """The fields to update when a message's key is corrected."""
    return {"corrected_key": key, "key": key_text(subscription, key), "lane": lane(topic, key)}


def sent_at(timestamp: int, epoch: dt.datetime | None = None) -> dt.datetime | None:
    return (epoch or _epoch()) + dt.timedelta(milliseconds=timestamp) if 0 <= timestamp < _YEAR_9000 else None


def fingerprint(key: bytes | None, value: bytes | None, timestamp: int) -> int:
    """A checksum that tells a redelivery from another message at the same offset of a recreated topic."""
    return (zlib.crc32(value or b"", zlib.crc32(key or b"")) << 31 ^ timestamp) & (2**63 - 1)


def lane(topic: str, key: bytes | None) -> str | None:
    """The ordering key: a hash of the topic and the key. Messages without a key have none."""
    return None if key is None else digest(topic.encode(), key)


def digest(first: bytes, second: bytes) -> str:
    """A 128-bit hash of two values that may be too long to index. It fits a UUID column."""
    return hashlib.sha256(b"%d %b%b" % (len(first), first, second)).hexdigest()[:32]


def key_text(subscription: Subscription, key: bytes | None) -> str:
    if key is None:
        return ""
    codec = serdes.registry.classes.get(subscription.key_serde)
    if codec and issubclass(codec, serdes.Integer) and len(key) == codec.layout.size:
        return str(codec().deserialize(key))
    if kinds.is_binary(subscription.key_serde):
        return _hexadecimal(key)
    return _of_json(key) if kinds.has_schema(subscription.key_serde) else _indexed(key)


def key_texts(key: bytes) -> set[str]:
    """Every text that `key_text` could give for this key, since a subscription's serde may have been changed."""
    numbers = [codec for codec in (serdes.Integer, serdes.Long) if len(key) == codec.layout.size]
    texts = {write(bytes(key)) for write in (_indexed, _hexadecimal, _of_json)}
    return texts | {str(codec().deserialize(key)) for codec in numbers}


def pack_headers(headers: Iterable[tuple[str, bytes | None]]) -> str:
    return orjson.dumps([(name, None if data is None else data.decode("latin-1")) for name, data in headers]).decode()


def unpack_headers(packed: str) -> dict[str, Any]:
    """The stored headers as a handler gets them."""
    return {
        name: text if text is None or text.isascii() else text.encode("latin-1").decode(errors="surrogateescape")
        for name, text in orjson.loads(packed)
    }


def _decision_key(row: tuple[Any, ...]) -> tuple[kept_decisions.MessagePosition, UUID | None]:
    *position, identity, rewind = _DECISION_KEY(row)
    return kept_decisions.MessagePosition._make(position), UUID(identity) if identity and rewind else None


def _as_decided(subscription: Subscription, row: tuple[Any, ...], decision: KeptDecision | None) -> tuple[Any, ...]:
    fields: dict[str, Any] = dict(zip(_FIELDS, row, strict=True), corrected_key=None, corrected_value=None)
    if decision and decision.is_correction:
        fields |= {"corrected_value": decision.corrected_value, "status": "new", "text": "", "finished_at": None}
        if decision.corrected_key is not None:
            fields |= key_fields(subscription, fields["topic"], bytes(decision.corrected_key))
    if decision and decision.discarded:
        fields |= {"status": "discarded", "text": decision.by, "finished_at": timezone.now()}
    return tuple(fields.values())


def _epoch() -> dt.datetime:
    return _EPOCH if settings.USE_TZ else timezone.make_naive(_EPOCH)


def _indexed(data: bytes) -> str:
    return storable(data[: 4 * _INDEXED].decode(errors="backslashreplace"))[:_INDEXED]


def _hexadecimal(key: bytes) -> str:
    """Receiving never waits for a registry, so a binary key is stored undecoded, and decoded when it is shown."""
    return f"0x{key[:_INDEXED].hex()}"[:_INDEXED]


def _of_json(key: bytes) -> str:
    text = text_in_json(key) if len(key) <= _LONGEST_PARSED else None
    return storable(text)[:_INDEXED] if text else _indexed(key)
