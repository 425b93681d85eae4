"""Stores an event, already serialised, so that a bad value fails in the caller rather than in a run."""

import dataclasses
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from uuid import UUID

import orjson

from exchange.errors import MessageError
from exchange.formats import connect, jsontext, kinds, serdes
from exchange.formats.encoding import encode_headers, serialize
from exchange.formats.schemas import connect_json
from exchange.formats.schemas.inferring import inferred
from exchange.formats.schemas.serdes import SchemaSerde
from exchange.formats.schemas.types import Type, legal
from exchange.kafka.registry import serde_of
from exchange.mapping.topics import with_suffix
from exchange.models import Bus, Event
from exchange.outgoing.serializing import KEY, VALUE, subject_of
from exchange.plugins.changes import NULL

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
    texts = {name: None if data is None else data.decode() for name, data in encode_headers(headers).items()}
    schemas: dict[str, Any] = {}
    return Event.objects.create(
        bus=bus,
        type=event_type,
        topic_suffix=topic_suffix or "",
        key=_stored(KEY, bus.key_serde, NULL if key is None else key, "Key", schemas),
        value=_stored(VALUE, bus.value_serde, value, legal(event_type.replace(".", "_")), schemas),
        schemas=orjson.dumps(schemas).decode() if schemas else "",
        content_type=serdes.registry.get(bus.value_serde).content_type,
        headers=json.dumps(texts),
    ).message_id


def written(bus: Bus, event: Event, topic: str, part: str) -> bytes | None:
    """The event's key or value, as it is sent. Raises MessageError and SchemaError."""
    data = getattr(event, part)
    if data is None or not (event.schemas and (stored := _schemas(event.schemas).get(part))):
        return None if data is None else bytes(data)
    serde, kind = serde_of(stored[0], bus.cluster), stored[1]
    assert isinstance(serde, SchemaSerde)
    return serde.writer(kind, subject_of(bus, topic, part, kind)).write(jsontext.loads(bytes(data)))


def _stored(part: str, serde: str, value: Any, record_name: str, schemas: dict[str, Any]) -> bytes | None:
    if not kinds.has_schema(serde) or value is NULL or value is None:
        return serialize(part, kinds.instance(serde), value)
    try:
        kind, plain = inferred(value, record_name, is_key=part == KEY), jsontext.plain(value)
        connect_json.writer(kind, checks=True)(plain)  # A check that holds for every format, and needs no registry.
    except connect.UNREADABLE as error:
        raise MessageError(f'The serde "{serde}" cannot write this {part}: {error}') from error
    schemas[part] = serde, kind
    return jsontext.dumps(plain)


@lru_cache(maxsize=256)
def _schemas(text: str) -> dict[str, tuple[str, Type]]:
    return {part: (serde, Type.from_json(kind)) for part, (serde, kind) in orjson.loads(text).items()}
