"""The interface that Avro, Protobuf and JSON Schema each implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from exchange.formats.schemas.registry import Registry, Schema
from exchange.formats.schemas.types import Type


class SchemaFormat(ABC):
    """A schema format. It reads and writes the bytes that follow the header of Confluent's wire format."""

    #: The registry's name for it.
    kind: str
    #: Whether its bytes are the wire form's JSON.
    is_json = False
    #: Whether its messages know a field by a number, which must never pass to another.
    numbers_fields = False

    @abstractmethod
    def text(self, kind: Type, previous: str | None) -> str:
        """The schema's text for this type, as a successor of the subject's `previous` schema."""

    @abstractmethod
    def describe(self, text: str) -> dict[str, str]:
        """A description of each field's type, by path, for comparing schemas. The path "" is the message itself."""

    @abstractmethod
    def writer(self, kind: Type, text: str, *, checks: bool) -> Callable[[Any], bytes]: ...

    @abstractmethod
    def reader(self, schema: Schema, registry: Registry) -> Callable[[bytes], Any]: ...

    @abstractmethod
    def imitator(self, schema: Schema, registry: Registry, sample: bytes) -> Callable[[Any], bytes]:
        """A writer for values of the sample's type under any producer's schema.

        It may fail or err for logical types.
        """


def referenced(schema: Schema, registry: Registry, seen: set[str] | None = None) -> list[tuple[str, Schema]]:
    """The schemas that this one references, with their names, each after its own dependencies."""
    found, seen = [], set() if seen is None else seen
    for name, subject, version in schema.references:
        if name not in seen and (other := registry.version(subject, version)):
            seen.add(name)
            found += [*referenced(other, registry, seen), (name, other)]
    return found


def child(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
