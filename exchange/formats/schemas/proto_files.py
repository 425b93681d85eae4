"""Protobuf's schemas: writing one that keeps its predecessor's field numbers, and compiling any."""

import base64
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

# Importing it puts Google's and Confluent's standard files into the default pool.
import confluent_kafka.schema_registry.common.protobuf  # noqa: F401, TID251  # isort: skip
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc  # type: ignore[import-untyped]

from exchange.formats.schemas.types import NAMESPACE, Kind, Type, legal

#: The JSON names of a message's only field, where that message is a box for what Protobuf cannot say otherwise: a
#: value or a list that is null or stands alone, and a text that is JSON.
BOXED, BOXED_JSON = "@value", "@json"

_SCALARS = {
    Kind.BOOLEAN: "bool",
    Kind.INT16: "int32",
    Kind.INT32: "int32",
    Kind.INT64: "int64",
    Kind.FLOAT: "double",
    Kind.BYTES: "bytes",
    Kind.TIMESTAMP: "google.protobuf.Timestamp",
    Kind.DURATION: "google.protobuf.Duration",
    Kind.MAP: "map<string, string>",
}
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_STANDARD = ("google/protobuf/", "google/type/", "confluent/")
_FILE = "kafkabus.proto"


@dataclass
class _Message:
    previous: DescriptorProto
    #: Each line but for its name and number, by the field's name in the wire form.
    fields: dict[str, str] = field(default_factory=dict)

    def lines(self) -> Iterable[str]:
        before = {one.json_name: one for one in self.previous.field}
        last = max([0, *(span.end - 1 for span in self.previous.reserved_range), *(f.number for f in before.values())])
        for wire_name, declared in (self.fields | self.dropped()).items():
            if wire_name in before:
                name, number = before[wire_name].name, before[wire_name].number
            else:
                name, number = legal(wire_name.removeprefix("@")), (last := last + 1)
            note = "" if wire_name in self.fields else ", deprecated = true"
            yield f"{declared} {name} = {number} [json_name = {orjson.dumps(wire_name).decode()}{note}];"

    def dropped(self) -> dict[str, str]:
        return {one.json_name: self._declared(one) for one in self.previous.field if one.json_name not in self.fields}

    def _declared(self, one: FieldDescriptorProto) -> str:
        name = one.type_name.rpartition(".")[2] or scalar_name(one.type)
        if any(inner.name == name and inner.options.map_entry for inner in self.previous.nested_type):
            return _SCALARS[Kind.MAP]
        label = "repeated " if one.label == one.LABEL_REPEATED else "optional " if one.proto3_optional else ""
        return label + (one.type_name[1:] if one.type_name.startswith(".google.") else name)


def scalar_name(number: Any) -> str:
    return FieldDescriptorProto.Type.Name(number).removeprefix("TYPE_").lower()


class ProtoText:
    """The root is the first message.

    A dropped field stays, as deprecated, and so keeps its number for good. Apicurio would refuse to reserve it.
    """

    def __init__(self, root: Type, previous: str | None) -> None:
        self._package = (root.name or (root.item and root.item.name) or "").rpartition(".")[0] or NAMESPACE
        self._previous = {one.name: one for one in compiled(previous).file[-1].message_type} if previous else {}
        self._messages: dict[str, _Message] = {}
        if root.kind == Kind.RECORD:
            self._record(root)
        else:
            self._box("Root", root)
        for name in self._previous:
            self._message(name)

    def __str__(self) -> str:
        messages = [
            "\n".join([f"message {name} {{", *(f"  {line}" for line in message.lines()), "}"])
            for name, message in self._messages.items()
        ]
        used = {line.split()[-1] for one in self._messages.values() for line in (one.fields | one.dropped()).values()}
        imports = [f'import "{name.lower().replace(".", "/")}.proto";' for name in sorted(used) if "." in name]
        return "\n\n".join(['syntax = "proto3";', f"package {self._package};", *imports, *messages]) + "\n"

    def _message(self, name: str) -> _Message:
        return self._messages.setdefault(name, _Message(self._previous.get(name, DescriptorProto())))

    def _record(self, kind: Type) -> str:
        own = kind.name.removeprefix(f"{self._package}.").removeprefix(f"{NAMESPACE}.").replace(".", "__")
        message = self._message(own)
        for name, one in kind.fields:
            message.fields[name] = self._declared(one, f"{own}__{legal(name)}", is_null=one.null or not kind.is_key)
        return own

    def _declared(self, kind: Type, box: str, *, is_null: bool) -> str:
        if kind.kind == Kind.ARRAY and not kind.null:
            return self._repeated(kind, box)
        name = self._type(kind, box)
        is_message = name not in ("string", *_SCALARS.values()) or "." in name
        return f"optional {name}" if is_null and not is_message and kind.kind != Kind.MAP else name

    def _repeated(self, kind: Type, box: str) -> str:
        item = kind.items
        return f"repeated {self._box(f'{box}_Item', item) if item.null else self._type(item, f'{box}_Item')}"

    def _type(self, kind: Type, box: str) -> str:
        if kind.kind == Kind.RECORD:
            return self._record(kind)
        if kind.kind == Kind.JSON:
            self._message("Json").fields[BOXED_JSON] = "string"
            return "Json"
        if kind.kind == Kind.ARRAY:
            message = self._message(f"{box}_List")
            message.fields[BOXED] = self._repeated(kind, box)
            return f"{box}_List"
        return _SCALARS.get(kind.kind, "string")

    def _box(self, name: str, kind: Type) -> str:
        message = self._message(name)
        message.fields[BOXED] = self._declared(kind, name, is_null=kind.null)
        return name


@lru_cache(maxsize=256)
def compiled(text: str, references: tuple[tuple[str, str], ...] = ()) -> FileDescriptorSet:
    """The schema's file is the last, after all that it imports. `references` are names and texts, in that order too.

    A registry gives a schema as its source, or as base64 of its descriptor. Raises ValueError.
    """
    files: dict[str, FileDescriptorProto] = {}
    for name, source in (*references, (_FILE, text)):
        if name.startswith(_STANDARD):
            continue
        ready = FileDescriptorProto.FromString(base64.b64decode(source)) if _BASE64.fullmatch(source) else None
        for imported in ready.dependency if ready else _IMPORT.findall(source):
            if imported.startswith(_STANDARD):
                _add_standard(descriptor_pool.Default().FindFileByName(imported), files)
        files[name] = ready or _compile(source, FileDescriptorSet(file=files.values()))
        files[name].name = name
    return FileDescriptorSet(file=files.values())


def _add_standard(file: FileDescriptor, files: dict[str, FileDescriptorProto]) -> None:
    for needed in file.dependencies:
        _add_standard(needed, files)
    files[file.name] = FileDescriptorProto.FromString(file.serialized_pb)


def _compile(source: str, known: FileDescriptorSet) -> FileDescriptorProto:
    with tempfile.TemporaryDirectory() as folder:
        file, given, result = (Path(folder, name) for name in (_FILE, "known", "result"))
        file.write_bytes(source.encode())
        given.write_bytes(known.SerializeToString())
        options = [f"--proto_path={folder}", f"--descriptor_set_in={given}", f"--descriptor_set_out={result}"]
        if protoc.main(["protoc", *options, str(file)]):
            raise ValueError("protoc cannot compile the schema; its reasons are on this process's standard error")
        return FileDescriptorSet.FromString(result.read_bytes()).file[0]
