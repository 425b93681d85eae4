"""From Kafka to the inbox."""

import datetime as dt
import socket
import time
from decimal import Decimal

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from django.core.management import CommandError, call_command
from django.db import OperationalError

from exchange.errors import KafkaUnavailable
from exchange.handlers import NULL, ImportHandler
from exchange.incoming import inbox
from exchange.incoming.lag import measure_lag
from exchange.incoming.positions import state_of
from exchange.incoming.rewinding import rewind
from exchange.leases.holder import Holder, Role
from exchange.models import Seek
from tests.incoming.wire import produce_with_header
from tests.support.waiting import wait_until

pytestmark = pytest.mark.kafka


def numbered(*numbers, key="k"):
    return [(key, {"n": n}) for n in numbers]


def reset_group(feed, bootstrap_servers):
    with Consumer({"bootstrap.servers": bootstrap_servers, "group.id": feed.subscription.group_id}) as consumer:
        consumer.commit(offsets=[TopicPartition(feed.subscription.topic, 0, 0)], asynchronous=False)


@pytest.fixture
def seen():
    return []


@pytest.fixture
def seeing(seen):
    class Seeing(ImportHandler):
        def handle(self, message):
            seen.append(message)

    return Seeing


def test_two_subscriptions_each_see_every_message(make_feed, capsys):
    first = make_feed()
    second = make_feed(topic=first.subscription.topic)
    first.send(*numbered(1, 2, 3))
    assert [one["lag"] for one in measure_lag(first.subscription)] == [3]
    for feed in (first, second):
        call_command("exchange_consume", feed.subscription.name)
        assert feed.effects() == [1, 2, 3]
    assert "3 received, 3 processed" in capsys.readouterr().out
    assert [one["lag"] for one in state_of(first.subscription).lag] == [0]
    assert list(first.messages().values_list("partition", "offset")) == [(0, 0), (0, 1), (0, 2)]


def test_redelivery_is_recognised_by_position_and_by_id(make_feed, bootstrap_servers):
    feed = make_feed()
    feed.send(*numbered(1, 1))
    feed.send(*numbered(2, 3), headers={"ce_source": "a", "ce_id": "1"})
    feed.send(*numbered(4), headers={"ce_source": "b", "ce_id": "1"})
    feed.consume()
    reset_group(feed, bootstrap_servers)
    assert feed.consume().received == 0
    assert feed.effects() == [1, 1, 2, 4]


