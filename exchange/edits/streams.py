"""What each source puts into which topic, as a value that can be compared before and after an edit."""

import json
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError

from exchange.errors import ExchangeError
from exchange.formats import kinds
from exchange.formats.schemas.types import Type
from exchange.handlers import ExportHandler, overrides
from exchange.mapping import schemas
from exchange.mapping.document import Document
from exchange.mapping.filters import by_level
from exchange.mapping.topics import default_suffix
from exchange.models import Bus, Source

_SHAPING_HOOKS = ("before_object", "message_key", "message_value", "topic_suffix")


@dataclass(frozen=True)
class Stream:
    source: Source = field(compare=False)
    cluster_id: int
    #: The brokers' addresses. Two clusters may be the same Kafka with different logins.
    servers: frozenset[str]
    #: It ends in * only where the handler picks the suffix.
    topic: str
    order: int
    sends_changes: bool
    #: An update is sent only if it changes one of these fields. Empty if every update is sent, or the bus sends state.
    watched: frozenset[str]
    #: The key's fields, and how they are written. None where the handler builds the key.
    key: tuple[str, ...] | None
    key_serde: str
    #: The type of a built-in key whose serde has a schema. When the type changes, so do the key's bytes.
    key_type: Type | None
    #: The type of a built-in value whose schema is in a registry.
    value_type: Type | None
    #: Maps each field's path in the model to its path in the message. None if the handler builds the value, or the
    #: source does not fit its model.
    fields: dict[str, str] | None
    #: The filter on the objects, as JSON. Empty if all objects are sent.
    filter: str
    #: The filters on embedded lists, as JSON, by the list's path.
    narrowings: dict[str, str]
    #: The mask of each masked field, by the field's path.
    masks: dict[str, str]
    #: What else shapes a message: the value serde, and the handler if it overrides a hook that does.
    form: tuple[Any, ...]
    document: Document | None = field(compare=False)

    @property
    def bus(self) -> Bus:
        return self.source.bus


#: Streams by their source's id.
Streams = dict[int, Stream]


def streams() -> Streams:
    """The streams of all stored sources. It reads none of the host's tables, and so takes no lock on them."""
    return {source.pk: _stream(source) for source in Source.objects.select_related("bus__cluster", "bus__handler")}


def _stream(source: Source) -> Stream:
    bus = source.bus
    try:
        handler = bus.handler_class()
    except ExchangeError:
        handler = ExportHandler
    try:
        document = source.document()
    except ValidationError:
        document = None
    suffix = "*" if overrides(handler, "topic_suffix") else default_suffix(source.model)
    key = document.key.lookups if document else tuple(source.key_fields)
    code = bus.handler if overrides(handler, *_SHAPING_HOOKS) else None
    filters = _filters(source)
    types_key = kinds.has_schema(bus.key_serde) and not overrides(handler, "message_key")
    types_value = kinds.needs_registry(bus.value_serde) and not overrides(handler, "message_value")
    return Stream(
        source=source,
        cluster_id=bus.cluster_id,
        servers=frozenset(server.strip().lower() for server in bus.cluster.bootstrap_servers.split(",")),
        topic=bus.topic.replace("*", suffix),
        order=source.order,
        sends_changes=bus.sends_changes,
        watched=frozenset(source.watched_fields if bus.sends_changes else ()),
        key=None if overrides(handler, "message_key") else key,
        key_serde=bus.key_serde,
        key_type=schemas.key_type(document) if document and types_key else None,
        value_type=schemas.value_type(document, in_envelope=bus.sends_changes) if document and types_value else None,
        fields=document.paths() if document and not overrides(handler, "message_value") else None,
        filter=filters.pop("", ""),
        narrowings=filters,
        masks=_masks(document) if document else source.mask,
        form=(bus.value_serde, code and (code.implementation, code.parameters)),
        document=document,
    )


def _filters(source: Source) -> dict[str, str]:
    try:
        levels = by_level(source.filter)
    except ValidationError:
        levels = {"": [("", source.filter)]}
    return {prefix[:-1]: json.dumps(dict(terms), sort_keys=True) for prefix, terms in levels.items()}


def _masks(document: Document) -> dict[str, str]:
    return {prefix + name: mask for prefix, row in document.rows() for name, mask in row.masks.items()}
