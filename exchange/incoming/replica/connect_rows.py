"""Converts rows and record keys from Kafka Connect to the form that the built-in export handler sends."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext_noop

from exchange.formats import connect, jsontext
from exchange.formats.connect import Schema
from exchange.formats.schemas.serdes import Decoded
from exchange.handlers import PermanentError
from exchange.incoming.replica.connect_values import DECODED, is_unavailable, reader
from exchange.incoming.replica.envelopes import AcceptedNames, Envelope, connect_wrapper
from exchange.incoming.replica.table import Table
from exchange.mapping.tables.columns import wire_name


class ConnectRows:
    """`key` has the attribute names of the fields that identify a row. Its methods raise PermanentError."""

    def __init__(self, table: Table, key: Sequence[str] = (), children: Mapping[str, Table] | None = None) -> None:
        self._label = table.model._meta.label
        fields = table.model._meta.concrete_fields
        self._fields = {wire_name(field): field for field in fields} | {str(field.column): field for field in fields}
        self._key = tuple(key)
        self._readers = {f.attname: reader(f) for f in fields if f.attname in table.converters or f.attname in key}
        self._children = {name: ConnectRows(child) for name, child in (children or {}).items()}
        self.names = AcceptedNames(self._fields.keys(), {name for name, f in self._fields.items() if f.attname in key})

    def read(self, row: Any, schema: Schema | None) -> Any:
        """Convert one row, or a list of rows. Values that Debezium marks as unavailable are left out."""
        try:
            if isinstance(row, list):
                return [self.read(one, schema and schema["items"]) for one in row]
            if not isinstance(row, dict):
                return row
            schemas = dict.fromkeys(row, DECODED) if schema is DECODED else connect.fields_of(schema)
        except connect.UNREADABLE:
            raise PermanentError(gettext_noop('The "schema" does not describe the "payload".')) from None
        return {
            wire_name(self._fields[name]) if name in self._fields else name: self._value(name, schemas.get(name), value)
            for name, value in row.items()
            if not is_unavailable(value)
        }

    def unavailable(self, row: Any) -> frozenset[str]:
        """The attribute names of the written fields whose values Debezium could not read."""
        names = [name for name, value in row.items() if is_unavailable(value)] if isinstance(row, dict) else []
        return frozenset(self._fields[name].attname for name in names if name in self._fields) & {*self._readers}

    def key_in(self, row: Any, schema: Schema | None) -> dict[str, Any] | None:
        """The key's fields alone, if the row has all of them."""
        own = {name: row[name] for name in self.names.of_key if name in row} if isinstance(row, dict) else {}
        return self.read(own, schema) if len({self._fields[name] for name in own}) == len(self._key) else None

    def record_key(self, key: Any) -> dict[str, Any] | None:
        """The fields of a record key. None if the key is no record, or lacks a field that rows are matched on."""
        key = connect_wrapper(key) or parsed_key(key)
        schema = DECODED if isinstance(key, Decoded) else None
        if connect.is_wrapper(key):
            key, schema = key["payload"], key["schema"]
            if not isinstance(key, dict) and len(self._key) == 1:
                name = min(self.names.of_key)
                key, schema = {name: key}, schema and {"fields": [schema | {"field": name}]}
        return self.key_in(key, schema)

    def old_key(self, event: Envelope) -> dict[str, Any] | None:
        """The key in `before`, if it is complete. Debezium fills columns that were not logged with null, 0 or ""."""
        before = event.before if isinstance(event.before, dict) else {}
        return self.key_in({name: value for name, value in before.items() if value not in (None, "", 0)}, event.schema)

    def _value(self, name: str, schema: Schema | None, value: Any) -> Any:
        if name in self._children:
            return self._children[name].read(value, schema)
        try:
            if name not in self._fields:
                return connect.read(schema, value) if isinstance(value, list) else value  # Many-to-many keys.
            read = self._readers.get(self._fields[name].attname)
            return read(schema, value) if read else value
        except connect.UNREADABLE as error:
            cause = (
                gettext_noop("its schema or its value lacks %(name)s") % {"name": error}
                if isinstance(error, KeyError)
                else str(error)
            )
            raise PermanentError(f"{self._label}.{name}: {cause[:500]}") from None


def parsed_key(key: Any) -> Any:
    """Parse a key that is a JSON object in a string, so that the key serdes "string" and "json" give the same."""
    if isinstance(key, str) and key.startswith("{"):
        with suppress(ValueError, RecursionError):
            return jsontext.loads(key)
    return key