def test_no_offset_is_committed_before_the_inbox_is(make_feed, monkeypatch):
    feed = make_feed()
    feed.send(*numbered(1))

    def fail(*_, **__):
        raise OperationalError("The disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(inbox, "store", fail)
        with pytest.raises(OperationalError):
            feed.consume()
    feed.consume()
    assert feed.effects() == [1]


def test_a_group_whose_offsets_have_expired_goes_on_where_it_was(make_feed, bootstrap_servers):
    feed = make_feed()
    feed.send(*numbered(1, 2))
    feed.consume()
    # As after a quiet week: Kafka has forgotten the group, and clean-up has deleted the messages.
    admin, group = AdminClient({"bootstrap.servers": bootstrap_servers}), feed.subscription.group_id
    admin.delete_consumer_groups([group])[group].result(30)
    feed.messages().delete()
    feed.send(*numbered(3))
    lag = measure_lag(feed.subscription)[0]["lag"]
    feed.consume()
    assert (lag, feed.effects()) == (1, [1, 2, 3])


def recreate(topic, bootstrap_servers, make_topic):
    admin = AdminClient({"bootstrap.servers": bootstrap_servers})
    admin.delete_topics([topic])[topic].result(30)
    wait_until(lambda: topic not in admin.list_topics(timeout=30).topics)
    make_topic(topic, partitions=1)


def send_afresh(topic, bootstrap_servers, numbers):
    with Producer({"bootstrap.servers": bootstrap_servers}) as producer:
        for n in numbers:
            producer.produce(topic, b'{"n": %d}' % n, b"k")


@pytest.mark.once
def test_new_messages_only_skips_nothing_of_a_topic_recreated_since_saving(make_feed, bootstrap_servers, make_topic):
    topic = make_topic(partitions=1)
    send_afresh(topic, bootstrap_servers, [1, 2])
    feed = make_feed(topic=topic, start="latest")
    recreate(topic, bootstrap_servers, make_topic)
    send_afresh(topic, bootstrap_servers, [3, 4, 5])
    feed.consume()
    assert feed.effects() == [3, 4, 5]


def test_a_recreated_topic_is_no_redelivery(make_feed, bootstrap_servers, make_topic):
    feed = make_feed()
    feed.send(*numbered(1, 2))
    feed.consume()
    recreate(feed.subscription.topic, bootstrap_servers, make_topic)
    send_afresh(feed.subscription.topic, bootstrap_servers, [1, 2, 3])
    feed.consume()
    assert feed.effects() == [1, 2, 1, 2, 3]


@pytest.mark.once
def test_a_worker_reads_a_recreated_topic_from_its_start(make_feed, bootstrap_servers, make_topic, command):
    feed = make_feed()
    feed.send(*numbered(1, 2))
    command("exchange_worker")
    wait_until(lambda: feed.effects() == [1, 2])
    recreate(feed.subscription.topic, bootstrap_servers, make_topic)
    send_afresh(feed.subscription.topic, bootstrap_servers, [3, 4, 5])
    wait_until(lambda: 5 in feed.effects())
    assert feed.effects() == [1, 2, 3, 4, 5]


def test_a_prefix_reads_its_topics_only(make_feed, make_topic, topic):
    feed = make_feed(topic=f"{topic}.*")
    assert feed.consume().received == 0
    for n, name in enumerate([f"{topic}.a", f"{topic}.b", f"{topic}x-c"]):
        feed.send(*numbered(n), topic=make_topic(name, partitions=1))
    feed.consume()
    assert sorted(feed.effects()) == [0, 1]


def test_aborted_messages_are_not_received(make_feed, bootstrap_servers):
    feed = make_feed()
    producer = Producer({"bootstrap.servers": bootstrap_servers, "transactional.id": feed.subscription.topic})
    producer.init_transactions(60)
    for n, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(feed.subscription.topic, b'{"n": %d}' % n, b"k")
        producer.flush(30)
        end(30)
    wait_until(lambda: measure_lag(feed.subscription)[0]["end"] == 4)
    feed.consume()
    assert feed.effects() == [0]
    assert measure_lag(feed.subscription)[0]["lag"] == 0


def test_any_bytes_end_in_a_status(make_feed, seeing, seen):
    feed = make_feed(seeing)
    deep = b"[" * 300 + b"]" * 300
    bad = [b"\xff", b"", b"{", b"NaN", deep, b"[" * 500_000, b"9" * 5000 + b"x", b"1e99999999999999999999"]
    feed.send(*[(b"k", value) for value in bad], (b"\xff\0" * 4000, b"1"))
    feed.send((b"\0", b'"\\u0000\\ud800"'), headers=[("ce_id", b"\0\xff" * 3000), ("ce_source", b"\0"), ("h", b"\xff")])
    feed.send((b"k", b"1"), headers=[("ce_sequence", b"\xff\0"), ("twice", b"1"), ("twice", None)], timestamp=2**40)
    feed.send((None, None), (b"", b"null"), (b"k", b"[0.10000000000000000001, 12345678901234567890123]"))
    feed.consume()
    assert feed.statuses() == ["dead"] * 9 + ["processed"] * 5
    causes = [message.text for message in feed.messages()[:9]]
    assert all("cannot read the" in cause for cause in causes)
    assert "nested more than 250" in causes[4]
    assert "nested more than 250" in causes[5]
    assert seen[0].headers["h"].encode(errors="surrogateescape") == b"\xff"
    assert seen[1].headers["twice"] is None
    assert [(one.key, one.value) for one in seen[2:]] == [
        (NULL, NULL),
        ("", None),
        ("k", [Decimal("0.10000000000000000001"), 12345678901234567890123]),
    ]


def test_a_header_name_that_is_not_utf8_blocks_nothing(make_feed, bootstrap_servers):
    feed = make_feed()
    # These make the interpreter specialise the call that reads headers, which then skips a check for errors.
    feed.send(*numbered(*range(20)))
    produce_with_header(bootstrap_servers, feed.subscription.topic, b"\xff", b'{"n": 1}')
    feed.send(*numbered(2))
    feed.consume()
    assert feed.statuses()[20:] == ["dead", "processed"]
    assert "not UTF-8" in feed.messages()[20].text


def test_xml_entities_are_not_expanded(make_feed, seeing, seen):
    feed = make_feed(seeing, value_serde="xml", key_serde="ignore")
    bomb = b'<!DOCTYPE a [<!ENTITY b "bb">]><a>&b;</a>'
    feed.send((b"\xff", bomb), (None, b"<a>" * 300 + b"</a>" * 300), (b"\xff", b"<a>fine</a>"))
    feed.consume()
    assert feed.statuses() == ["dead", "dead", "processed"]
    assert (seen[0].key, seen[0].value.text) == (None, "fine")


def test_receiving_and_processing_pause_apart_and_a_full_inbox_waits(make_feed, monkeypatch):
    monkeypatch.setattr("exchange.incoming.receiving._FULL_FOR", 0.3)
    feed = make_feed(processing_paused=True, max_backlog=3)
    feed.send(*numbered(*range(8)))
    assert "inbox is full" in feed.consume().notes[-1]
    assert feed.statuses() == ["new"] * 3
    feed.set(processing_paused=False, receiving_paused=True)
    feed.consume()
    assert feed.statuses() == ["processed"] * 3
    feed.set(receiving_paused=False)
    feed.consume()
    assert feed.effects() == list(range(8))


def test_a_rewind_really_processes_again(make_feed, bootstrap_servers):
    feed = make_feed(idempotent=True)
    start = int(time.time()) - 100
    for n in (1, 2, 3):
        headers = {"ce_source": "a", "ce_id": str(n), "ce_sequence": str(n)}
        feed.send(*numbered(n), headers=headers, timestamp=(start + n) * 1000)
    feed.consume()
    for to, again in [(0, [1, 2, 3]), (2, [3]), (dt.datetime.fromtimestamp(start + 2, dt.UTC), [2, 3]), (3, [])]:
        before = feed.effects()
        assert rewind(feed.subscription, to) == len(again)
        assert measure_lag(feed.subscription)[0]["lag"] == len(again)
        feed.consume()
        assert feed.effects() == before + again
    feed.send(*numbered(3), headers=headers)
    feed.consume()
    reset_group(feed, bootstrap_servers)
    assert feed.consume().received == 0
    assert not Seek.objects.exists()


def test_what_a_rewind_brings_for_the_first_time_is_known_when_it_is_resent(make_feed):
    feed = make_feed()
    headers = {"ce_source": "a", "ce_id": "1"}
    feed.send(*numbered(1), headers=headers)
    rewind(feed.subscription)
    feed.consume()
    feed.send(*numbered(1), headers=headers)
    feed.consume()
    assert feed.effects() == [1]


@pytest.mark.once
def test_a_missing_topic_or_broker_names_the_cause(make_feed, cluster):
    feed = make_feed(topic="no-such-topic", timeout=1)
    with pytest.raises(CommandError, match='"no-such-topic" is not available'):
        call_command("exchange_consume", feed.subscription.name)
    assert "no-such-topic" in state_of(feed.subscription).error
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cluster.bootstrap_servers = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(KafkaUnavailable, match="Connection refused"):
            feed.consume()


def test_a_second_exclusive_worker_is_refused(make_feed):
    feed = make_feed(mode="exclusive")
    feed.send(*numbered(1))
    with Holder() as holder, holder.lease(Role.PROCESSING, feed.subscription):
        with pytest.raises(CommandError, match="exclusive"):
            call_command("exchange_consume", feed.subscription.name)
        feed.set(mode="failover")
        assert feed.consume().notes == ["Another worker is processing."]
    assert feed.statuses() == ["new"]
