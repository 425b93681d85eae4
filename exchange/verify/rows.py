"""The part of a message that verify compares: its value or, for a change log, the row after the change."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from exchange.errors import ExchangeError, SchemaError
from exchange.formats import envelope, json_nulls, jsontext, kinds
from exchange.formats.schemas.registry import MemoryRegistry
from exchange.kafka.registry import read_only
from exchange.mapping.document import Document
from exchange.models import Bus, LoggedChange, Source
from exchange.plugins.changes import NULL
from exchange.verify.digests import digest
from exchange.verify.neighbours import default_topic

_OPS = (LoggedChange.Op.CREATE, LoggedChange.Op.UPDATE, LoggedChange.Op.DELETE, envelope.READ)
_MARK = envelope.CONNECTOR.encode()


class Start(NamedTuple):
    """What a message says about the row before the change."""

    is_change: bool
    before: bytes | None
    #: A checksum of the row's field names, which changes with a migration.
    columns: int | None


class RowDigests:
    """Digests rows alike whether they come in an envelope or as state, since a topic may hold both.

    Raises ExchangeError for a bus that cannot be verified.
    """

    def __init__(self, bus: Bus, sources: list[Source]) -> None:
        self._bus = bus
        #: The schemas that a run would register first.
        self.drafts = MemoryRegistry()
        self._serde = kinds.instance(bus.value_serde, read_only(bus.cluster, self.drafts))
        # `digest` and `start` are called in turn for each message of a change log, and decoding is their main cost.
        self._decode = lru_cache(maxsize=1)(self._deserialize)
        #: With a schema, equal rows can have different bytes: the schema's id and the order of fields may differ.
        self._compares_rows = bus.sends_changes or kinds.has_schema(bus.value_serde)
        documents = {default_topic(bus, source): source.document() for source in sources}
        self._watched = {topic: _watched(one) for topic, one in documents.items() if one.watched is not None}
        if bus.sends_changes and bus.has_own_keys() and any(source.watched_fields for source in sources):
            text = _(
                '"%(bus)s" cannot be verified: its handler may build keys or topics from fields that are not watched. '
                "Clear the watched fields, or leave keys and topics to the bus."
            )
            raise ExchangeError(text % {"bus": bus})

    def digest(self, topic: str, value: bytes | None, headers: Mapping[str, Any] | None) -> bytes | None:
        """None for a tombstone and for a delete."""
        if value is not None and (self._compares_rows or _MARK in value):
            with suppress(ValueError, TypeError, LookupError):  # Anybody may have written it.
                if (decoded := self._decode(value)) is NULL:
                    return None
                if self._is_envelope(decoded):
                    is_delete = decoded["op"] == LoggedChange.Op.DELETE
                    return None if is_delete else self._of_row(topic, decoded["after"], _nulls(headers, "after"))
                if self._compares_rows:
                    return self._of_row(topic, decoded, _nulls(headers))
        return digest(self._bus.value_serde, value, headers)

    def start(self, topic: str, value: bytes | None, headers: Mapping[str, Any]) -> Start:
        with suppress(ValueError, TypeError, LookupError):
            if value is not None and self._is_envelope(decoded := self._decode(value)):
                before = decoded["before"]
                found = None if before is None else self._of_row(topic, before, _nulls(headers, "before"))
                columns = zlib.crc32(jsontext.dumps(sorted(before or decoded["after"])))
                return Start(decoded["op"] != envelope.READ, found, columns)
        return Start(False, None, None)

    def require_comparable(self, value: bytes | None) -> None:
        """Refuse a change log whose value for an existing object is no envelope: the row could not be found in it."""
        if self._bus.sends_changes and (value is None or not self._is_envelope(self._decode(value))):
            text = _(
                '"%(bus)s" cannot be verified: it sends changes, and its handler\'s values are not envelopes. '
                'Keep "op" and "after" in them, and use a serde that can read them back.'
            )
            raise ExchangeError(text % {"bus": self._bus})

    def _deserialize(self, value: bytes) -> Any:
        """The bytes themselves if the serde cannot read them."""
        try:
            return self._serde.deserialize(value)
        except SchemaError:
            raise
        except Exception:
            return value

    def _is_envelope(self, value: Any) -> bool:
        if not (isinstance(value, dict) and value.get("op") in _OPS and "after" in value):
            return False
        source = value.get("source")
        return self._bus.sends_changes or (isinstance(source, dict) and source.get("connector") == envelope.CONNECTOR)

    def _of_row(self, topic: str, row: Any, paths: list[Any]) -> bytes | None:
        if (names := self._watched.get(topic)) is not None and isinstance(row, dict):
            row = {name: one for name, one in row.items() if name in names}
            paths = [path for path in paths if path[0] in names]
        headers = {json_nulls.HEADER: paths and json_nulls.header(paths)}
        if self._compares_rows:
            return digest("json", jsontext.dumps(row), headers)
        return digest(self._bus.value_serde, self._serde.serialize(row), headers)


def _nulls(headers: Mapping[str, Any] | None, *part: str) -> list[Any]:
    """The paths of the JSON nulls within this part of the value."""
    paths = jsontext.loads((headers or {}).get(json_nulls.HEADER) or b"[]")
    return [path[len(part) :] for path in paths if tuple(path[: len(part)]) == part]


def _watched(document: Document) -> set[str]:
    """The names, as messages have them, of the fields whose every change is sent."""
    attnames = {*document.key.lookups, *(field.attname for field in document.watched or ())}
    return {name for attname, name in document.row.names.items() if attname in attnames}
