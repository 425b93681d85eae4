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
    #: Two clusters may be one Kafka under two logins.
    servers: frozenset[str]
    #: It ends in * only where the handler picks the suffix.
    topic: str
    order: int
    sends_changes: bool
    #: The fields of which an update has to change one. Empty for every update, and on a bus that sends state.
    watched: frozenset[str]
    #: The key's fields, and how they are written. None where the handler builds the key.
    key: tuple[str, ...] | None
    key_serde: str
    #: For a built-in key that has a schema. Its bytes change with it.
    key_type: Type | None
    #: For a built-in value whose schema is in a registry.
    value_type: Type | None
    #: The paths in a message, by those in the model's names. None where the handler builds the value, or the source
    #: does not fit its model.
    fields: dict[str, str] | None
    #: Which objects are sent, as JSON. Empty for all.
    filter: str
    #: The same for the embedded lists that are narrowed, by their paths.
    narrowings: dict[str, str]
    #: By the paths of the fields that are sent masked.
    masks: dict[str, str]
    #: Whatever else decides what a message holds.
    form: tuple[Any, ...]
    document: Document | None = field(compare=False)

    @property
    def bus(self) -> Bus:
        return self.source.bus


#: By the source's id.
Streams = dict[int, Stream]


def streams() -> Streams:
    """As they are stored now. It reads none of the host's tables, so an edit takes no lock by it."""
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
