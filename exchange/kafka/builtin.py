"""A Kafka for the demo: the broker inside librdkafka."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer
from confluent_kafka.admin import ClusterMetadata

_ERRORS_ONLY = 3
_TIMEOUT = 10


@contextmanager
def builtin_broker(topics: Iterable[str] = ()) -> Iterator[str]:
    """Run a broker inside this process, and yield its loopback address, which other processes can use too.

    It starts with `topics`, and makes any other that a producer asks about. It keeps 5 MiB a partition,
    forgets everything on exit, and proves nothing about Apache Kafka.
    """
    # The broker lives as long as the client that asked for it.
    with Producer({"test.mock.num.brokers": 1, "log_level": _ERRORS_ONLY}) as owner:
        (broker,) = owner.list_topics(timeout=_TIMEOUT).brokers.values()
        for topic in topics:
            owner.list_topics(topic, _TIMEOUT)
        yield f"{broker.host}:{broker.port}"


def is_builtin(metadata: ClusterMetadata) -> bool:
    """Whether this is the built-in broker. It names a controller that does not exist, so admin requests would hang."""
    return metadata.controller_id == 0 and 0 not in metadata.brokers
