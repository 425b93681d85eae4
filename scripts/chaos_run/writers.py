"""Concurrent writers, in plain SQL.

A later write to an object would hide the loss of an earlier one. So the writers work on a window of ids that moves on
and never comes back. That way, some objects get their final change during every fault.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import psycopg

WRITERS = 4
#: Written only by transactions that roll back.
NEVER_COMMITTED = "never"

_WINDOW = 100
_CHANGES_PER_ID = 12
_ROLLED_BACK = 0.05
_LATE = 0.02

# There are two values, so that objects often stay as they are or return to an earlier state.
_STATEMENTS = {
    "INSERT INTO shop_customer (id, name, email) VALUES (%(id)s, %(text)s, '') "
    "ON CONFLICT (id) DO UPDATE SET name = excluded.name": 5,
    "UPDATE shop_customer SET name = %(text)s WHERE id BETWEEN %(id)s AND %(id)s + 3": 2,
    "DELETE FROM shop_customer WHERE id = %(id)s AND NOT EXISTS (SELECT FROM shop_order WHERE id = %(id)s)": 2,
    "INSERT INTO shop_order (id, customer_id, status, placed_at) SELECT id, id, %(text)s, '2025-01-01Z' "
    "FROM shop_customer WHERE id = %(id)s ON CONFLICT (id) DO UPDATE SET status = excluded.status": 4,
    "WITH lines AS (DELETE FROM shop_orderline WHERE order_id = %(id)s) DELETE FROM shop_order WHERE id = %(id)s": 1,
    "INSERT INTO shop_orderline (order_id, product_id, quantity, price) "
    "SELECT id, 1, %(number)s, 1 FROM shop_order WHERE id = %(id)s": 3,
    "UPDATE shop_orderline SET quantity = %(number)s WHERE order_id = %(id)s": 3,
    "UPDATE shop_orderline SET order_id = o.id FROM shop_order AS o WHERE o.id = %(id)s AND order_id = o.id + 1": 1,
    "DELETE FROM shop_orderline WHERE order_id = %(id)s AND quantity = %(number)s": 1,
}


class Writers:
    def __init__(self, url: str, seed: int, changes_a_second: float) -> None:
        self.url = url
        self.seed = seed
        self.changes_a_second = changes_a_second
        self._committed = [0] * WRITERS
        self._stop = threading.Event()

    @property
    def changes(self) -> int:
        """Rows written by transactions whose commit was confirmed."""
        return sum(self._committed)

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(WRITERS)
        self._threads = [self._pool.submit(self._write, number) for number in range(WRITERS)]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()
        self.check()

    def check(self) -> None:
        """If a writer has failed, raise its error."""
        for thread in self._threads:
            if thread.done():
                thread.result()

    def _write(self, number: int) -> None:
        rng = random.Random(f"{self.seed} {number}")
        while not self._stop.is_set():
            try:
                with psycopg.connect(self.url, autocommit=True) as client:
                    while not self._stop.is_set():
                        rows = self._transact(client, rng)
                        self._committed[number] += rows
                        self._stop.wait(rows * WRITERS / self.changes_a_second)
            except (psycopg.OperationalError, psycopg.errors.ForeignKeyViolation):
                # The database is restarting, or two writers wanted the same rows.
                self._stop.wait(0.1)

    def _transact(self, client: psycopg.Connection[Any], rng: random.Random) -> int:
        doomed, rows = rng.random() < _ROLLED_BACK, 0
        first = self.changes // _CHANGES_PER_ID
        ids = sorted(rng.sample(range(first, first + _WINDOW), rng.randint(1, 8)))
        with client.transaction(force_rollback=doomed):
            for pk in ids:
                [statement] = rng.choices(list(_STATEMENTS), list(_STATEMENTS.values()))
                text = NEVER_COMMITTED if doomed else rng.choice("AB")
                rows += client.execute(statement, {"id": pk, "text": text, "number": rng.randint(1, 2)}).rowcount
            if rng.random() < _LATE:
                self._stop.wait(0.2)  # Commit late, so that runs start and end while the transaction is open.
        return 0 if doomed else rows
