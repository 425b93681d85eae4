import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from exchange.formats.schemas import serdes
from exchange.formats.schemas.types import Kind, Type
from exchange.incoming import decoded as shown
from exchange.kafka.registry import serde_of
from exchange.models import Cluster
from tests.formats.conftest import make_model  # noqa: F401
from tests.incoming.conftest import make_feed, make_queue, mirror  # noqa: F401

DOWN = "http://127.0.0.1:1"
WITH_REGISTRY = ("avro", "protobuf", "json-schema")


@pytest.fixture(params=["connect-json", *WITH_REGISTRY])
def serde(request):
    return request.param


@pytest.fixture
def make_typed(make_bus):
    """A bus whose keys and values both have this serde."""
    return lambda serde, *sources, **fields: make_bus(*sources, key_serde=serde, value_serde=serde, **fields)


@pytest.fixture
def registered(cluster, registry_url):
    """The test's cluster, with a real registry."""
    Cluster.objects.filter(pk=cluster.pk).update(registry_url=registry_url)
    cluster.refresh_from_db()
    return cluster


def decoded(rig):
    key, value = (serde_of(name, rig.bus.cluster) for name in (rig.bus.key_serde, rig.bus.value_serde))
    return [(one.key and key.deserialize(one.key), one.value and value.deserialize(one.value)) for one in rig.records()]


@pytest.fixture
def client_of_registry(registry_url):
    with SchemaRegistryClient({"url": registry_url}) as client:
        yield client


@pytest.fixture
def make_copy(make_feed, make_handler):  # noqa: F811
    """A subscription that writes one topic to a model."""

    def make(serde, model, topic=None, **fields):
        feed = make_feed(topic=topic, key_serde=serde, value_serde=serde, **fields)
        feed.set(handler=make_handler("models", topics={feed.subscription.topic: {"model": model._meta.label}}))
        return feed

    return make


def point_to(url):
    """Changes the registry's address, and clears the cached answers, which would hide an outage."""
    Cluster.objects.update(registry_url=url)
    serdes._reader.cache_clear()
    shown._failures.clear()


@pytest.fixture(autouse=True)
def _forget_failures():
    shown._failures.clear()


def record(**fields):
    return Type(Kind.RECORD, name="kafkabus.shop.Thing.Value", fields=tuple(fields.items()))
