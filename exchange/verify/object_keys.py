"""From the bytes of a built-in key back to the object's key."""

from functools import cached_property

from exchange.errors import MessageError
from exchange.formats import kinds
from exchange.formats.schemas.keys import text_of
from exchange.formats.schemas.serdes import SchemaSerde
from exchange.kafka.registry import read_only
from exchange.mapping import schemas
from exchange.mapping.document import Document
from exchange.models import Bus, Source
from exchange.outgoing.serializing import KEY, subject_of
from exchange.verify.neighbours import default_topic


class ObjectKeys:
    def __init__(self, bus: Bus, source: Source) -> None:
        self._bus, self._source = bus, source
        self._serde = kinds.instance(bus.key_serde, read_only(bus.cluster))

    def text(self, key: bytes) -> str | None:
        """The object's key. None unless the built-in handler would write exactly these bytes. Raises SchemaError."""
        try:
            text, written = (self._of_record if kinds.has_schema(self._bus.key_serde) else self._of_scalar)(key)
        except (ValueError, TypeError, NotImplementedError, MessageError):
            return None
        return text if written == key and "\0" not in text else None

    def _of_scalar(self, key: bytes) -> tuple[str, bytes | None]:
        value = self._serde.deserialize(key)
        return str(value), self._serde.serialize(value if kinds.key_field(self._bus.key_serde) else str(value))

    def _of_record(self, key: bytes) -> tuple[str, bytes]:
        assert isinstance(self._serde, SchemaSerde)
        record, document = self._serde.read_or_none(key), self._document
        if not isinstance(record, dict) or (values := document.key.parse(text_of(record))) is None:
            raise ValueError("it is no key of this model")
        kind = schemas.key_type(document)
        subject = subject_of(self._bus, default_topic(self._bus, self._source), KEY, kind)
        return document.key.text(values), self._serde.writer(kind, subject).write(dict(record))

    @cached_property
    def _document(self) -> Document:
        return self._source.document()
