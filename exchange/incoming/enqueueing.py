"""Puts a message into a local queue, already serialised, so that a bad value fails in the caller."""

import uuid
from collections.abc import Mapping
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext_noop

from exchange.errors import ExchangeError, MessageError
from exchange.formats import serdes
from exchange.formats.encoding import encode_headers, serialize
from exchange.formats.schemas.serdes import SchemaSerde
from exchange.incoming import inbox
from exchange.kafka.registry import serde_of
from exchange.models import Subscription
from exchange.plugins.changes import NULL


def store_local(subscription: Subscription, value: Any, key: Any, headers: Mapping[str, Any]) -> str:
    if not subscription.is_local:
        raise ExchangeError(f'"{subscription}" reads from Kafka, so it is no local queue. Use publish() on a bus.')
    raw_key = serialize("key", serde_of(subscription.key_serde, None), NULL if key is None else key)
    return subscription.messages.create(
        message_id=str(uuid.uuid4()),
        timestamp=timezone.now(),
        key=inbox.key_text(subscription, raw_key),
        raw_key=raw_key,
        raw_value=value_bytes(serde_of(subscription.value_serde, None), value),
        raw_headers=inbox.pack_headers(encode_headers(headers).items()),
        lane=inbox.lane("", raw_key),
        sequenced="ce_sequence" in headers,
    ).message_id


def value_bytes(serde: serdes.Serde, value: Any) -> bytes | None:
    """Serialize a value for the inbox. Dictionaries and lists get no schema, since a guessed one would lose nulls."""
    if not (isinstance(serde, SchemaSerde) and isinstance(value, Mapping | list)):
        return serialize("value", serde, value)
    try:
        return serde.untyped(value)
    except (TypeError, ValueError) as error:
        raise MessageError(
            gettext_noop('The serde "%(name)s" cannot write this value: %(error)s')
            % {"name": serde.name, "error": error}
        ) from error
