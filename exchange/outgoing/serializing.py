"""Serialises a bus's keys and values. A serde with a schema is also given the type and the registry subject."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.utils.translation import gettext_noop

from exchange.errors import SchemaError
from exchange.formats import json_nulls, jsontext, kinds
from exchange.formats.encoding import serialize
from exchange.formats.schemas.inferring import declared
from exchange.formats.schemas.registry import Registry
from exchange.formats.schemas.serdes import SchemaSerde, Writer
from exchange.formats.schemas.types import Kind, Type
from exchange.handlers import ExportHandler, overrides
from exchange.kafka.registry import registry_of
from exchange.mapping import schemas
from exchange.models import Bus
from exchange.plugins.changes import NULL, Change, SourceView

KEY, VALUE = "key", "value"
_FROM_TEXT: dict[Kind, Callable[[str], Any]] = {Kind.INT64: int, Kind.STRING: str, Kind.UUID: str}


def subject_of(bus: Bus, topic: str, part: str, kind: Type) -> str:
    record = kind.name or (kind.item and kind.item.name) or kind.kind.value
    return {
        Bus.Subjects.TOPIC.value: f"{topic}-{part}",
        Bus.Subjects.RECORD.value: record,
        Bus.Subjects.TOPIC_RECORD.value: f"{topic}-{record}",
    }[bus.subject_strategy]


def type_of(handler: ExportHandler, source: SourceView, part: str, *, in_envelope: bool) -> Type:
    """The type of the source's keys or values, as the handler declares it or as the model implies.

    Raises SchemaError.
    """
    method = f"{part}_schema"
    if not callable(hook := getattr(handler, method)):
        text = gettext_noop("The handler's %(method)s has to be a method that gives a type.")
        raise SchemaError(text % {"method": method})
    if (hint := hook(source)) is not None:
        try:
            return declared(hint, is_key=part == KEY)
        except TypeError as error:
            text = gettext_noop("The handler's %(method)s() cannot be used: %(cause)s.")
            raise SchemaError(text % {"method": method, "cause": error}) from None
    if overrides(type(handler), f"message_{part}"):
        raise SchemaError(
            gettext_noop("The handler builds its own keys, so its key_schema() has to give their type.")
            if part == KEY
            else gettext_noop("The handler builds its own values, so its value_schema() has to give their type.")
        )
    document, known = source.document, source.document.compiled.setdefault(Type, {})
    if (part, in_envelope) not in known:
        derive = schemas.key_type if part == KEY else partial(schemas.value_type, in_envelope=in_envelope)
        known[part, in_envelope] = derive(document)
    return known[part, in_envelope]


class Serializer:
    """For one thread. Its methods raise MessageError for a bad message, and SchemaError if no message is to blame."""

    def __init__(self, handler: ExportHandler, registry: Registry | None = None) -> None:
        """The registry is the cluster's, unless one is given."""
        self._handler, self._bus = handler, handler.bus
        names = {KEY: self._bus.key_serde, VALUE: self._bus.value_serde}
        if any(map(kinds.needs_registry, names.values())):
            registry = registry or registry_of(self._bus.cluster)
        self.serdes = {part: kinds.instance(name, registry) for part, name in names.items()}
        self.has_schemas = any(map(kinds.has_schema, names.values()))
        self._writers: dict[tuple[Any, ...], Writer] = {}

    def prepare(self, source: SourceView, topic: str, *, in_envelope: bool) -> None:
        """Contact the registry before reading, so that no table is locked while we wait for its answer."""
        self._writer(source, KEY, topic)
        self._writer(source, VALUE, topic, in_envelope=in_envelope)

    def key(self, source: SourceView, topic: str, key: Any) -> bytes | None:
        return self._write(self._writer(source, KEY, topic), KEY, key)

    def value(self, change: Change, topic: str, value: Any, nulls: Sequence[json_nulls.Path] = ()) -> bytes | None:
        writer = None if value is NULL else self._writer(change.source, VALUE, topic, in_envelope=bool(change.op))
        return self._write(writer, VALUE, value, nulls)

    def from_text(self, source: SourceView, topic: str) -> Callable[[str], bytes | None] | None:
        """A fast function from an object's key text to the built-in handler's message key, if there is one."""
        if kinds.is_text(self._bus.key_serde):
            return str.encode
        if not ((writer := self._writer(source, KEY, topic)) and source.document.key.is_plain):
            return None
        [(name, kind)] = schemas.key_type(source.document).fields
        write, convert = writer.write_trusted, _FROM_TEXT.get(kind.kind)
        return (lambda text: write({name: convert(text)})) if convert else None

    def from_json(self, source: SourceView, topic: str, *, in_envelope: bool) -> Writer | None:
        """The writer that converts the database's JSON to the bus's format. None if the JSON is sent as it is."""
        return self._writer(source, VALUE, topic, in_envelope=in_envelope)

    def _write(
        self, writer: Writer | None, part: str, value: Any, nulls: Sequence[json_nulls.Path] = ()
    ) -> bytes | None:
        if writer is None or value is NULL or value is None:
            return serialize(part, self.serdes[part], value)
        return writer.write(json_nulls.marked(jsontext.plain(value), nulls))

    def _writer(self, source: SourceView, part: str, topic: str, *, in_envelope: bool = False) -> Writer | None:
        serde, name = self.serdes[part], (source.pk, part, topic, in_envelope)
        if not isinstance(serde, SchemaSerde):
            return None
        if name not in self._writers:
            kind = type_of(self._handler, source, part, in_envelope=in_envelope)
            self._writers[name] = serde.writer(kind, subject_of(self._bus, topic, part, kind))
        return self._writers[name]
