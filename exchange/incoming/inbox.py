"""Stores messages as they came. Nothing here can fail on their bytes."""

import datetime as dt
import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import orjson
from django.conf import settings
from django.utils import timezone

from exchange import db, serdes
from exchange.errors import storable
from exchange.ids import message_ids
from exchange.kafka.consumer import Received
from exchange.models import IncomingMessage, Subscription

Status = IncomingMessage.Status

#: Characters of a key or an id that still fit an index.
_INDEXED = 500
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_YEAR_9000 = 221_845_392_000_000
_UNREADABLE = (
    "A header's name is not UTF-8, so Kafka's client cannot hand over the headers. "
    "Requeue the message to process it without them."
)
_FIELDS = (
    *("subscription", "message_id", "topic", "partition", "offset", "timestamp"),
    *("key", "raw_key", "raw_value", "raw_headers"),
    *("lane", "fingerprint", "identity", "sequenced", "rewind", "forced", "status", "text", "finished_at"),
)


def store(subscription: Subscription, messages: Iterable[tuple[Received, int]]) -> int:
    """Each message comes with the number of its rewind, or 0. Returns how many were not redeliveries."""
    rows = []
    epoch = _EPOCH if settings.USE_TZ else timezone.make_naive(_EPOCH)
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
                epoch + dt.timedelta(milliseconds=timestamp) if 0 <= timestamp < _YEAR_9000 else None,
                key_text(subscription, key),
                key,
                value,
                pack_headers(headers or ()),
                lane(topic, key),
                (zlib.crc32(value or b"", zlib.crc32(key or b"")) << 31 ^ timestamp) & (2**63 - 1),
                digest(source, given_id) if source and given_id else None,
                "ce_sequence" in known,
                rewind,
                bool(rewind),
                *(("dead", _UNREADABLE, timezone.now()) if headers is None else ("new", "", None)),
            )
        )
    return db.database().merge(IncomingMessage, _FIELDS, rows, likely_new=True)


def room(subscription: Subscription) -> int:
    """How many more messages the inbox takes."""
    new = subscription.messages.filter(status__in=IncomingMessage.WAITING, blocked=False).filter(status=Status.NEW)
    return subscription.max_backlog - new.values("pk")[: subscription.max_backlog].count()


def lane(topic: str, key: bytes | None) -> str | None:
    return None if key is None else digest(topic.encode(), key)


def digest(first: bytes, second: bytes) -> str:
    """A UUID's worth of hash, for what may be too long to index."""
    return hashlib.sha256(b"%d %b%b" % (len(first), first, second)).hexdigest()[:32]


def key_text(subscription: Subscription, key: bytes | None) -> str:
    if key is None:
        return ""
    codec = serdes.registry.classes.get(subscription.key_serde)
    if codec and issubclass(codec, serdes.Integer) and len(key) == codec.layout.size:
        return str(codec().deserialize(key))
    return _indexed(key)


def pack_headers(headers: Iterable[tuple[str, bytes | None]]) -> str:
    return orjson.dumps([(name, None if data is None else data.decode("latin-1")) for name, data in headers]).decode()


def unpack_headers(packed: str) -> dict[str, Any]:
    """As a handler gets them."""
    return {
        name: text if text is None or text.isascii() else text.encode("latin-1").decode(errors="surrogateescape")
        for name, text in orjson.loads(packed)
    }


def _indexed(data: bytes) -> str:
    return storable(data[: 4 * _INDEXED].decode(errors="backslashreplace"))[:_INDEXED]
