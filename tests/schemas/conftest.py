import pytest

from exchange.kafka.registry import serde_of
from exchange.models import Cluster
from tests.formats.conftest import make_model  # noqa: F401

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
