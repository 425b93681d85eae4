"""The serdes connect-json, avro, protobuf and json-schema. A format's optional libraries are imported at first use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import orjson
from django.utils.translation import gettext_noop

from exchange.errors import MessageError, RegistryUnavailable, SchemaError, SchemaRefused
from exchange.formats import connect, jsontext
from exchange.formats.schemas import connect_json
from exchange.formats.schemas.format import SchemaFormat
from exchange.formats.schemas.inferring import inferred
from exchange.formats.schemas.registry import MemoryRegistry, Registry, Schema
from exchange.formats.schemas.types import Kind, Type
from exchange.formats.serdes import Json, Serde, serde
from exchange.plugins.changes import NULL

#: The length of the header in Confluent's wire format: a zero byte and the schema's id.
HEADER = 5
_MAGIC = b"\0"
# No registry gives this id. It marks the wire form's JSON, which is only ever stored in the inbox.
_UNTYPED = _MAGIC + b"\xff" * 4
# This many of a subject's latest versions are searched for one that already fits.
_RECENT = 20
_NAMED_FIELDS = 5
_WHOLE = "the message"
# A lock for each subject. A run's threads all start at once, and Apicurio fails on concurrent first registrations.
_registering: dict[str, threading.Lock] = {}

_Fields = dict[str, str]


class Writer(NamedTuple):
    """Serializes the values of one type under one subject. Each function raises MessageError."""

    #: Takes a value in its wire form.
    write: Callable[[Any], bytes]
    #: Takes the JSON that the database has written for the same document, which needs no checking.
    rewrite: Callable[[bytes], bytes]
    #: Takes that JSON already parsed, and may change it in place.
    write_trusted: Callable[[Any], bytes]


class _Writing(NamedTuple):
    checking: Callable[[Any], bytes]
    trusting: Callable[[Any], bytes]
    #: The header to put before the bytes that the two functions give.
    start: bytes = b""
    #: Whether those bytes are the wire form's JSON.
    is_json: bool = False


class Decoded(dict[str, Any]):
    """A record that was read by its schema. It is in the wire form, but may have the names of another producer."""

    #: For connect-json, the message as it came.
    wrapper: Any = None
    #: Whether its schema has Kafka Connect's logical types, so that Debezium's values are in the wire form too.
    has_logical_types = False


class SchemaSerde(Serde):
    """Any method may raise SchemaError, for which no single message is to blame."""

    needs_registry: ClassVar[bool] = False

    def __init__(self, registry: Registry | None = None) -> None:
        self.registry = registry

    @classmethod
    def require_libraries(cls) -> None:
        pass

    def schema(self, kind: Type, subject: str) -> str:
        """The schema's text, as it would be registered now."""
        raise NotImplementedError

    def refusal(self, kind: Type, subject: str) -> str:
        """Why the registry would refuse this type's schema, or "". Nothing is registered."""
        return ""

    def news(self, kind: Type, subject: str) -> str:
        """How this type's schema differs from the subject's latest.

        Empty if it is registered, or would be the first.
        """
        return ""

    def writer(self, kind: Type, subject: str) -> Writer:
        """The writer for this type. The schema is registered at the first call in each process."""
        with _registering.setdefault(subject, threading.Lock()):
            cls: type = type(self)
            return _writer(cls, self.registry, kind, subject)

    def serialize(self, value: Any) -> bytes:
        """Serialize a value that has neither a declared type nor a topic, by a schema that is inferred from it."""
        kind = inferred(value, "Value")
        return self.writer(kind, kind.name or kind.kind).write(jsontext.plain(value))

    def read_or_none(self, data: bytes) -> Any:
        """Deserialize bytes that any producer may have written. None if they cannot be read."""
        try:
            return self.deserialize(data)
        except SchemaError:
            raise
        except Exception:  # Each library has errors of its own.
            return None

    def untyped(self, value: Any) -> bytes:
        """Bytes for the inbox, which `deserialize` reads back without a schema. They must never go to Kafka."""
        raise NotImplementedError

    def like(self, sample: bytes, value: Any) -> bytes | None:
        """The value as the sample's producer would write it.

        None unless both survive a round trip, as simple keys do.
        """
        try:
            write = self._imitator(sample)
            is_exact = write(self.deserialize(sample)) == sample and self.deserialize(data := write(value)) == value
        except SchemaError:
            raise
        except Exception:
            return None
        return data if is_exact else None

    def _imitator(self, sample: bytes) -> Callable[[Any], bytes]:
        raise NotImplementedError

    def _writing(self, kind: Type, subject: str) -> _Writing:
        raise NotImplementedError


@serde("connect-json")
class ConnectJson(SchemaSerde):
    content_type = Json.content_type

    def schema(self, kind: Type, subject: str) -> str:
        return orjson.dumps(connect_json.schema(kind)).decode()

    def deserialize(self, data: bytes) -> Any:
        wrapper = Json().deserialize(data)
        value = _decoded(connect_json.read(wrapper))
        if isinstance(value, Decoded):
            value.wrapper = wrapper
        return NULL if wrapper["payload"] is None else value

    def untyped(self, value: Any) -> bytes:
        return jsontext.dumps({"schema": None, "payload": value})

    def _imitator(self, sample: bytes) -> Callable[[Any], bytes]:
        return lambda value: jsontext.dumps(jsontext.loads(sample) | {"payload": value})

    def _writing(self, kind: Type, subject: str) -> _Writing:
        return _Writing(connect_json.writer(kind, checks=True), connect_json.writer(kind, checks=False))


