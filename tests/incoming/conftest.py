import json
import threading

import pytest
from confluent_kafka import Producer

from exchange.incoming import inbox
from exchange.incoming.drain import consume
from exchange.incoming.processing import processor_for
from exchange.kafka.consumer import Received
from exchange.leases.holder import Holder
from exchange.models import Handler, Subscription
from tests.formats.conftest import make_model  # noqa: F401
from tests.incoming import exchange_handlers  # noqa: F401
from tests.incoming.mirrors import mirror  # noqa: F401
from tests.sample.models import Stock


class Feed:
    """A subscription, with the few things that nearly every import test does to one."""

    def __init__(self, subscription, producer):
        self.subscription = subscription
        self._producer = producer

    def set(self, **fields):
        Subscription.objects.filter(pk=self.subscription.pk).update(**fields)
        self.subscription.refresh_from_db()

    def send(self, *messages, topic=None, **options):
        """Produces messages, each given as (key, value). A value that is not bytes or None is sent as JSON."""
        for key, value in messages:
            body = value if isinstance(value, bytes | None) else json.dumps(value)
            self._producer().produce(topic or self.subscription.topic, body, key, **options)
        assert self._producer().flush(30) == 0

    def consume(self):
        return consume(self.subscription)

    def messages(self):
        return self.subscription.messages.order_by("pk")

    def statuses(self):
        return list(self.messages().values_list("status", flat=True))

    def make_due(self):
        self.messages().update(due_at=None)

    def effects(self):
        """The numbers that the handler "effects" has seen, in order."""
        rows = Stock.objects.filter(warehouse__startswith=f"{self.subscription.name} ")
        return list(rows.order_by("pk").values_list("shelf", flat=True))


@pytest.fixture
def make_queue(make_handler, bootstrap_servers):
    """`make_queue(handler="effects", **fields)` gives the Feed of a local queue."""
    producers = []

    def producer():
        if not producers:
            producers.append(Producer({"bootstrap.servers": bootstrap_servers, "enable.idempotence": True}))
        return producers[0]

    def make(handler="effects", **fields):
        fields.setdefault("name", f"s{Subscription.objects.count()}")
        row = handler if isinstance(handler, Handler) else make_handler(handler)
        return Feed(Subscription.objects.create(handler=row, **fields), producer)

    return make


class Replica:
    """A subscription of the `models` handler, whose inbox is filled without Kafka."""

    def __init__(self, subscription):
        self.subscription = subscription

    def deliver(self, *messages):
        """Stores messages in the inbox, and processes every message that is due.

        A message is given as (model, row), as (model, key, value), or as (model, key) for a tombstone.
        """
        received, start = [], self.subscription.messages.count()
        for offset, (model, *sent) in enumerate(messages, start):
            key, value = sent if sent[1:] else (sent[0]["id"], *sent) if isinstance(sent[0], dict) else (*sent, None)
            body = None if value is None else json.dumps(value).encode()
            received.append((Received(model._meta.label_lower, 0, offset, 0, str(key).encode(), body, []), 0))
        inbox.store(self.subscription, received)
        with Holder() as holder, processor_for(self.subscription, holder, threading.Event()) as processor:
            while processor.step():
                pass

    def waiting(self):
        """The texts of the messages that are not done."""
        left = self.subscription.messages.filter(status__in=("new", "retrying", "dead"))
        return list(left.order_by("pk").values_list("text", flat=True))


@pytest.fixture
def make_replica(make_queue, make_handler, cluster):
    """`make_replica(Model, (Other, settings), **fields)` maps each model's label, as a topic, to the model."""

    def make(*models, sequences=False, **fields):
        lines = (one if isinstance(one, tuple) else (one, {}) for one in models)
        topics = {model._meta.label_lower: {"model": model._meta.label, **settings} for model, settings in lines}
        handler = make_handler("models", topics=topics, sequences=sequences)
        return Replica(make_queue(handler, cluster=cluster, topic="sample.*", **fields).subscription)

    return make


@pytest.fixture
def make_feed(make_queue, cluster, make_topic):
    """Like `make_queue`, on a new topic of one partition unless `topic` is given."""

    def make(handler="effects", topic=None, **fields):
        return make_queue(handler, cluster=cluster, topic=topic or make_topic(partitions=1), **fields)

    return make


@pytest.fixture
def command(manage):
    return lambda *arguments, **options: manage(
        *arguments, env={"DJANGO_SETTINGS_MODULE": "tests.incoming.settings", "LOG_LEVEL": "WARNING"}, **options
    )
