"""The change log on PostgreSQL."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any
from uuid import UUID

import orjson
from django.db import connection

from exchange.db.base import fetch
from exchange.db.change_log import FIRST_PAGE, ChangeLog, Changes, RowVersions, streamed
from exchange.db.compiled import Frequent, Statement
from exchange.db.outbox import Position
from exchange.db.postgresql import loaders
from exchange.db.postgresql.expressions import NEEDS_PYTHON
from exchange.db.postgresql.outbox import SINCE_POSITION, PostgreSQLOutbox, int_array, since
from exchange.db.snapshot import Snapshot
from exchange.formats import jsontext, types
from exchange.mapping.fields import AnyField, form_of, has_json, stored_as

WAITING = "exchange_change WHERE source_id = %s AND state = '' AND " + SINCE_POSITION.format(
    rows="exchange_change WHERE source_id = %s"
)

# A change's parts in the order of `Changes`, without its key. JSON never contains the separator.
SEPARATED = """concat_ws(
    E'\\x1f', id, coalesce(old_row, 'null'), coalesce(new_row, 'null'), transaction_id,
    floor(date_part('epoch', created_at) * 1000)::bigint, translate(context, E'\\x1f', ' '), op, layout, attempts
)"""
# octet_length() reads only a header.
SIZE = "coalesce(octet_length(old_row), 0) + coalesce(octet_length(new_row), 0)"

# Changes restored from a dump (not `is_local`) sort first: they are older than any made here, whatever their ids say.
_LISTING = f"""
SELECT id::text, size, may_be_late{{further}} FROM (
    SELECT *, {SIZE} AS size, origin = tableoid::bigint AS is_local FROM {WAITING} LIMIT {{limit}}
) AS waiting ORDER BY is_local, waiting.id
"""
# A few small changes are listed whole, which saves a continuous bus one round trip in each run.
_WHOLE = f"""CASE WHEN count(*) OVER () <= 100 AND size + octet_length(key) + octet_length(context) < 4096
THEN {SEPARATED} || E'\\x1f' || key END"""
_FIRST_PAGE = Frequent(_LISTING.format(further=f", {_WHOLE}", limit=FIRST_PAGE))

_VERSIONS = f"""
SELECT transaction_id, key, id::text, op, old_version, new_version, may_be_late FROM (
    SELECT transaction_id, key, id, op, old_version, new_version, may_be_late,
           count(*) OVER alike > 1 AND bool_or(may_be_late) OVER alike AS is_doubtful
    FROM {WAITING} WINDOW alike AS (PARTITION BY transaction_id, key COLLATE "C")
) AS waiting WHERE is_doubtful ORDER BY transaction_id, key COLLATE "C", waiting.id
"""

# The batch comes as one text, since result rows cost the client far more.
_SELECT = f"SELECT json_agg(key)::text, string_agg({SEPARATED}, E'\\x1f') FROM exchange_change"
_READ = Frequent(f"{_SELECT} WHERE id {PostgreSQLOutbox.ANY_ROW_ID}")

# One range scan of the primary key costs a fraction of a probe for each id. The `+ 0` keeps the planner from using the
# index on source_id instead.
_IN_RANGE = "WHERE id BETWEEN %s::uuid AND %s::uuid AND source_id + 0 = %s AND state = ''"
_READ_RANGE = Frequent(f"{_SELECT} {_IN_RANGE}")
# Naming the transactions spares changes that were committed in this range after the snapshot, since a snapshot sees all
# of a transaction or none of it.
_DROP_RANGE = Frequent(f"DELETE FROM exchange_change {_IN_RANGE} AND transaction_id = ANY(%s::bigint[])")
_FEWEST_FOR_A_RANGE, _MOST_TRANSACTIONS = 200, 50
# Ids begin with the WAL position. If the changes are at most this far apart on average, few changes of other sources
# can lie between them, and a range scan pays.
_WAL_BYTES_EACH = 4096
_PARTS = len(Changes._fields) - 1

_LOCATION = """
SELECT current_database(), nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE pg_class.oid = to_regclass(%s)
"""
_JSON_NULL = orjson.loads(NEEDS_PYTHON)


class _Range(Changes):
    """A batch that holds all of a source's waiting changes between two ids, as the snapshot sees them."""


