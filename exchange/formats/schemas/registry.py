"""What the formats ask of a schema registry, and one that lives in memory."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple


class Reference(NamedTuple):
    name: str
    subject: str
    version: int


class Schema(NamedTuple):
    #: AVRO, PROTOBUF or JSON.
    kind: str
    text: str
    references: tuple[Reference, ...] = ()
    #: None until it is registered.
    id: int | None = None


class Registry(ABC):
    """Any method may raise RegistryUnavailable. Two that are equal give the same answers."""

    @abstractmethod
    def get(self, schema_id: int) -> Schema | None: ...

    @abstractmethod
    def version(self, subject: str, version: int) -> Schema | None: ...

    @abstractmethod
    def versions(self, subject: str) -> Iterator[Schema]:
        """The newest first."""

    @abstractmethod
    def accepts(self, subject: str, schema: Schema) -> bool: ...

    @abstractmethod
    def register(self, subject: str, schema: Schema) -> int | None:
        """Gives its id, or None if it is incompatible. Raises SchemaRefused if it is invalid."""


class MemoryRegistry(Registry):
    """For tests and previews. It accepts every schema."""

    def __init__(self) -> None:
        self._schemas: list[Schema] = []
        self._subjects: dict[str, list[Schema]] = defaultdict(list)
        self._registering = threading.Lock()

    def get(self, schema_id: int) -> Schema | None:
        return self._schemas[schema_id - 1] if 0 < schema_id <= len(self._schemas) else None

    def version(self, subject: str, version: int) -> Schema | None:
        return self._subjects[subject][version - 1]

    def versions(self, subject: str) -> Iterator[Schema]:
        return reversed(self._subjects[subject].copy())

    def accepts(self, subject: str, schema: Schema) -> bool:
        return True

    def register(self, subject: str, schema: Schema) -> int | None:
        with self._registering:
            self._schemas.append(stored := schema._replace(id=len(self._schemas) + 1))
            self._subjects[subject].append(stored)
        return stored.id
