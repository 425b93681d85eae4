"""An object's changes on buses that send them, each as a difference between two rows. They show message bodies."""

import datetime as dt
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _

from exchange.capture import context
from exchange.errors import ExchangeError
from exchange.formats import jsontext, kinds
from exchange.incoming.decoded import decode
from exchange.kafka import fetch
from exchange.models import Cluster, LoggedChange, OutgoingMessage
from exchange.outgoing.log.rows import StoredRows

_OPS = ("c", "u", "d", "t", "r")
_LONGEST_VALUE = 1000


@dataclass(frozen=True)
class Revision:
    row: LoggedChange | OutgoingMessage
    time: dt.datetime
    #: Empty where the change cannot be read.
    op: str = ""
    #: Each field's name, and its old and new value as JSON. A value is empty where there is no such row.
    differences: list[tuple[str, str, str]] = field(default_factory=list)
    #: Names and values from `change_context()`.
    context: list[tuple[str, str]] = field(default_factory=list)
    problem: str = ""


def waiting_revision(change: LoggedChange) -> Revision:
    """Shows the rows as they would be sent now, with masks applied."""
    try:
        rows = StoredRows(change.source.document())
        before, after = (text and rows.read(text, change.key).value for text in (change.old_row, change.new_row))
        differences = _differences(before, after)
    except Exception as error:  # A field's own code may raise anything, and quote a value that is to be masked.
        problem = _("The stored rows cannot be read: %(cause)s.") % {"cause": type(error).__name__}
        return Revision(change, change.created_at, problem=problem)
    return Revision(change, change.created_at, change.op, differences, _pairs(context.parse(change.context)))


def sent_revisions(messages: Iterable[OutgoingMessage]) -> list[Revision]:
    """Read the messages back from Kafka, in order and without tombstones or repeats. Blocks for some seconds."""
    once = list({message.message_id or message.pk: message for message in messages}.values())
    positions: dict[Cluster, list[fetch.Position]] = defaultdict(list)
    for message in once:
        positions[message.bus.cluster].append(_position(message))
    deadline, found, problems = time.monotonic() + fetch.TIMEOUT, {}, {}
    for cluster, some in positions.items():
        try:
            for position, fetched in fetch.fetch_all(cluster, some, deadline):
                found[cluster, position] = fetched
        except ExchangeError as error:
            problems[cluster] = str(error)
    revisions = []
    for message in once:
        if (kept := found.get((message.bus.cluster, _position(message)))) is None:
            gone = _("Kafka no longer has it: it has expired, or compaction has kept only a newer one.")
            revisions.append(Revision(message, message.created_at, problem=problems.get(message.bus.cluster, gone)))
        elif kept.value is not None:
            revisions.append(_from_kafka(message, kept))
    return revisions


def _position(message: Any) -> fetch.Position:
    return message.topic, message.partition, message.offset


def _from_kafka(message: OutgoingMessage, fetched: fetch.Fetched) -> Revision:
    if message.message_id and dict(fetched.headers).get("ce_id") not in (None, str(message.message_id).encode()):
        return Revision(message, message.created_at, problem=_("The message at this offset has another ce_id."))
    # A handler may send anything, a serde may raise anything, and the bus may have sent state at the time.
    problem = _("This message is no envelope. Its page shows the body.")
    with suppress(Exception):
        try:
            value = decode(message.bus, "value", fetched.value or b"")
        except ExchangeError:
            if kinds.needs_registry(message.bus.value_serde):
                problem = _("This message cannot be decoded now. Its page tells why.")
            raise
        if value["op"] in _OPS:
            made = dt.datetime.fromtimestamp(value["source"]["ts_ms"] / 1000, dt.UTC)
            said = _pairs(value["source"].get("context") or {})
            return Revision(message, made, value["op"], _differences(value["before"], value["after"]), said)
    return Revision(message, message.created_at, problem=problem)


def _differences(before: Any, after: Any) -> list[tuple[str, str, str]]:
    old, new = ({name: jsontext.dumps(one).decode() for name, one in (row or {}).items()} for row in (before, after))
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return [(name, _cut(old.get(name, "")), _cut(new.get(name, ""))) for name in changed]


def _pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    return [(name, one if isinstance(one, str) else jsontext.dumps(one).decode()) for name, one in values.items()]


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
