"""Topics for tests, and a consumer that shares no code with the app."""

import os
import time
import uuid
from contextlib import closing
from dataclasses import dataclass

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from exchange.kafka.builtin import builtin_broker
from tests.support.waiting import wait_until

TIMEOUT = 30


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]
    partition: int
    offset: int
    timestamp: int


def apache_kafka():
    """The address of a real broker, if the tests were given one."""
    return os.environ.get("KAFKA_BOOTSTRAP_SERVERS")


@pytest.fixture(scope="session")
def bootstrap_servers():
    if address := apache_kafka():
        yield address
    else:
        with builtin_broker() as address:
            yield address


@pytest.fixture
def cluster(transactional_db, bootstrap_servers):
    from exchange.models import Cluster

    return Cluster.objects.create(name="test", bootstrap_servers=bootstrap_servers)


@pytest.fixture(scope="session")
def kafka_admin(bootstrap_servers):
    return AdminClient({"bootstrap.servers": bootstrap_servers, "allow.auto.create.topics": False})


@pytest.fixture
def make_topic(bootstrap_servers, kafka_admin):
    """`make_topic(name=None, partitions=3, config=None)` gives the name of a topic that lasts for the test.

    The built-in broker always makes four partitions and takes no config: mark a test `kafka` if that matters.
    """
    created = []

    def make(name=None, partitions=3, config=None):
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        if apache_kafka():
            kafka_admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result(TIMEOUT)
            created.append(name)
            wait_until(lambda: is_served(kafka_admin, name, partitions))
        else:
            with Producer({"bootstrap.servers": bootstrap_servers}) as producer:
                producer.list_topics(name, TIMEOUT)
        return name

    yield make
    if created:
        for deletion in kafka_admin.delete_topics(created).values():
            # An error is ignored, since a test may have deleted its topic itself.
            deletion.exception(TIMEOUT)


@pytest.fixture
def topic(make_topic):
    return make_topic()


@pytest.fixture
def read_topic(bootstrap_servers):
    """`read_topic(name)` gives every Record now in the topic, by partition and offset."""
    return lambda name: read_records(bootstrap_servers, name)


def read_records(bootstrap_servers, topic):
    config = {
        "bootstrap.servers": bootstrap_servers,
        # The client demands a group, but assign() never joins it.
        "group.id": "tests",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 5,
    }
    with closing(Consumer(config)) as consumer:
        metadata = consumer.list_topics(topic, TIMEOUT).topics[topic]
        if metadata.error:
            raise KafkaException(metadata.error)
        starts = []
        for partition in metadata.partitions:
            low, high = consumer.get_watermark_offsets(TopicPartition(topic, partition), TIMEOUT)
            if low < high:
                starts.append((TopicPartition(topic, partition, low), high))
        consumer.assign([start for start, _ in starts])
        records = list(_poll_until(consumer, {start.partition: high for start, high in starts}))
    return sorted(records, key=lambda record: (record.partition, record.offset))


def _poll_until(consumer, ends):
    deadline = time.monotonic() + TIMEOUT
    while ends:
        assert time.monotonic() < deadline, f"Partitions were not read up to these offsets: {ends}"
        message = consumer.poll(0.1)
        if message is None:
            continue
        error, partition, offset = message.error(), message.partition(), message.offset()
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if not error and offset < ends.get(partition, 0):
            deadline = time.monotonic() + TIMEOUT
            headers = dict(message.headers() or [])
            yield Record(message.key(), message.value(), headers, partition, offset, message.timestamp()[1])
        if error or offset + 1 >= ends.get(partition, 0):
            ends.pop(partition, None)


def is_served(admin, topic, partitions):
    """Whether all partitions answer. A new topic appears in the metadata a little before they do."""
    if len(admin.list_topics(topic, TIMEOUT).topics[topic].partitions) < partitions:
        return False
    requests = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)}
    return not any(answer.exception(TIMEOUT) for answer in admin.list_offsets(requests).values())
