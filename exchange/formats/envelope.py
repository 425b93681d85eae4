"""Debezium's envelope, in which a change log's messages go."""

import time
from typing import Any

from exchange.formats import jsontext
from exchange.plugins.changes import Change

CONNECTOR = "kafkabus"
#: The `op` of a row that is sent as it is now, such as by a backfill.
READ = "r"

_GAP = "\0"


def source(bus: str, location: tuple[str, str, str], tx_id: Any, ts_ms: Any, op: str, context: Any) -> dict[str, Any]:
    """Where, when and by whom a change was made. `location` is its database, schema and table."""
    return {
        "connector": CONNECTOR,
        "name": bus,
        **dict(zip(("db", "schema", "table"), location, strict=True)),
        "txId": tx_id,
        "ts_ms": ts_ms,
        "snapshot": "true" if op == READ else "false",
        "context": context,
    }


def of_change(change: Change) -> dict[str, Any]:
    return _envelope(change.before, change.after, change.origin, change.op)


def template(bus: str, location: tuple[str, str, str], *, is_read: bool = False) -> bytes:
    """An envelope's JSON as a template for the operator %.

    Its arguments are the JSON of before, after, txId, ts_ms and context, and then the op without quotes.
    """
    origin = source(bus, location, _GAP, _GAP, READ if is_read else "", _GAP)
    written = jsontext.dumps(_envelope(_GAP, _GAP, origin, _GAP * 2)).replace(b"%", b"%%")
    return written.replace(jsontext.dumps(_GAP), b"%b").replace(jsontext.dumps(_GAP * 2), b'"%b"')


def now() -> int:
    return time.time_ns() // 10**6


def _envelope(before: Any, after: Any, origin: Any, op: str | None) -> dict[str, Any]:
    return {"before": before, "after": after, "source": origin, "op": op, "ts_ms": now()}
