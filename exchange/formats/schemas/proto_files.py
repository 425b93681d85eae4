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
from django.utils.translation import gettext_noop

# Importing it puts Google's and Confluent's standard files into the default pool.
import confluent_kafka.schema_registry.common.protobuf  # noqa: F401, TID251  # isort: skip
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import Message
from grpc_tools import protoc  # type: ignore[import-untyped]

from exchange.formats.schemas.types import NAMESPACE, Kind, Type, is_ours, legal, original

#: A box is a message with a single field, for what Protobuf cannot express directly. Its field has the JSON name BOXED
#: for a value or a list that may be null or stands alone, and BOXED_JSON for a text that holds JSON.
BOXED, BOXED_JSON = "@value", "@json"

_SCALARS = {
    Kind.BOOLEAN: "bool",
    Kind.INT16: "int32",
    Kind.INT32: "int32",
    Kind.INT64: "int64",
    Kind.FLOAT: "double",
    Kind.BYTES: "bytes",
    Kind.TIMESTAMP: ".google.protobuf.Timestamp",
    Kind.DURATION: ".google.protobuf.Duration",
    Kind.MAP: "map<string, string>",
}
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_STANDARD = ("google/protobuf/", "google/type/", "confluent/")
_FILE = "kafkabus.proto"
# Confluent's registry may spell out a map's entry, which protoc forbids. So an option without effect stands in.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\b")
_STAND_IN = "deprecated_legacy_json_field_conflicts"
# A field with one of these names would hide a method of Python's Message class.
_METHODS = frozenset(name for name in dir(Message) if name[0].isupper())
# A message cannot have these names: they are those of our boxes, or words of the language.
_TAKEN = re.compile(
    "Json|Root|double|float|[us]?int(32|64)|s?fixed(32|64)|bool|string|bytes|group|map|message|enum|oneof|option|"
    "optional|repeated|required|reserved|extend|extensions"
)
_JAVA_KEYWORD = re.compile(
    r"\b(_|abstract|assert|boolean|break|byte|case|catch|char|class|const|continue|default|do|double|else|enum|extends|"
    "false|final|finally|float|for|goto|if|implements|import|instanceof|int|interface|long|native|new|null|package|"
    "private|protected|public|return|short|static|strictfp|super|switch|synchronized|this|throw|throws|transient|true|"
    r"try|void|volatile|while)\b"
)


@dataclass
class _Message:
    previous: DescriptorProto
    #: By each field's JSON name, its label and type, such as "optional string".
    fields: dict[str, str] = field(default_factory=dict)

    def lines(self) -> Iterable[str]:
        before = {one.json_name: one for one in self.previous.field}
        last = max([0, *(span.end - 1 for span in self.previous.reserved_range), *(f.number for f in before.values())])
        every, taken = self.fields | self.dropped(), {_camel_case(one.name) for one in before.values()}
        for known_as, declared in every.items():
            if known_as in before:
                name, number = before[known_as].name, before[known_as].number
            else:
                name, number = _field_name(known_as), (last := last + 1)
                # protoc minds names that are equal in camel case, even if neither is used in JSON.
                while _camel_case(name) in taken or name in _METHODS or (name != known_as and name in every):
                    name += f"_{number}"
                taken.add(_camel_case(name))
            note = "" if known_as in self.fields else ", deprecated = true"
            yield f"{declared} {name} = {number} [json_name = {orjson.dumps(known_as).decode()}{note}];"

    def dropped(self) -> dict[str, str]:
        return {one.json_name: self._declared(one) for one in self.previous.field if one.json_name not in self.fields}

    def _declared(self, one: FieldDescriptorProto) -> str:
        name = one.type_name.rpartition(".")[2] or scalar_name(one.type)
        if any(inner.name == name and inner.options.map_entry for inner in self.previous.nested_type):
            return _SCALARS[Kind.MAP]
        label = "repeated " if one.label == one.LABEL_REPEATED else "optional " if one.proto3_optional else ""
        return label + (one.type_name if one.type_name.startswith(".google.") else name)


def json_name(name: str) -> str:
    """A field's name in the wire form, unless that would mean something else here or holds an escape."""
    return legal(name) if name in (BOXED, BOXED_JSON) or name.startswith("[") or original(name) != name else name


def _field_name(known_as: str) -> str:
    return known_as[1:] if known_as in (BOXED, BOXED_JSON) else legal(original(known_as))


def _camel_case(name: str) -> str:
    return re.sub("_+(.?)", lambda found: found[1].upper(), name)


def scalar_name(number: Any) -> str:
    return FieldDescriptorProto.Type.Name(number).removeprefix("TYPE_").lower()


class ProtoText:
    """The .proto source for a type, which `str()` gives. The root is the first message.

    A dropped field stays, as deprecated, and so keeps its number for good. Apicurio would refuse to reserve it.
    """

    def __init__(self, root: Type, previous: str | None) -> None:
        self._package = (root.name or (root.item and root.item.name) or "").rpartition(".")[0] or NAMESPACE
        file = compiled(previous).file[-1] if previous else FileDescriptorProto()
        # Field numbers are taken over only from our own schemas, not from another producer's.
        self._previous = {one.name: one for one in file.message_type if is_ours(f"{file.package}.")}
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
        imports = [f'import "{name[1:].lower().replace(".", "/")}.proto";' for name in sorted(used) if "." in name]
        java = _JAVA_KEYWORD.sub(r"\1_", self._package)  # PostgreSQL's usual schema is "public".
        options = [f'option java_package = "{java}";'] if java != self._package else []
        return "\n\n".join(['syntax = "proto3";', f"package {self._package};", *imports, *options, *messages]) + "\n"

    def _message(self, name: str) -> _Message:
        return self._messages.setdefault(name, _Message(self._previous.get(name, DescriptorProto())))

    def _record(self, kind: Type) -> str:
        own = kind.name.removeprefix(f"{self._package}.").removeprefix(f"{NAMESPACE}.").replace(".", "__")
        own += "_" if _TAKEN.fullmatch(own) else ""
        fields = self._message(own).fields
        for name, one in kind.fields:
            fields[json_name(name)] = self._declared(one, f"{own}__{legal(name)}", is_null=one.null or not kind.is_key)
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
        _complete(files[name].message_type)
    return FileDescriptorSet(file=files.values())


def _complete(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        if message.name.endswith("Entry") and getattr(message.options, _STAND_IN):
            message.options.Clear()
            message.options.map_entry = True
        for one in message.field:
            one.json_name = one.json_name or _camel_case(one.name)
        _complete(message.nested_type)


def _add_standard(file: FileDescriptor, files: dict[str, FileDescriptorProto]) -> None:
    for needed in file.dependencies:
        _add_standard(needed, files)
    files[file.name] = FileDescriptorProto.FromString(file.serialized_pb)


def _compile(source: str, known: FileDescriptorSet) -> FileDescriptorProto:
    with tempfile.TemporaryDirectory() as folder:
        file, given, result = (Path(folder, name) for name in (_FILE, "known", "result"))
        file.write_bytes(_MAP_ENTRY.sub(f"option {_STAND_IN} = true", source).encode())
        given.write_bytes(known.SerializeToString())
        options = [f"--proto_path={folder}", f"--descriptor_set_in={given}", f"--descriptor_set_out={result}"]
        if protoc.main(["protoc", *options, str(file)]):
            raise ValueError(
                gettext_noop("protoc cannot compile the schema; its reasons are on this process's standard error")
            )
        return FileDescriptorSet.FromString(result.read_bytes()).file[0]