class RegistrySerde(SchemaSerde):
    """Confluent's wire format: a zero byte, the schema's id in four bytes, and the message."""

    needs_registry = True
    #: The module and the class of its SchemaFormat.
    format_path: ClassVar[tuple[str, str]]
    has_logical_types: ClassVar[bool] = False

    @classmethod
    def require_libraries(cls) -> None:
        _format(cls.name, *cls.format_path)

    @property
    def format(self) -> SchemaFormat:
        return _format(self.name, *self.format_path)

    def schema(self, kind: Type, subject: str) -> str:
        with _naming(self.name, subject):
            # A registry may give back what it has in a form that people cannot read.
            return self.format.text(kind, self._resolve(kind, subject)[0].text if self.registry else None)

    def refusal(self, kind: Type, subject: str) -> str:
        with _naming(self.name, subject):
            schema, latest = self._resolve(kind, subject)
            self.format.writer(kind, schema.text, checks=True)  # Raises whatever a run would raise.
            if schema.id or not latest or self._registry().accepts(subject, schema):
                return ""
            return self._explain(subject, schema, latest)

    def news(self, kind: Type, subject: str) -> str:
        with _naming(self.name, subject):
            schema, latest = self._resolve(kind, subject)
            found = [one for by in (_changed, _added_or_gone) for one in self._compare(latest, schema, by)]
            return "" if schema.id else _listed(found)

    def deserialize(self, data: bytes) -> Any:
        value = _decoded(self.reader(data)(data[HEADER:]))
        if self.has_logical_types and isinstance(value, Decoded):
            value.has_logical_types = True
        return value

    def reader(self, data: bytes) -> Callable[[bytes], Any]:
        """The reader for the schema that `data`'s header names. The registry is asked once in each process."""
        if len(data) < HEADER or not data.startswith(_MAGIC):
            raise ValueError(
                gettext_noop("it does not begin with a zero byte and a schema's id, as Confluent's wire format does")
            )
        if data.startswith(_UNTYPED):
            return jsontext.loads
        return _reader(self.format, self._registry(), int.from_bytes(data[1:HEADER]))

    def untyped(self, value: Any) -> bytes:
        return _UNTYPED + jsontext.dumps(value)

    def refuses_from_kafka(self, data: bytes | None) -> bool:
        """Whether the bytes have the header of `untyped`. Only `exchange.testing` may deliver those."""
        return data is not None and data[:HEADER] == _UNTYPED and not isinstance(self.registry, MemoryRegistry)

    def _imitator(self, sample: bytes) -> Callable[[Any], bytes]:
        write = _imitator(self.format, self._registry(), sample)
        return lambda value: sample[:HEADER] + write(value)

    def _writing(self, kind: Type, subject: str) -> _Writing:
        form, (schema, latest) = self.format, self._resolve(kind, subject)
        checking, trusting = (form.writer(kind, schema.text, checks=checks) for checks in (True, False))
        if (schema_id := schema.id or self._registry().register(subject, schema)) is None:
            raise SchemaRefused(
                gettext_noop("%(cause)s Nothing is lost: the changes wait.")
                % {"cause": self._explain(subject, schema, latest)}
            )
        return _Writing(checking, trusting, _MAGIC + schema_id.to_bytes(HEADER - 1), form.is_json)

    def _registry(self) -> Registry:
        if self.registry is None:
            raise RegistryUnavailable(
                gettext_noop('The serde "%(name)s" needs a schema registry. Give its address in the cluster.')
                % {"name": self.name}
            )
        return self.registry

    def _resolve(self, kind: Type, subject: str) -> tuple[Schema, Schema | None]:
        """The schema for this type, with an id if it is registered already, and the subject's latest.

        During a deploy old and new code take turns, and must not each add a version at every turn.
        """
        form, latest, previous = self.format, None, None
        for earlier in islice(self._registry().versions(subject), _RECENT):
            latest = latest or earlier
            if earlier.kind == form.kind and not earlier.references:
                previous = previous or earlier.text
                ours, theirs = form.describe(form.text(kind, earlier.text)), form.describe(earlier.text)
                if list(ours.items()) == list(theirs.items()):  # The order of the fields counts too.
                    return earlier, latest
        deleted = self._registry().deleted_last(subject) if form.numbers_fields else None
        if deleted and deleted.kind == form.kind and not deleted.references:
            previous = deleted.text  # The topic may still hold its messages.
        return Schema(form.kind, form.text(kind, previous)), latest

    def _explain(self, subject: str, schema: Schema, latest: Schema | None) -> str:
        if latest and latest.kind != schema.kind:
            return gettext_noop(
                'The registry refuses the new schema of the subject "%(subject)s": the subject has the format '
                "%(format)s. Use a new topic, or delete the subject."
            ) % {"subject": subject, "format": latest.kind}
        # A changed field is the likely cause, and under a transitive level it may clash with any earlier version. Only
        # a strict level refuses added or removed fields.
        versions = islice(self._registry().versions(subject), _RECENT)
        changed = next(filter(None, (self._compare(one, schema, _changed) for one in versions)), [])
        causes = (
            changed
            or self._compare(latest, schema, _added_or_gone)
            or [gettext_noop("it does not suit one of its versions")]
        )
        remedy = gettext_noop("Send the field under a new name") if changed else gettext_noop("Undo the change")
        if causes[0].startswith(_WHOLE):
            remedy = gettext_noop("Give the bus a subject_strategy with the record's name")
        return gettext_noop(
            'The registry refuses the new schema of the subject "%(subject)s": %(causes)s. '
            "%(remedy)s, use a new topic, or lower the subject's compatibility level."
        ) % {"subject": subject, "causes": _listed(causes), "remedy": remedy}

    def _compare(self, old: Schema | None, new: Schema, by: Callable[[_Fields, _Fields], list[str]]) -> list[str]:
        if not old or old.references or old.kind != new.kind:
            return []
        return by(self.format.describe(old.text), self.format.describe(new.text))


