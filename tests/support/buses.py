"""Buses for tests, and what their topics hold."""

import json

import pytest
from django.db import connections, transaction

from exchange import handlers
from exchange.models import Bus, Handler, Registration
from exchange.outgoing.exporter import export


class Rig:
    """A bus, with the few things that nearly every export test does to one."""

    def __init__(self, bus, read_topic):
        self.bus = bus
        self._read_topic = read_topic

    def set(self, **fields):
        Bus.objects.filter(pk=self.bus.pk).update(**fields)
        self.bus.refresh_from_db()

    def export(self, expect="finished"):
        run = export(self.bus, started_by="test")
        assert run.status == expect, run.error
        return run

    def records(self, topic=None):
        return self._read_topic(topic or self.bus.topic)

    def messages(self, topic=None):
        """(key, parsed value) in the topic's order. Tests' topics have one partition."""
        return [(r.key and r.key.decode(), r.value and json.loads(r.value)) for r in self.records(topic)]

    def state(self, topic=None):
        """What a consumer would hold in the end."""
        return {key: value for key, value in dict(self.messages(topic)).items() if value is not None}

    def waiting(self):
        return Registration.objects.filter(source__bus=self.bus).count()

    def statuses(self):
        return list(self.bus.messages.order_by("pk").values_list("status", flat=True))


@pytest.fixture
def make_handler(monkeypatch, transactional_db):
    """`make_handler(cls, **parameters)` registers the class for this test and gives its Handler row."""

    def make(cls, **parameters):
        name = cls if isinstance(cls, str) else cls.__name__
        if not isinstance(cls, str):
            monkeypatch.setitem(handlers.registry.classes, name, cls)
        number = Handler.objects.count()
        return Handler.objects.create(name=f"{name} {number}", implementation=name, parameters=parameters)

    return make


@pytest.fixture
def make_bus(cluster, make_topic, read_topic, make_handler):
    """`make_bus(Product, (Order, {"children": ["lines"]}), handler=cls, **fields)` gives a Rig.

    Sources get their order from their position.
    """

    def make(*sources, handler=None, **fields):
        if handler is not None and not isinstance(handler, Handler):
            handler = make_handler(handler)
        fields.setdefault("name", f"bus{Bus.objects.count()}")
        fields.setdefault("cluster", cluster)
        topic = fields.pop("topic", None) or make_topic(partitions=1)
        bus = Bus.objects.create(topic=topic, handler=handler, **fields)
        for order, source in enumerate(sources, 1):
            model, options = source if isinstance(source, tuple) else (source, {})
            bus.sources.create(model=model._meta.label, **{"order": order, **options})
        return Rig(bus, read_topic)

    return make


@pytest.fixture
def other_connection(transactional_db):
    """`other_connection()` gives a second client of the test database, which any thread may use."""
    opened = []

    def connect():
        client = connections.create_connection("default")
        client.inc_thread_sharing()
        opened.append(client)
        return client

    yield connect
    for client in opened:
        client.close()


def sql(statement, parameters=None, on=None):
    with (on or transaction.get_connection()).cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None
