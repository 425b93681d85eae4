"""TopicReader, which reads a topic to its end."""

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from exchange.errors import KafkaUnavailable
from exchange.kafka.reader import TopicReader
from exchange.models import Cluster
from scripts.servers import free_port
from tests.support.reading import read_to_end


@pytest.fixture
def cluster(bootstrap_servers):
    return Cluster(name="unsaved", bootstrap_servers=bootstrap_servers)


@pytest.fixture
def send(bootstrap_servers, topic):
    with Producer({"bootstrap.servers": bootstrap_servers}) as producer:

        def send(*values, partition=0, **options):
            for value in values:
                producer.produce(topic, value, partition=partition, **options)
            assert producer.flush(30) == 0

        yield send


def values(records):
    return [record.value for record in records]


def test_an_empty_topic_gives_nothing(cluster, topic):
    assert list(read_to_end(cluster, topic)) == []


def test_every_partition_is_read_as_it_was_written(cluster, topic, send):
    send(None, key=b"gone", headers={"empty": None, "type": "x"})
    send(b"", partition=2)

    records = sorted(read_to_end(cluster, topic), key=lambda record: record.partition)

    assert [(r.partition, r.offset, r.key, r.value, r.headers) for r in records] == [
        (0, 0, b"gone", None, {"empty": None, "type": b"x"}),
        (2, 0, None, b"", {}),
    ]


def test_a_read_ends_where_the_topic_did_and_the_next_goes_on(cluster, topic, send):
    send(b"1", b"2")
    with TopicReader(cluster, topic) as reader:
        first = reader.read()
        assert next(first).value == b"1"
        send(b"3")
        assert values(first) == [b"2"]
        assert values(reader.read()) == [b"3"]
        assert values(reader.read()) == []


def test_an_abandoned_read_loses_nothing(cluster, topic, send):
    send(b"1", b"2", b"3")
    with TopicReader(cluster, topic) as reader:
        next(reader.read())
        assert values(reader.read()) == [b"2", b"3"]


def test_skipping_to_the_end(cluster, topic, send):
    send(b"old")
    with TopicReader(cluster, topic) as reader:
        reader.skip_to_end()
        send(b"new")
        assert values(reader.read()) == [b"new"]


@pytest.mark.kafka
def test_watermarks_show_what_retention_has_dropped(cluster, topic, send):
    send(b"1", b"2", b"3")
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap_servers})
    (deletion,) = admin.delete_records([TopicPartition(topic, 0, 2)]).values()
    deletion.result(30)

    with TopicReader(cluster, topic) as reader:
        assert values(reader.read()) == [b"3"]
        assert reader.watermarks == {0: (2, 3), 1: (0, 0), 2: (0, 0)}


@pytest.mark.kafka
def test_aborted_and_open_transactions_are_not_read(cluster, topic):
    with Producer({"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": topic}) as producer:
        producer.init_transactions(30)
        for value, end in [(b"kept", producer.commit_transaction), (b"aborted", producer.abort_transaction)]:
            producer.begin_transaction()
            producer.produce(topic, value, partition=0)
            producer.flush(30)
            end(30)
        producer.begin_transaction()
        producer.produce(topic, b"open", partition=0)
        producer.flush(30)

        assert values(read_to_end(cluster, topic)) == [b"kept"]
        producer.abort_transaction(30)


@pytest.mark.kafka
def test_a_missing_topic_is_named(cluster):
    with pytest.raises(KafkaUnavailable, match=r'"never-made".*Unknown topic'):
        list(read_to_end(cluster, "never-made"))


def test_an_unreachable_broker_is_named():
    cluster = Cluster(bootstrap_servers=f"127.0.0.1:{free_port()}")
    with (
        TopicReader(cluster, "any", timeout=0.5) as reader,
        pytest.raises(KafkaUnavailable, match=cluster.bootstrap_servers),
    ):
        list(reader.read())


def test_each_topic_keeps_its_position(cluster, topic, make_topic, send):
    other = make_topic()
    send(b"1")
    with TopicReader(cluster, topic) as reader:
        assert {topic, other} <= reader.topics()
        assert values(reader.read()) == [b"1"]
        reader.topic = other
        assert values(reader.read()) == []
        send(b"2")
        reader.topic = topic
        assert values(reader.read()) == [b"2"]
