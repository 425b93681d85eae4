"""Decodes a stored message into the Message that a handler gets."""

import datetime as dt
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import BinaryField
from django.db.models.functions import Coalesce, Substr
from django.utils.translation import gettext_noop
from pydantic import ConfigDict, TypeAdapter, ValidationError

from exchange.errors import MessageError, SchemaError, summary
from exchange.formats import kinds, serdes
from exchange.formats.schemas.serdes import HEADER, RegistrySerde
from exchange.handlers import Message
from exchange.incoming.inbox import unpack_headers
from exchange.kafka.registry import serde_of
from exchange.models import IncomingMessage, Subscription
from exchange.plugins.changes import NULL

MAX_BYTES = 16 * 2**20


class Stored(NamedTuple):
    """The fields of IncomingMessage that processing reads."""

    pk: int
    message_id: str
    topic: str
    partition: int | None
    offset: int | None
    timestamp: dt.datetime | None
    key: str
    raw_key: bytes | None
    raw_value: bytes | None
    corrected_value: bytes | None
    raw_headers: str
    lane: UUID | None
    forced: bool
    attempts: int
    corrected_key: bytes | None
    requeued: bool
    status: str = "new"
    #: None unless the raw key and value came from Kafka.
    fingerprint: int | None = None

    @property
    def was_blocked(self) -> bool:
        return self.status == "retrying" and not self.attempts

    @property
    def body(self) -> bytes | None:
        return self.raw_value if self.corrected_value is None else self.corrected_value


class Decoder:
    """Its methods raise MessageError, which no retry can fix, and SchemaError, which is no message's fault."""

    def __init__(self, subscription: Subscription) -> None:
        self.key_serde = serde_of(subscription.key_serde, subscription.cluster)
        self.value_serde = serde_of(subscription.value_serde, subscription.cluster)
        self.value_type = kind = subscription.handler_class().value_type
        # The type is wrapped in a list, because pydantic accepts no config for a bare dataclass.
        self._builder = kind and TypeAdapter(list[kind], config=ConfigDict(val_json_bytes="base64"))  # type: ignore[valid-type]

    def fetch_schemas(self, ids: list[int]) -> None:
        """Asks the registry for these messages' schemas now, so that no transaction is open while it is slow."""
        for part, codec in (("key", self.key_serde), ("value", self.value_serde)):
            if isinstance(codec, RegistrySerde):
                start = Substr(Coalesce(f"corrected_{part}", f"raw_{part}"), 1, HEADER, output_field=BinaryField())
                starts = IncomingMessage.objects.filter(pk__any=ids).order_by().values_list(start, flat=True)
                for header in filter(None, starts.distinct()):
                    codec.read_or_none(bytes(header))  # Reading a bare header fails, but it caches the schema.

    def message(self, stored: Stored) -> Message:
        if stored.fingerprint is not None:
            if stored.corrected_key is None:
                _check_received("key", self.key_serde, stored.raw_key)
            if stored.corrected_value is None:
                _check_received("value", self.value_serde, stored.raw_value)
        return Message(
            stored.message_id,
            self.key(stored.raw_key if stored.corrected_key is None else stored.corrected_key),
            self.value(stored.body),
            unpack_headers(stored.raw_headers),
            stored.topic,
            stored.partition,
            stored.offset,
            stored.timestamp,
            stored.attempts + 1,
        )

    def key(self, data: bytes | None) -> Any:
        return _deserialize("key", self.key_serde, data)

    def value(self, data: bytes | None) -> Any:
        value = _deserialize("value", self.value_serde, data)
        if not self._builder or value is NULL:
            return value
        try:
            return self._builder.validate_python([value])[0]
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc'][1:])) or 'value'}: {e['msg']}" for e in error.errors()[:10]]
        except Exception as error:  # From __post_init__.
            faults = [summary(error)]
        assert self.value_type
        raise MessageError(
            gettext_noop("The value is no %(type)s. %(faults)s")
            % {"type": self.value_type.__name__, "faults": "; ".join(faults)}
        )


def _check_received(part: str, codec: serdes.Serde, data: bytes | None) -> None:
    if isinstance(codec, RegistrySerde) and codec.refuses_from_kafka(data):
        raise MessageError(
            gettext_noop('The serde "%(name)s" cannot read the %(part)s: no schema has the id -1.')
            % {"name": codec.name, "part": part}
        )


def _deserialize(part: str, codec: serdes.Serde, data: bytes | None) -> Any:
    if kinds.is_ignored(codec.name):
        return None
    if data is None:
        return NULL
    if len(data) > MAX_BYTES:
        raise MessageError(
            gettext_noop("The %(part)s has %(size)s bytes, and the limit is %(limit)s.")
            % {"part": part, "size": len(data), "limit": MAX_BYTES}
        )
    try:
        return codec.deserialize(bytes(data))
    except SchemaError:
        raise
    except Exception as error:
        raise MessageError(
            gettext_noop('The serde "%(name)s" cannot read the %(part)s: %(error)s')
            % {"name": codec.name, "part": part, "error": summary(error)[:500]}
        ) from None
