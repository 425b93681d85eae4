"""What a key or a value holds, whatever its format."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

#: The namespace of every record that kafkabus defines.
NAMESPACE = "kafkabus"

_ILLEGAL = re.compile(r"^\d|[^A-Za-z0-9_]|_(?=u[0-9a-f]{4})")
_ESCAPES = re.compile(r"(?:_u[0-9a-f]{4})+")


class Kind(StrEnum):
    BOOLEAN = "boolean"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT = "float"
    STRING = "string"
    BYTES = "bytes"
    DECIMAL = "decimal"
    #: A decimal whose values each have a scale of their own.
    VARIABLE_DECIMAL = "variable decimal"
    DATE = "date"
    TIME = "time"
    ZONED_TIME = "zoned time"
    TIMESTAMP = "timestamp"
    #: Without a zone.
    LOCAL_TIMESTAMP = "local timestamp"
    DURATION = "duration"
    UUID = "uuid"
    JSON = "json"
    ARRAY = "array"
    #: From strings to strings.
    MAP = "map"
    RECORD = "record"


@dataclass(frozen=True)
class Type:
    kind: Kind
    #: Whether it may be null. Outside a key, a record's field may always be missing too, as in an older message.
    null: bool = True
    #: For a record, its full name, legal in every format, such as kafkabus.shop.Order.Value.
    name: str = ""
    fields: tuple[tuple[str, "Type"], ...] = ()
    is_key: bool = False
    #: Whether a member that the record does not list is an error. Otherwise it is left out.
    is_closed: bool = False
    item: "Type | None" = None
    precision: int = 0
    scale: int = 0

    @property
    def items(self) -> "Type":
        assert self.item
        return self.item

    def holds(self, kind: Kind) -> bool:
        inner = [self.item] if self.item else [one for _name, one in self.fields]
        return self.kind == kind or any(one.holds(kind) for one in inner)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = tuple((name, cls.from_json(one)) for name, one in stored["fields"])
        item = stored["item"] and cls.from_json(stored["item"])
        return replace(cls(**stored), kind=Kind(stored["kind"]), fields=fields, item=item)


def legal(name: str) -> str:
    """Escape a name reversibly, as Debezium's avro_unicode does: цена becomes _u0446_u0435_u043d_u0430."""

    def escaped(found: re.Match[str]) -> str:
        return "".join(f"_u{unit}" for unit in found[0].encode("utf-16-be").hex(" ", 2).split())

    return _ILLEGAL.sub(escaped, name)


def original(name: str) -> str:
    """Undo `legal`."""
    return _ESCAPES.sub(lambda found: bytes.fromhex(found[0].replace("_u", "")).decode("utf-16-be", "replace"), name)


def is_ours(record_name: str) -> bool:
    return record_name.startswith(f"{NAMESPACE}.")
