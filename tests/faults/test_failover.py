"""Three brokers, of which a partition's leader gets kill -9 in mid-work."""

import os
import signal
import uuid

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from django.db.models import CharField, Value
from django.db.models.functions import Concat

from exchange.incoming import inbox
from exchange.models import LoggedChange
from scripts.servers.kafka_cluster import kafka_cluster
from tests.faults.scenes import assert_in_step, assert_log_is_whole
from tests.sample.models import Category
from tests.support import wait_until
from tests.support.kafka import TIMEOUT, is_served

pytestmark = [pytest.mark.kafka, pytest.mark.once]

ROWS = 300


@pytest.fixture(scope="module")
def nodes():
    with kafka_cluster() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def bootstrap_servers(nodes):
    return ",".join(node.bootstrap_servers for node in nodes)


@pytest.fixture
def kafka_admin(nodes, bootstrap_servers):
    for node in nodes:
        node.start()
    with AdminClient({"bootstrap.servers": bootstrap_servers}) as admin:
        yield admin


@pytest.fixture
def topic_led_by(nodes, kafka_admin):
    """`topic_led_by(node)` gives a topic of one partition, which all three nodes hold."""

    def make(leader):
        name = uuid.uuid4().hex
        replicas = [leader.node_id, *(node.node_id for node in nodes if node is not leader)]
        kafka_admin.create_topics([NewTopic(name, 1, replica_assignment=[replicas])])[name].result(TIMEOUT)
        wait_until(lambda: is_served(kafka_admin, name, 1))
        partition = kafka_admin.list_topics(name, TIMEOUT).topics[name].partitions[0]
        assert (partition.leader, len(partition.isrs)) == (leader.node_id, 3)
        return name

    return make


def bytes_held(node, topic):
    return sum(segment.stat().st_size for segment in node.data.glob(f"{topic}-0/*.log"))


def test_an_export_loses_nothing_that_only_the_leader_had(nodes, topic_led_by, make_bus, make_log, worker):
    leader, *followers = nodes
    state = make_bus(Category, topic=topic_led_by(leader))
    log = make_log(Category, topic=topic_led_by(leader))
    other = topic_led_by(leader)
    topics = (state.bus.topic, log.bus.topic)

    def all_is_sent():
        return not state.waiting() and not LoggedChange.objects.exists()

    worker()
    Category.objects.bulk_create(Category(pk=pk, name=f"1 {pk}") for pk in range(ROWS))
    wait_until(all_is_sent, 60)
    before = {topic: bytes_held(leader, topic) for topic in topics}

    with Producer({"bootstrap.servers": leader.bootstrap_servers, "acks": 1}) as producer:

        def write_to_other():
            producer.produce(other, b"x")
            assert producer.flush(TIMEOUT) == 0

        write_to_other()
        wait_until(lambda: all(bytes_held(node, other) for node in followers))
        for node in followers:
            os.kill(node.pid, signal.SIGSTOP)
        # This write answers the stopped followers' open fetches, so that no later message reaches them.
        write_to_other()
    try:
        Category.objects.update(name=Concat(Value("2 "), "pk", output_field=CharField()))
        wait_until(lambda: all(bytes_held(leader, topic) > size for topic, size in before.items()))
        leader.kill()
    finally:
        for node in followers:
            os.kill(node.pid, signal.SIGCONT)

    # Only some change again, so that a later message cannot hide the loss of every earlier one.
    later = Category.objects.filter(pk__in=range(0, ROWS, 3))
    changes = 2 * ROWS + later.update(name=Concat(Value("3 "), "pk", output_field=CharField()))
    wait_until(all_is_sent, 90)

    assert_in_step(state)
    assert_log_is_whole(log, changes)
    newest = {}
    for key, value in state.messages():
        assert value["name"] >= newest.get(key, "")
        newest[key] = value["name"]


def test_an_import_takes_each_message_once_and_in_order(nodes, topic_led_by, make_feed, worker, monkeypatch):
    leader = nodes[1]
    feed = make_feed(topic=topic_led_by(leader), mode="failover")
    store = inbox.store

    def send(numbers):
        feed.send(*((f"k{n % 7}", {"n": n}) for n in numbers))

    def kill_and_store(*arguments, **options):
        """Kills the leader between a fetch and the commit of its offsets."""
        if feed.messages().count() >= ROWS:
            leader.kill()
        return store(*arguments, **options)

    monkeypatch.setattr(inbox, "store", kill_and_store)
    send(range(ROWS))
    worker()
    wait_until(lambda: feed.messages().count() == ROWS, 60)
    send(range(ROWS, 2 * ROWS))
    wait_until(lambda: not leader.running)
    send(range(2 * ROWS, 3 * ROWS))

    wait_until(lambda: 3 * ROWS - 1 in feed.effects(), 90)
    assert feed.effects() == list(range(3 * ROWS))
