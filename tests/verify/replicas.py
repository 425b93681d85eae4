"""Replicas for the tests that verify them."""

import json
import uuid

import pytest

from exchange.incoming.drain import consume
from exchange.models import Subscription
from exchange.verify.replica import comparison, tables
from exchange.verify.verifying import verify
from tests.admin.conftest import staff  # noqa: F401
from tests.sample.models import Tag


class Replica:
    """A subscription that reads one topic for each model."""

    def __init__(self, subscription, produce):
        self.subscription = subscription
        self._produce = produce

    def send(self, model, key, value, sequence=None, **headers):
        if sequence:
            headers |= {"ce_source": "source", "ce_sequence": str(sequence)}
        body = value if isinstance(value, bytes | None) else json.dumps(value)
        topic = self.subscription.topic[:-1] + model.__name__.lower()
        self._produce(topic, key and str(key), body, headers, partition=0)

    def tag(self, pk, name, sequence=None, **headers):
        self.send(Tag, pk, name and {"id": pk, "name": name}, sequence, **headers)

    def consume(self):
        consume(self.subscription)

    def check(self, expect, **options):
        """Verifies the subscription. Returns each row's name and detail, by kind of finding."""
        self.record = record = verify(self.subscription, "test", **options)
        assert record.status == expect, (record.error, record.samples)
        return {
            kind: sorted(
                f"{row['object'] or row['key']} {row['detail']}".removeprefix("sample.").strip() for row in rows
            )
            for kind, rows in record.samples.items()
        }


@pytest.fixture
def make_replica(cluster, make_topic, make_handler, produce):
    """`make_replica(Tag, (Order, {"children": ["lines"]}), **fields)`"""

    # Each import would otherwise wait for an idle fetch as it closes.
    cluster.kafka_options |= {"fetch.wait.max.ms": 5}
    cluster.save()

    def make(*targets, **fields):
        prefix, topics = f"test-{uuid.uuid4().hex[:12]}.", {}
        for target in targets:
            model, settings = target if isinstance(target, tuple) else (target, {})
            topics[make_topic(prefix + model.__name__.lower(), 1)] = {"model": model._meta.label, **settings}
        handler = make_handler("models", topics=topics)
        fields.setdefault("name", "copy")
        return Replica(
            Subscription.objects.create(cluster=cluster, topic=f"{prefix}*", handler=handler, **fields), produce
        )

    return make


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(comparison, "PATIENCE", 0)
    monkeypatch.setattr(tables, "_KEYS_AT_ONCE", 3)


def tags():
    return dict(Tag.objects.values_list("pk", "name"))
