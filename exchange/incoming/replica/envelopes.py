"""Tells a flat row from Debezium's envelope and Kafka Connect's wrapper, and takes the row out of them."""

from collections.abc import Set
from typing import Any, NamedTuple

from django.utils.translation import gettext_noop

from exchange.formats import connect
from exchange.formats.connect import Schema
from exchange.formats.schemas.serdes import Decoded
from exchange.formats.schemas.types import is_ours as is_our_record
from exchange.handlers import Decline, Message, PermanentError
from exchange.incoming.replica.connect_values import DECODED, is_unavailable
from exchange.incoming.replica.values import sent_value
from exchange.plugins.changes import NULL

NO_ROW = gettext_noop("The message does not describe a row")

_ENVELOPE = {"before", "after", "op", "source", "transaction", "ts_ms", "ts_us", "ts_ns", "message"}
#: The names that mark a transaction's boundary, and a change of a table's definition.
_NOTICES = ({"status", "id", "event_count", "data_collections"}, {"source", "databaseName", "ddl"})
_DEBEZIUM_HEADER = "__debezium.context.connectorName"
_DELETED = "__deleted"


class AcceptedNames(NamedTuple):
    """What a message may call a model's fields."""

    every: Set[str] = frozenset()
    of_key: Set[str] = frozenset()


class Envelope(NamedTuple):
    """What a message says about a row."""

    #: A row, a list of rows, or NULL for a deletion.
    after: Any
    before: Any = None
    #: Whether the row has Kafka Connect's types and column names, rather than our wire form.
    is_connect: bool = False
    schema: Schema | None = None
    #: The envelope's `source`, which gives the change's position in the database's log.
    source: Any = None


class Truncated(PermanentError):
    """Debezium's TRUNCATE event. Other partitions may be ahead or behind, so it is unknown which rows it covers."""

    def __init__(self, source: Any) -> None:
        super().__init__(
            gettext_noop(
                "The source table was truncated. Discard this message, and run exchange_verify with --repair: "
                "that deletes the rows which the topic sent before the truncation, and keeps the later ones."
            )
        )
        self.source = source

    def follows(self, source: Any) -> bool:
        """Whether the truncation certainly came after the change with this `source`."""
        if isinstance(source, dict) and isinstance(self.source, dict):
            for name in ("lsn", "ts_ms"):
                if type(source.get(name)) is type(self.source.get(name)) is int:
                    return bool(source[name] < self.source[name])
        return False


def read_event(message: Message, names: AcceptedNames) -> Envelope:
    """Raises Decline for a message that is about no row, and PermanentError."""
    event = _event(message, connect_wrapper(message.value) or sent_value(message), names)
    is_decoded = isinstance(message.value, Decoded) and message.value.has_logical_types
    return event._replace(schema=DECODED) if is_decoded else event


def connect_wrapper(value: Any) -> Any:
    """Another producer's original schema and payload, if the serde `connect-json` has unwrapped them, or else None.

    The original schema has type details that the unwrapped values lack.
    """
    schema = isinstance(value, Decoded) and value.wrapper and value.wrapper["schema"]
    return value.wrapper if schema and not is_our_record(str(schema.get("name"))) else None


def _event(message: Message, value: Any, names: AcceptedNames) -> Envelope:
    schema = None
    is_wrapped = connect.is_wrapper(value) and _wraps(value, names)
    if is_wrapped:
        schema, payload = value["schema"], value["payload"]
        value = NULL if payload is None else payload
    if not isinstance(value, dict):
        return Envelope(value, None, is_wrapped, schema)
    if _is_envelope(value, names):
        return _open(value, schema)
    if _is_notice(value, message.key) and not value.keys() <= names.every:
        raise Decline(NO_ROW)
    # Debezium's ExtractNewRecordState transform flattens the row and adds this field.
    if _DELETED in value and _DELETED not in names.every:
        return (
            Envelope(NULL, value, True, schema)
            if value[_DELETED] in ("true", True)
            else Envelope(value, None, True, schema)
        )
    return Envelope(value, None, is_wrapped or _is_from_debezium(message, value), schema)


def _is_from_debezium(message: Message, row: dict[str, Any]) -> bool:
    """Whether a flat row comes from Debezium. A record key alone is no proof: any producer may send one."""
    if _DEBEZIUM_HEADER in message.headers:
        return True
    return str(message.key).startswith("{") and any(map(is_unavailable, row.values()))


def _wraps(value: dict[str, Any], names: AcceptedNames) -> bool:
    """Whether the value is Kafka Connect's wrapper, and not the row of a model with fields "schema" and "payload"."""
    payload = value["payload"]
    if not value.keys() <= names.every:
        return True
    return _has_key(payload, names) or (isinstance(payload, dict) and _is_envelope(payload, names))


def _is_envelope(value: dict[str, Any], names: AcceptedNames) -> bool:
    """Whether the value is Debezium's envelope, and not the flat row of a model with fields such as "op" or "after"."""
    if "op" not in value or not any(name in value for name in ("before", "after", "source")):
        return False
    if not names.every.isdisjoint(value.keys() - _ENVELOPE):
        return False
    if _has_key(value.get("after") or value.get("before"), names):
        return True
    source = value.get("source")
    return "op" not in names.every or (isinstance(source, dict) and "connector" in source and "ts_ms" in value)


def _has_key(row: Any, names: AcceptedNames) -> bool:
    return isinstance(row, dict) and not names.of_key.isdisjoint(row)


def _is_notice(value: dict[str, Any], key: Any) -> bool:
    is_heartbeat = len(value) == 1 and "ts_ms" in value and "serverName" in str(key)
    return is_heartbeat or value.keys() >= _NOTICES[0] or value.keys() >= _NOTICES[1]


def _open(envelope: dict[str, Any], schema: Schema | None) -> Envelope:
    op, source = envelope["op"], envelope.get("source")
    is_ours = isinstance(source, dict) and source.get("connector") == "kafkabus"
    # kafkabus's own truncation ("t") can be ignored: a tombstone for each row comes before it.
    if op == "m" or (op == "t" and is_ours):
        raise Decline(NO_ROW)
    if op == "t":
        raise Truncated(source)
    if op not in ("c", "u", "r", "d"):
        raise PermanentError(gettext_noop('The envelope has the unknown "op" %(op)s.') % {"op": repr(str(op)[:20])})
    if op != "d" and not isinstance(envelope.get("after"), dict):
        raise PermanentError(
            gettext_noop('The envelope has the "op" "%(op)s", but its "after" is no JSON object.') % {"op": op}
        )
    try:
        parts = connect.fields_of(schema)
    except connect.UNREADABLE:
        raise PermanentError(gettext_noop('The "schema" does not list the fields of an envelope.')) from None
    after, is_connect = NULL if op == "d" else envelope["after"], schema is not None or not is_ours
    return Envelope(after, envelope.get("before"), is_connect, parts.get("after") or parts.get("before"), source)