class PostgreSQLChangeLog(ChangeLog):
    def first_page(self, source_id: int, after: Position | None) -> Statement:
        return _FIRST_PAGE, (source_id, *since(after), source_id)

    def listing(self, source_id: int, after: Position | None) -> Statement:
        return _LISTING.format(further="", limit="ALL"), (source_id, *since(after), source_id)

    def versions(self, source_id: int, after: Position | None) -> Iterator[RowVersions]:
        return map(RowVersions._make, chain.from_iterable(streamed((_VERSIONS, (source_id, *since(after), source_id)))))

    def location(self, table: str) -> tuple[str, str, str]:
        found = fetch(_LOCATION, [connection.ops.quote_name(table)])
        return tuple(found[0]) if found else (connection.settings_dict["NAME"], "", table)

    def loader(self, field: AnyField) -> Callable[[Any], Any]:
        described = getattr(field, "described", None)
        return _loader(stored_as(field), described.type if described else "")

    def take_from_page(self, page: list[Any], ids: list[str]) -> Changes | None:
        whole = {row[0]: row[3] for row in page}
        if not all(map(whole.get, ids)):
            return None
        _, *columns, keys = zip(*(whole[one].encode().split(b"\x1f", _PARTS) for one in ids), strict=True)
        return Changes(ids, list(map(bytes.decode, keys)), *columns)

    def read_batch(self, snapshot: Snapshot, source_id: int, ids: list[str]) -> Changes:
        distance = _position(ids[-1]) - _position(ids[0])
        if len(ids) >= _FEWEST_FOR_A_RANGE and 0 < distance < _WAL_BYTES_EACH * len(ids):
            found = _changes(snapshot, (_READ_RANGE, (ids[0], ids[-1], source_id)))
            if found.ids == ids:
                return _Range._make(found)
        return self.read(snapshot, ids)

    def drop_batch(self, source_id: int, batch: Changes) -> Statement:
        if not isinstance(batch, _Range) or len(transactions := set(batch.transactions)) > _MOST_TRANSACTIONS:
            return self.drop(batch.ids)
        return _DROP_RANGE, (batch.ids[0], batch.ids[-1], source_id, int_array(map(int, transactions)))

    def _read(self, snapshot: Snapshot, ids: Sequence[str]) -> Changes:
        return _changes(snapshot, (_READ, (self._outbox.row_ids(ids),)))


def _changes(snapshot: Snapshot, statement: Statement) -> Changes:
    [[(keys, text)]] = snapshot.query(statement)
    return parse(keys, text and text.encode())


def parse(keys: str | bytes | None, text: bytes | None) -> Changes:
    """`keys` is a JSON array, and `text` has the changes' SEPARATED parts in the same order."""
    parts = text.split(b"\x1f") if text else []
    found, *columns = (parts[start::_PARTS] for start in range(_PARTS))
    return Changes(list(map(bytes.decode, found)), orjson.loads(keys or "[]"), *columns)


def _position(change_id: str) -> int:
    return UUID(change_id).int >> 64


def _loader(kind: Any, column_type: str) -> Callable[[Any], Any]:
    """A loader for stored values, which are either in their wire form or as to_json() gave them."""
    if kind.get_internal_type() == "ArrayField":
        return partial(_items, _loader(kind.base_field, column_type))
    if has_json(kind):
        return lambda value: "null" if value == _JSON_NULL else jsontext.dumps(value).decode()
    if (column_type := column_type or str(kind.db_type(connection))).endswith("range"):
        return loaders.of_type(column_type)
    return partial(_scalar, form_of(kind))


def _items(load: Callable[[Any], Any], values: Any) -> Any:
    if not isinstance(values, list):
        return load(values)
    return [None if value is None else _items(load, value) for value in values]


def _scalar(form: types.Form | None, value: Any) -> Any:
    if form and isinstance(value, str | types.Number):
        with suppress(ValueError, ArithmeticError):
            found = float(value) if form is types.FLOAT else form.read(str(value))
            return loaders.as_django_gives(found) if isinstance(found, dt.datetime) and found.tzinfo else found
    # A migration may have changed the field's type since. The value is then sent as it was stored.
    return jsontext.loads(jsontext.dumps(value))
