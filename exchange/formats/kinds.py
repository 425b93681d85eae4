"""Questions about a serde, asked by its name. For an unknown name, every yes-or-no answer is no."""

from django.db import models

from exchange.formats import serdes
from exchange.formats.schemas.registry import Registry
from exchange.formats.schemas.serdes import SchemaSerde

#: The serdes that write a key of one such field as its own type, and not as text.
_TYPED_KEYS = {"integer": models.IntegerField, "long": models.IntegerField, "uuid": models.UUIDField}


def instance(name: str, registry: Registry | None = None) -> serdes.Serde:
    """Raises ExchangeError for an unknown name."""
    cls = serdes.registry.get(name)
    return cls(registry) if issubclass(cls, SchemaSerde) else cls()


def is_json(name: str) -> bool:
    """Whether its bytes are the wire form's JSON, which the database can write."""
    return name == "json"


def is_text(name: str) -> bool:
    return name == "string"


def is_null(name: str) -> bool:
    return name == "null"


def is_ignored(name: str) -> bool:
    """Such a serde serves incoming messages only."""
    return name == "ignore"


def key_field(name: str) -> type[models.Field] | None:
    """The kind of field whose values it takes as keys."""
    return _TYPED_KEYS.get(name)


def is_integer(name: str) -> bool:
    return key_field(name) is models.IntegerField


def schema_serde(name: str) -> type[SchemaSerde] | None:
    cls = serdes.registry.classes.get(name)
    return cls if cls and issubclass(cls, SchemaSerde) else None


def has_schema(name: str) -> bool:
    return schema_serde(name) is not None


def needs_registry(*names: str) -> bool:
    """Whether any of these serdes needs a schema registry."""
    return any(cls and cls.needs_registry for cls in map(schema_serde, names))


def is_binary(name: str) -> bool:
    """Whether only a registry can explain its bytes."""
    return name in ("avro", "protobuf")


def parses_keys(name: str) -> bool:
    """Whether it can write only a key whose text fits the key's fields."""
    return has_schema(name) or name in _TYPED_KEYS


def fitting(built_in: type) -> str:
    """The name of a serde that can write the built-in handler's key or value of this type."""
    return "string" if built_in is str else "json"
