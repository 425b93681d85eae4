"""Serdes turn keys and values into bytes and back. Kafka's null never reaches them."""

import struct
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar
from uuid import UUID
from xml.etree.ElementTree import Element, tostring

from defusedxml import ElementTree
from django.utils.translation import gettext_noop

from exchange.errors import MessageError
from exchange.formats import jsontext
from exchange.plugins.registry import ClassRegistry

MAX_DEPTH = 250


class Serde:
    """Subclass this and register the class with `@serde("name")`. One instance serves all threads."""

    name: ClassVar[str]
    #: What `serialize` takes. Another type is refused before the call.
    types: ClassVar[tuple[type, ...]] = (object,)
    content_type: ClassVar[str] = "application/octet-stream"

    def serialize(self, value: Any) -> bytes | None:
        """Raise TypeError or ValueError for a value that cannot be written."""
        raise NotImplementedError

    def deserialize(self, data: bytes) -> Any:
        """Raise ValueError for bytes that cannot be read."""
        raise NotImplementedError


S = TypeVar("S", bound=type[Serde])
registry: ClassRegistry[type[Serde]] = ClassRegistry(
    "serde", replaceable=("connect-json", "avro", "protobuf", "json-schema")
)


def serde(name: str) -> Callable[[S], S]:
    """Register a serde class. Keep it in an app's `exchange_handlers.py`, which is always loaded."""

    def register(cls: S) -> S:
        registry.add(name, cls)
        cls.name = name
        return cls

    return register


def encode(codec: Serde, value: Any) -> bytes | None:
    # To Python a bool is an int; to a reader of the topic it is not.
    if not isinstance(value, codec.types) or (isinstance(value, bool) and codec.types == (int,)):
        expected = " or ".join(cls.__name__ for cls in codec.types) or "only NULL"
        raise MessageError(
            gettext_noop('The serde "%(name)s" takes %(expected)s, not %(type)s')
            % {"name": codec.name, "expected": expected, "type": type(value).__name__}
        )
    try:
        data = codec.serialize(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise MessageError(
            gettext_noop('The serde "%(name)s" cannot write this value: %(error)s')
            % {"name": codec.name, "error": error}
        ) from error
    if not isinstance(data, bytes | None):
        raise MessageError(
            gettext_noop('The serde "%(name)s" must return bytes, not %(type)s')
            % {"name": codec.name, "type": type(data).__name__}
        )
    return data


def _too_deep() -> ValueError:
    return ValueError(gettext_noop("it is nested more than %(most)s levels deep") % {"most": MAX_DEPTH})


def _check_depth(root: Any, inner: Callable[[Any], Iterable[Any]]) -> None:
    level = [root]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [part for whole in level for part in inner(whole)]):
            return
    raise _too_deep()


@serde("string")
class String(Serde):
    types = (str,)
    content_type = "text/plain; charset=utf-8"

    def serialize(self, value: str) -> bytes:
        return value.encode()

    def deserialize(self, data: bytes) -> str:
        return data.decode()


@serde("binary")
class Binary(Serde):
    types = (bytes, bytearray, memoryview)

    def serialize(self, value: bytes) -> bytes:
        return bytes(value)

    def deserialize(self, data: bytes) -> bytes:
        return data


@serde("uuid")
class Uuid(Serde):
    types = (UUID,)
    content_type = String.content_type

    def serialize(self, value: UUID) -> bytes:
        return str(value).encode()

    def deserialize(self, data: bytes) -> UUID:
        return UUID(data.decode())


@serde("json")
class Json(Serde):
    content_type = "application/json"

    def serialize(self, value: Any) -> bytes:
        return jsontext.dumps(value)

    def deserialize(self, data: bytes) -> Any:
        try:
            value = jsontext.loads(data)
        except RecursionError:
            raise _too_deep() from None
        if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
            _check_depth(value, lambda v: v.values() if isinstance(v, dict) else v if isinstance(v, list) else ())
        return value


@serde("xml")
class Xml(Serde):
    types = (Element,)
    content_type = "application/xml"

    def serialize(self, value: Element) -> bytes:
        data: bytes = tostring(value, encoding="utf-8")
        self.deserialize(data)  # ElementTree writes control characters that no parser accepts.
        return data

    def deserialize(self, data: bytes) -> Element:
        try:
            element: Element = ElementTree.fromstring(data)
        except ElementTree.ParseError as error:
            raise ValueError(str(error)) from error
        _check_depth(element, iter)
        return element


@serde("integer")
class Integer(Serde):
    types = (int,)
    layout = struct.Struct(">i")

    def serialize(self, value: int) -> bytes:
        try:
            return self.layout.pack(value)
        except struct.error:
            raise ValueError(
                gettext_noop("%(value)s does not fit in %(size)s bytes") % {"value": value, "size": self.layout.size}
            ) from None

    def deserialize(self, data: bytes) -> int:
        if len(data) != self.layout.size:
            raise ValueError(
                gettext_noop("expected %(expected)s bytes, got %(size)s")
                % {"expected": self.layout.size, "size": len(data)}
            )
        return int(self.layout.unpack(data)[0])


@serde("long")
class Long(Integer):
    layout = struct.Struct(">q")


@serde("null")
class NullSerde(Serde):
    types = ()

    def deserialize(self, data: bytes) -> None:
        raise ValueError(gettext_noop("expected null, got %(size)s bytes") % {"size": len(data)})


@serde("ignore")
class Ignore(Serde):
    """For incoming messages: whatever the bytes are, the handler gets None."""

    types = ()

    def deserialize(self, data: bytes) -> None:
        return None
