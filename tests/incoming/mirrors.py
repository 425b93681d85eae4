"""Two sets of tables in one database, with the real export and the real `models` handler between them."""

from functools import partial
from itertools import count

import pytest
from django.db import connection, models

from exchange.incoming import inbox
from exchange.kafka.consumer import Received
from exchange.testing import run_export, run_import
from tests.support.buses import sql


class Mirror:
    """A bus on the tables source_*, whose messages the `models` handler writes to the tables copy_*."""

    def __init__(self, bus, subscription, tables):
        self.bus, self.subscription, self._tables = bus, subscription, tables
        self._offsets = count()

    def sync(self):
        """Exports and imports, and asserts that the tables are then equal. Returns what was sent."""
        sent = run_export(self.bus.name)
        inbox.store(self.subscription, [(self._received(one), 0) for one in sent])
        run_import(self.subscription.name)
        left = self.subscription.messages.exclude(status="processed", attempts__lte=1)
        assert not left, list(left.values_list("topic", "key", "text")[:2])
        for table in self._tables:
            assert contents(f"copy_{table}") == contents(f"source_{table}"), table
        return sent

    def _received(self, sent):
        headers = [(name, text.encode()) for name, text in sent.headers.items()]
        return Received(sent.topic, 0, next(self._offsets), 0, sent.raw_key, sent.raw_value, headers)


def contents(table):
    """The table's rows as the database prints them, which tells 1.0 from 1.00, -0 from 0, and NULL from JSON's null."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table} LIMIT 0")
        texts = [TEXTS.get(column[1], "CAST({0} AS text)").format(column[0]) for column in cursor.description]
    return sorted(sql(f"SELECT {', '.join(texts)} FROM {table}"), key=repr)


# In a message a day is 24 hours, so an interval comes back equal, but may be printed differently.
_INTERVAL = "date_trunc('month', {0})::text || extract(epoch FROM {0} - date_trunc('month', {0}))"
TEXTS = {1186: _INTERVAL, 1187: f"ARRAY(SELECT {_INTERVAL.format('one')} FROM unnest({{0}}) AS one)"}


@pytest.fixture
def mirror(make_model, make_bus, make_queue, make_handler, cluster):
    """`mirror(define)` calls `define(table)` for each side. That returns the sources, as `make_bus` takes them."""

    def make(define, handler=None, **options):
        names = set()

        def table(side, name, columns, /, *, managed=False, **fields):
            names.add(name)
            model = make_model(f"{side}_{name}", columns.replace("{side}", side), **fields)
            model._meta.managed = managed
            return model

        sources, copies = (
            [one if isinstance(one, tuple) else (one, {}) for one in define(partial(table, side))]
            for side in ("source", "copy")
        )
        topics = {
            f"site.{source._meta.model_name}": {
                "model": copy._meta.label,
                "children": settings.get("children", []),
                "match": settings.get("key_fields", []),
            }
            for (source, settings), (copy, _) in zip(sources, copies, strict=True)
        }
        bus = make_bus(*sources, topic="site.*", handler=handler, **options).bus
        feed = make_queue(make_handler("models", topics=topics), cluster=cluster, topic="site.*", **options)
        return Mirror(bus, feed.subscription, names)

    return make


def pointer(owner, name="+", on_delete=models.CASCADE):
    return models.ForeignKey(owner, on_delete, null=True, related_name=name)


def fill(table, rows):
    marks = ", ".join(f"({', '.join(['%s'] * len(row))})" for row in rows)
    sql(f"INSERT INTO source_{table} VALUES {marks}", [value for row in rows for value in row])
