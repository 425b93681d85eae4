"""Stores an event, already serialised, so that a bad value fails in the caller rather than in a run."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from exchange import serdes
from exchange.changes import NULL
from exchange.errors import MessageError
from exchange.formats.encoding import encode_headers, serialize
from exchange.models import Bus, Event
from exchange.topics import with_suffix

_TYPE_LENGTH = 190


def store_event(
    bus: Bus, value: Any, key: Any, event_type: str | None, headers: Mapping[str, Any], topic_suffix: str | None
) -> UUID:
    if bus.has_suffix:
        with_suffix(bus.topic, topic_suffix)
    elif topic_suffix is not None:
        raise MessageError(f'The topic "{bus.topic}" does not end in *, so it takes no suffix')
    if event_type is None:
        event_type = type(value).__name__ if dataclasses.is_dataclass(value) else "event"
    if not (isinstance(event_type, str) and 0 < len(event_type) <= _TYPE_LENGTH and event_type.isprintable()):
        raise MessageError(f"An event's type is a printable string of 1 to {_TYPE_LENGTH} characters")
    value_serde = serdes.registry.get(bus.value_serde)()
    texts = {name: None if data is None else data.decode() for name, data in encode_headers(headers).items()}
    return Event.objects.create(
        bus=bus,
        type=event_type,
        topic_suffix=topic_suffix or "",
        key=serialize("key", serdes.registry.get(bus.key_serde)(), NULL if key is None else key),
        value=serialize("value", value_serde, value),
        content_type=value_serde.content_type,
        headers=json.dumps(texts),
    ).message_id
