"""What the formats ask of a schema registry, and one that lives in memory."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

#: An id is a signed number of four bytes.
LAST_ID = 2**31 - 1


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

    def deleted_last(self, subject: str) -> Schema | None:
        """The last version that the subject was given, if that is soft-deleted."""
        return None

    @abstractmethod
    def accepts(self, subject: str, schema: Schema) -> bool: ...

    @abstractmethod
    def register(self, subject: str, schema: Schema) -> int | None:
        """Register the schema and return its id, or None if it is incompatible.

        Raises SchemaRefused if it is invalid.
        """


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


class ReadOnlyRegistry(Registry):
    """Reads from another registry, but registers new schemas only in `drafts`, under ids that no registry gives."""

    def __init__(self, registry: Registry, drafts: MemoryRegistry) -> None:
        self._registry, self._drafts = registry, drafts

    def get(self, schema_id: int) -> Schema | None:
        is_draft = schema_id > LAST_ID
        return self._drafts.get(schema_id - LAST_ID) if is_draft else self._registry.get(schema_id)

    def version(self, subject: str, version: int) -> Schema | None:
        return self._registry.version(subject, version)

    def versions(self, subject: str) -> Iterator[Schema]:
        return self._registry.versions(subject)

    def deleted_last(self, subject: str) -> Schema | None:
        return self._registry.deleted_last(subject)

    def accepts(self, subject: str, schema: Schema) -> bool:
        return self._registry.accepts(subject, schema)

    def register(self, subject: str, schema: Schema) -> int | None:
        known = (draft.id for draft in self._drafts.versions(subject) if draft.text == schema.text)
        return LAST_ID + (next(known, None) or self._drafts.register(subject, schema) or 0)
