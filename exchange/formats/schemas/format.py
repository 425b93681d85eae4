"""What a registry's format has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from exchange.formats.schemas.registry import Registry, Schema
from exchange.formats.schemas.types import Type


class SchemaFormat(ABC):
    """Its bytes are those that follow the schema's id in Confluent's wire format."""

    #: The registry's name for it.
    kind: str
    #: Whether its bytes are the wire form's JSON.
    is_json = False
    #: Whether its messages know a field by a number, which must never pass to another.
    numbers_fields = False

    @abstractmethod
    def text(self, kind: Type, previous: str | None) -> str:
        """The schema for this type, which follows on the previous one of its subject."""

    @abstractmethod
    def describe(self, text: str) -> dict[str, str]:
        """Each field's path, and words that differ wherever its messages would. The whole has the path ""."""

    @abstractmethod
    def writer(self, kind: Type, text: str, *, checks: bool) -> Callable[[Any], bytes]: ...

    @abstractmethod
    def reader(self, schema: Schema, registry: Registry) -> Callable[[bytes], Any]: ...

    @abstractmethod
    def imitator(self, schema: Schema, registry: Registry, sample: bytes) -> Callable[[Any], bytes]:
        """Writes values of the sample's type, by any producer's schema. It may fail, or err, for a logical type."""


def referenced(schema: Schema, registry: Registry, seen: set[str] | None = None) -> list[tuple[str, Schema]]:
    """The schemas that it names, each after those that it needs itself."""
    found, seen = [], set() if seen is None else seen
    for name, subject, version in schema.references:
        if name not in seen and (other := registry.version(subject, version)):
            seen.add(name)
            found += [*referenced(other, registry, seen), (name, other)]
    return found


def child(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
