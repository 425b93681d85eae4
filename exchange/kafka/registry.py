"""A cluster's schema registry, through Confluent's client."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

from django.utils.translation import gettext_noop

from exchange.errors import RegistryUnavailable, SchemaRefused
from exchange.formats import kinds, serdes
from exchange.formats.schemas.registry import LAST_ID, MemoryRegistry, ReadOnlyRegistry, Reference, Registry, Schema
from exchange.kafka.registry_client import NoSuchPath, registry_client
from exchange.models import Cluster

_NOT_FOUND, _CONFLICT, _INVALID = 404, 409, 422

_IN_TESTS = MemoryRegistry()
_offline: list[None] = []


def registry_of(cluster: Cluster | None) -> Registry | None:
    if _offline:
        return _IN_TESTS
    return ClusterRegistry(cluster) if cluster and cluster.registry_url else None


def read_only(cluster: Cluster, drafts: MemoryRegistry | None = None) -> Registry | None:
    """The cluster's registry, wrapped so that nothing gets registered.

    Each call gives a new wrapper, so that the serdes' caches do not hide a schema that a run has registered since.
    """
    registry = registry_of(cluster)
    return registry and ReadOnlyRegistry(registry, drafts or MemoryRegistry())


def serde_of(name: str, cluster: Cluster | None) -> serdes.Serde:
    """Raises ExchangeError for an unknown name."""
    return kinds.instance(name, registry_of(cluster) if kinds.needs_registry(name) else None)


@contextmanager
def offline() -> Iterator[None]:
    """For `exchange.testing`: within this block, all clusters in all threads share one registry in memory."""
    _offline.append(None)
    try:
        yield
    finally:
        _offline.pop()


class ClusterRegistry(Registry):
    """The registry of one cluster. Nothing is cached here: the serdes cache what they learn."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._identity = (
            cluster.registry_url,
            cluster.registry_username,
            cluster.registry_password.token,
            cluster.ssl_ca,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterRegistry) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def get(self, schema_id: int) -> Schema | None:
        if not 0 < schema_id <= LAST_ID:
            return None  # A registry's answer to such an id could pass for an outage.
        with self._asking() as client:
            found = self._unless((_NOT_FOUND,), client.get_schema, schema_id)
        return found and _schema(found, schema_id)

    def version(self, subject: str, version: int) -> Schema | None:
        with self._asking() as client:
            found = self._unless((_NOT_FOUND,), client.get_version, subject, version, True)
        return found and _schema(found.schema, found.schema_id)

    def versions(self, subject: str) -> Iterator[Schema]:
        with self._asking() as client:
            numbers = self._unless((_NOT_FOUND,), client.get_versions, subject)
        return filter(None, (self.version(subject, number) for number in sorted(numbers or (), reverse=True)))

    def deleted_last(self, subject: str) -> Schema | None:
        with self._asking() as client:
            every, live = (self._unless((_NOT_FOUND,), client.get_versions, subject, one) for one in (True, False))
        return self.version(subject, max(every)) if every and max(every) not in (live or ()) else None

    def accepts(self, subject: str, schema: Schema) -> bool:
        if self._has_another_format(subject, schema):
            return False
        with self._asking(subject) as client:
            # This request applies the subject's own compatibility level, even a transitive one. Some registries lack
            # it.
            with suppress(NoSuchPath):
                return bool(client.test_compatibility_all_versions(subject, _theirs(schema)))
            against = client.get_versions(subject) if self._is_transitive(client, subject) else ["latest"]
            return all(client.test_compatibility(subject, _theirs(schema), version) for version in against)

    def _is_transitive(self, client: Any, subject: str) -> bool:
        with suppress(NoSuchPath):
            for scope in (subject, None):
                # Apicurio also says NONE of a subject that follows the global level.
                if (level := self._unless((_NOT_FOUND,), client.get_compatibility, scope)) not in (None, "NONE"):
                    return str(level).endswith("_TRANSITIVE")
        return False

    def register(self, subject: str, schema: Schema) -> int | None:
        if self._has_another_format(subject, schema):
            return None
        with self._asking(subject) as client:
            ask = partial(self._unless, (_CONFLICT,), client.register_schema, subject, _theirs(schema))
            # Apicurio also answers with a conflict if two registrations collide. Only an incompatibility repeats.
            return ask() or ask()

    def _has_another_format(self, subject: str, schema: Schema) -> bool:
        """Checked here, because Apicurio answers a change of format like an outage, at any compatibility level."""
        return next(self.versions(subject), schema).kind != schema.kind

    def _unless(self, statuses: tuple[int, ...], ask: Any, *arguments: Any) -> Any:
        try:
            return ask(*arguments)
        except Exception as error:
            if getattr(error, "http_status_code", None) in statuses:
                return None
            raise

    @contextmanager
    def _asking(self, registered: str = "") -> Iterator[Any]:
        client = _client(self, os.getpid())
        client.clear_caches()  # A subject may have been deleted since.
        try:
            yield client
        except RegistryUnavailable:
            raise
        except Exception as error:
            # An answer's body is not quoted, since the address may lead to anything.
            status = getattr(error, "http_status_code", None)
            if status == _INVALID and registered:
                raise SchemaRefused(
                    gettext_noop(
                        'The registry calls the schema of the subject "%(registered)s" invalid, or takes no new '
                        "ones. Nothing is lost: the changes wait. exchange_schemas prints the schema."
                    )
                    % {"registered": registered}
                ) from None
            cause = f"HTTP status {status}" if status else type(error).__name__
            raise RegistryUnavailable(
                gettext_noop(
                    'The schema registry of the cluster "%(cluster)s" failed: %(cause)s. Nothing is lost: test '
                    "the cluster in the admin, and the messages go on once it answers."
                )
                % {"cluster": self._cluster, "cause": cause}
            ) from None


@lru_cache(maxsize=16)
def _client(registry: ClusterRegistry, pid: int) -> Any:
    """One client for each registry and process: a forked process must not share its parent's connections."""
    return registry_client(registry._cluster)


def _schema(theirs: Any, schema_id: int) -> Schema:
    references = tuple(Reference(one.name, one.subject, one.version) for one in theirs.references or ())
    return Schema(theirs.schema_type or "AVRO", theirs.schema_str, references, schema_id)


def _theirs(schema: Schema) -> Any:
    from confluent_kafka import schema_registry

    return schema_registry.Schema(schema.text, schema.kind)