@serde("avro")
class AvroSerde(RegistrySerde):
    content_type = "application/avro"
    format_path = ("avro", "Avro")
    has_logical_types = True


@serde("protobuf")
class ProtobufSerde(RegistrySerde):
    content_type = "application/protobuf"
    format_path = ("protobuf", "Protobuf")


@serde("json-schema")
class JsonSchemaSerde(RegistrySerde):
    format_path = ("json_schema", "JsonSchema")


@cache
def _format(extra: str, module: str, name: str) -> SchemaFormat:
    try:
        return getattr(import_module(f"{__package__}.{module}"), name)()
    except ImportError as error:
        command = f'pip install "kafkabus[{extra}]"'
        raise SchemaError(
            gettext_noop('The serde "%(name)s" needs more packages (%(error)s). Run: %(command)s')
            % {"name": extra, "error": error, "command": command}
        ) from None


@contextmanager
def _naming(name: str, subject: str) -> Iterator[None]:
    try:
        yield
    except connect.UNREADABLE as error:
        raise SchemaError(
            gettext_noop('The serde "%(name)s" has no schema for the subject "%(subject)s": %(error)s')
            % {"name": name, "subject": subject, "error": error}
        ) from error


@lru_cache(maxsize=1024)
def _writer(cls: type[SchemaSerde], registry: Registry | None, kind: Type, subject: str) -> Writer:
    with _naming(name := cls.name, subject):
        checking, trusting, start, is_json = cls(registry)._writing(kind, subject)
    write, write_trusted = _framed(name, start, checking), _framed(name, start, trusting)
    if is_json:
        return Writer(write, start.__add__, write_trusted)
    # orjson would round a long number.
    parse = jsontext.loads if kind.holds(Kind.JSON) else orjson.loads
    return Writer(write, lambda data: write_trusted(parse(data)), write_trusted)


def _framed(name: str, start: bytes, write: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    def written(value: Any) -> bytes:
        try:
            return start + write(value)
        except connect.UNREADABLE as error:
            raise MessageError(
                gettext_noop('The serde "%(name)s" cannot write this value: %(error)s') % {"name": name, "error": error}
            ) from error

    return written


@lru_cache(maxsize=1024)
def _reader(form: SchemaFormat, registry: Registry, schema_id: int) -> Callable[[bytes], Any]:
    if (schema := registry.get(schema_id)) is None:
        raise ValueError(gettext_noop("the registry has no schema with the id %(id)s") % {"id": schema_id})
    if schema.kind != form.kind:
        raise ValueError(
            gettext_noop("the schema with the id %(id)s has the format %(format)s")
            % {"id": schema_id, "format": schema.kind}
        )
    return form.reader(schema, registry)


@lru_cache(maxsize=64)
def _imitator(form: SchemaFormat, registry: Registry, sample: bytes) -> Callable[[Any], bytes]:
    if (schema := registry.get(int.from_bytes(sample[1:HEADER]))) is None:
        raise ValueError(gettext_noop("the registry does not have its schema"))
    return form.imitator(schema, registry, sample[HEADER:])


def _decoded(value: Any) -> Any:
    return Decoded(value) if isinstance(value, dict) else value


def _changed(old: _Fields, new: _Fields) -> list[str]:
    return [
        f"{_named(path)} was {old[path]} and is now {now}" for path, now in new.items() if old.get(path, now) != now
    ]


def _added_or_gone(old: _Fields, new: _Fields) -> list[str]:
    return [
        f"{_named(path)} is {state}"
        for state, only in (("new", new.keys() - old.keys()), ("gone", old.keys() - new.keys()))
        for path in sorted(only)
        if path.rpartition(".")[0] not in only
    ]


def _named(path: str) -> str:
    return f'the field "{path}"' if path else _WHOLE


def _listed(causes: list[str]) -> str:
    return "; ".join(causes[:_NAMED_FIELDS])
