"""Protobuf. In Confluent's wire format, a message begins with the indexes of its type within the schema."""

import base64
import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from typing import Any

from django.utils.translation import gettext_noop
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pool import DescriptorPool

from exchange.formats import connect, jsontext
from exchange.formats.schemas import converting
from exchange.formats.schemas.converting import Convert, Converter
from exchange.formats.schemas.format import SchemaFormat, child, referenced
from exchange.formats.schemas.proto_files import BOXED, BOXED_JSON, ProtoText, compiled, json_name, scalar_name
from exchange.formats.schemas.registry import Registry, Schema
from exchange.formats.schemas.types import Kind, Type, is_ours, original

_FIRST_MESSAGE = b"\0"

# Messages that stand for one value.
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda one: jsontext.plain(one.ToDatetime(dt.UTC)),
    "google.protobuf.Duration": lambda one: jsontext.plain(one.ToTimedelta()),
    **{f"google.protobuf.{name}": json_format.MessageToDict for name in ("Struct", "Value", "ListValue")},
    "google.type.Date": lambda one: f"{one.year:04d}-{one.month:02d}-{one.day:02d}",
    "google.type.TimeOfDay": lambda one: f"{one.hours:02d}:{one.minutes:02d}:{one.seconds:02d}.{one.nanos // 1000:06d}",
    "google.type.Decimal": lambda one: one.value,
    "confluent.type.Decimal": lambda one: connect.read_decimal(converting.to_base64(one.value or b"\0"), one.scale),
}


class Protobuf(SchemaFormat):
    kind = "PROTOBUF"
    numbers_fields = True

    def text(self, kind: Type, previous: str | None) -> str:
        return str(ProtoText(kind, previous))

    def describe(self, text: str) -> dict[str, str]:
        root = _message_type(text, (), [0])
        return {"": f"message {root.full_name}", **dict(sorted(_described(root, "", ())))}

    def writer(self, kind: Type, text: str, *, checks: bool) -> Callable[[Any], bytes]:
        root = _message_type(text, (), [0])
        convert, build = _ToProtobuf(root).of(kind), message_factory.GetMessageClass(root)
        assert convert
        return lambda value: _FIRST_MESSAGE + build(**convert(value)).SerializeToString(deterministic=True)

    def reader(self, schema: Schema, registry: Registry) -> Callable[[bytes], Any]:
        references = tuple((name, other.text) for name, other in referenced(schema, registry))
        classes: dict[tuple[int, ...], Any] = {}

        def read(data: bytes) -> Any:
            buffer = BytesIO(data)
            indexes = _message_indexes(buffer)
            if indexes not in classes:
                classes[indexes] = message_factory.GetMessageClass(
                    _message_type(schema.text, references, list(indexes))
                )
            return _wire_form(classes[indexes].FromString(buffer.read()))

        return read

    def imitator(self, schema: Schema, registry: Registry, sample: bytes) -> Callable[[Any], bytes]:
        references = tuple((name, other.text) for name, other in referenced(schema, registry))
        indexes = _message_indexes(buffer := BytesIO(sample))
        build = message_factory.GetMessageClass(_message_type(schema.text, references, list(indexes)))
        start = sample[: buffer.tell()]
        return lambda value: start + json_format.ParseDict(value, build()).SerializeToString(deterministic=True)


class _ToProtobuf(Converter):
    """Converts for one message type. Its descriptor gives the fields' names, and shows where a box is needed."""

    def __init__(self, message: Any) -> None:
        super().__init__(checks=True)
        self._message = message

    def of(self, kind: Type) -> Convert | None:
        if box := _box_of(self._message):
            inner = _ToProtobuf(box.message_type).of(kind) if box.json_name == BOXED else converting.json_text
            if box.is_repeated:
                inner = _ToProtobuf(box.message_type).repeated(kind)
            return lambda value: {box.name: None if value is None else inner(value) if inner else value}
        return super().of(kind)

    def repeated(self, kind: Type) -> Convert:
        convert, may_be_null = self.of(kind.items) or (lambda value: value), kind.items.null

        def items(values: Any) -> list[Any]:
            if not isinstance(values, list) or (None in values and not may_be_null):
                raise ValueError(gettext_noop("it is not a list, or an item is null"))
            return list(map(convert, values))

        return items

    def member(self, name: str, kind: Type) -> Convert | None:
        field = next(one for one in self._message.fields if one.json_name == json_name(name))
        inner = _ToProtobuf(field.message_type)
        return inner.repeated(kind) if field.is_repeated and kind.kind == Kind.ARRAY else inner.of(kind)

    def names(self, record: Type) -> Mapping[str, str]:
        return {original(one.json_name): one.name for one in self._message.fields}

    def scalar(self, kind: Type) -> Convert | None:
        own: dict[Kind, Convert] = {
            Kind.BYTES: base64.b64decode,
            Kind.FLOAT: float,
            Kind.MAP: converting.text_map,
            Kind.TIMESTAMP: _timestamp,
            Kind.DURATION: _duration,
        }
        return own.get(kind.kind)


