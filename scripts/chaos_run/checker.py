"""Compares the topics with the tables. PostgreSQL builds the expected messages, and a plain consumer reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import psycopg

from scripts.chaos_run.site import CUSTOMERS, ORDERS, PLAIN
from scripts.chaos_run.topics import read
from scripts.chaos_run.writers import NEVER_COMMITTED

_EXPECTED = {
    **dict.fromkeys((CUSTOMERS, PLAIN), "SELECT id::text, to_json(c) FROM shop_customer AS c"),
    ORDERS: """
        SELECT id::text, json_build_object(
            'id', id, 'customer_id', customer_id, 'status', status,
            'placed_at', to_char(placed_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
            'customer', (SELECT json_build_object('name', name) FROM shop_customer WHERE id = customer_id),
            'lines', ARRAY(
                SELECT to_jsonb(l) || jsonb_build_object('price', price::text)
                FROM shop_orderline AS l WHERE order_id = o.id ORDER BY id))
        FROM shop_order AS o
        WHERE NOT (status = 'B' AND customer_id IN (SELECT id FROM shop_customer WHERE name = 'B'))
    """,
}


@dataclass
class Verdict:
    objects: int = 0
    messages: int = 0
    #: Rows that a consumer would not have.
    lost: int = 0
    #: Keys for which a consumer would have an outdated row, or a row that has been deleted.
    stale: int = 0
    #: Messages with a value that was rolled back.
    uncommitted: int = 0
    #: Messages that are equal to the previous message of their key.
    duplicates: int = 0

    @property
    def passed(self) -> bool:
        return self.objects > 0 and not (self.lost or self.stale or self.uncommitted)

    def add(self, rows: dict[str, Any], messages: Iterable[tuple[str, Any]]) -> None:
        """Judge one topic. A tombstone's value is None."""
        last: dict[str, Any] = {}
        for key, value in messages:
            self.messages += 1
            self.duplicates += key in last and last[key] == value
            self.uncommitted += value is not None and NEVER_COMMITTED in value.values()
            last[key] = value
        self.objects += len(rows)
        self.lost += sum(last.get(key) is None for key in rows)
        self.stale += sum(value is not None and value != rows.get(key) for key, value in last.items())


def check(database_url: str, bootstrap_servers: str) -> Verdict:
    verdict = Verdict()
    with psycopg.connect(database_url) as client:
        for topic, query in _EXPECTED.items():
            messages = ((message.key, message.value) for message in read(bootstrap_servers, topic))
            verdict.add(dict(client.execute(query).fetchall()), messages)
    return verdict
