import pytest
from confluent_kafka import Producer

from tests.change_log.logs import make_log  # noqa: F401
from tests.verify.replicas import make_replica, small_steps  # noqa: F401


@pytest.fixture
def produce(bootstrap_servers):
    """`produce(topic, key, value, headers=None, **options)` writes a message as another application would."""
    with Producer({"bootstrap.servers": bootstrap_servers, "partitioner": "murmur2_random", "linger.ms": 0}) as client:

        def send(topic, key, value, headers=None, **options):
            client.produce(topic, value, key, headers=headers, **options)
            assert client.flush(30) == 0

        yield send