def _message_indexes(buffer: BytesIO) -> tuple[int, ...]:
    return tuple(_zigzag(buffer) for _ in range(_zigzag(buffer))) or (0,)


def _zigzag(buffer: BytesIO) -> int:
    number = 0
    for shift in range(0, 35, 7):
        [byte] = buffer.read(1)
        number |= (byte & 0x7F) << shift
        if number & 1:  # Negative.
            break
        if byte < 0x80:
            return number >> 1
    raise ValueError(gettext_noop("it does not say which of the schema's messages it is"))


def _timestamp(text: str) -> dict[str, int]:
    seconds, fraction = divmod(converting.since_epoch(text), 10**6)
    return {"seconds": seconds, "nanos": fraction * 1000}


def _duration(text: str) -> dict[str, int]:
    microseconds = converting.microseconds(text)
    sign, (seconds, fraction) = -1 if microseconds < 0 else 1, divmod(abs(microseconds), 10**6)
    return {"seconds": sign * seconds, "nanos": sign * fraction * 1000}


def _message_type(text: str, references: tuple[tuple[str, str], ...], indexes: list[int]) -> Any:
    pool, files = DescriptorPool(), compiled(text, references).file
    for file in files:
        pool.Add(file)
    names, inside = [files[-1].package], files[-1].message_type
    for index in indexes:
        names.append(inside[index].name)
        inside = inside[index].nested_type
    return pool.FindMessageTypeByName(".".join(filter(None, names)))


def _box_of(message: Any) -> Any:
    only = message.fields[0] if message and len(message.fields) == 1 else None
    return only if only and only.json_name in (BOXED, BOXED_JSON) else None


def _wire_form(message: Any) -> Any:
    """The message in the wire form. A field without presence gives its default value, such as 0, and not null."""
    kind = message.DESCRIPTOR
    if kind.full_name in _SCALARS:
        return _SCALARS[kind.full_name](message)
    if kind.file.name == "google/protobuf/wrappers.proto":
        return jsontext.plain(message.value)
    if box := _box_of(kind):
        return _member(message, box) if box.json_name == BOXED else jsontext.loads(getattr(message, box.name))
    return {_name(field): _member(message, field) for field in kind.fields if not _is_dropped(field)}


def _name(field: Any) -> str:
    return original(field.json_name) if is_ours(field.full_name) else field.name


def _is_dropped(field: Any) -> bool:
    return is_ours(field.full_name) and field.GetOptions().deprecated


def _member(message: Any, field: Any) -> Any:
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        values = field.message_type.fields_by_name["value"]
        return {str(key): _single(values, value[key]) for key in sorted(value)}
    if field.is_repeated:
        return [_single(field, item) for item in value]
    is_absent = field.has_presence and not (message.HasField(field.name) or field.has_default_value)
    return None if is_absent else _single(field, value)


def _single(field: Any, value: Any) -> Any:
    if field.type == FieldDescriptor.TYPE_ENUM and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return _wire_form(value) if field.message_type else jsontext.plain(value)


def _described(message: Any, path: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for field in message.fields:
        inner, own = field.message_type, child(path, _name(field))
        name = inner.name if inner else scalar_name(field.type)
        label = "repeated " if field.is_repeated else "optional " if field.has_presence and not inner else ""
        yield own, f"{label}{name} (number {field.number}){' (dropped)' if _is_dropped(field) else ''}"
        if inner and inner.file is message.file and inner.full_name not in above:
            yield from _described(inner, own, (*above, message.full_name))
