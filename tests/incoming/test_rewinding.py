"""What a rewind keeps, and where a new subscription starts."""

import datetime as dt

import pytest
from confluent_kafka import Producer, TopicPartition
from django.utils import timezone

from exchange.errors import ExchangeError
from exchange.incoming import decisions
from exchange.incoming.lag import measure_lag
from exchange.incoming.register import OLDER
from exchange.incoming.rewinding import WouldSkip, rewind
from exchange.kafka.builtin import builtin_broker
from exchange.models import Cluster, KeptDecision, Seek
from exchange.operations.cleanup import clean_up
from tests.incoming.fussy import Fussy, stop_failing
from tests.incoming.test_receiving import numbered
from tests.sample.models import Stock

pytestmark = pytest.mark.kafka


def test_corrections_and_discards_outlive_their_messages_until_kafka_drops_those(make_feed, kafka_admin):
    feed = make_feed(name="s")
    feed.send(("a", {"n": 1}), ("a", b"{"), (b"\xff", {"n": 3}), ("b", {"n": 4}), ("c", {"n": 5}))
    feed.set(processing_paused=True)
    feed.consume()
    decisions.discard(feed.messages().filter(offset__gte=3), "operator")
    decisions.requeue(feed.messages().filter(offset=4), "operator")
    feed.set(processing_paused=False, receiving_paused=True)
    feed.consume()
    decisions.correct(feed.messages().get(offset=1), b'{"n": 2}', "operator")
    decisions.correct(feed.messages().get(offset=2), None, "operator", key=b"mended")
    feed.consume()
    feed.messages().update(finished_at=timezone.now() - dt.timedelta(days=8))
    clean_up()
    Stock.objects.all().delete()
    assert feed.statuses() == []

    feed.set(receiving_paused=False)
    rewind(feed.subscription)
    feed.consume()

    assert list(Stock.objects.order_by("pk").values_list("warehouse", "shelf")) == [
        ("s a", 1),
        ("s a", 2),
        ("s mended", 3),
        ("s c", 5),
    ]
    assert feed.messages().values_list("status", "text").get(offset=3) == ("discarded", "operator")
    for deletion in kafka_admin.delete_records([TopicPartition(feed.subscription.topic, 0, 3)]).values():
        deletion.result(30)
    measure_lag(feed.subscription)
    assert min(KeptDecision.objects.values_list("offset", flat=True)) == 3


@pytest.mark.once
def test_a_decision_follows_a_message_that_its_producer_sent_twice(make_feed):
    feed = make_feed()
    feed.send(("a", b"{"), ("a", b"{"), headers={"ce_source": "shop", "ce_id": "1"})
    feed.consume()
    decisions.correct(feed.messages().get(), b'{"n": 1}', "operator")

    rewind(feed.subscription, 1)
    feed.consume()

    assert (feed.statuses(), feed.effects()) == (["processed"] * 2, [1, 1])


@pytest.mark.once
def test_what_a_rewind_brings_is_as_old_as_its_offset(make_feed):
    feed = make_feed(Fussy)
    feed.send(("a", {"n": 1}), ("a", {"n": 2, "fail": "dead"}), ("b", {"n": 3, "fail": "dead"}), ("b", {"n": 4}))
    feed.consume()
    rewind(feed.subscription)
    feed.consume()
    stop_failing()

    decisions.requeue(feed.messages().filter(rewind=0, key="a"), "operator")
    decisions.requeue(feed.messages().filter(rewind=1, key="b"), "operator")
    feed.set(receiving_paused=True)
    feed.consume()

    assert feed.effects() == [1, 4, 1, 4, 2]
    assert feed.messages().get(rewind=1, offset=2).text == OLDER


@pytest.mark.once
def test_a_rewind_neither_goes_where_it_cannot_nor_skips_unasked(make_feed):
    feed = make_feed()
    hour_ago = timezone.now() - dt.timedelta(hours=1)
    feed.send(*numbered(1, 2, 3), timestamp=int(hour_ago.timestamp() * 1000))
    with pytest.raises(ExchangeError, match="in the future"):
        rewind(feed.subscription, timezone.now() + dt.timedelta(minutes=5), may_skip=3)
    with pytest.raises(ExchangeError, match="The end is at 3"):
        rewind(feed.subscription, 4, may_skip=3)
    for to, count in [(2, 2), (hour_ago + dt.timedelta(minutes=1), 3)]:
        with pytest.raises(WouldSkip) as refusal:
            rewind(feed.subscription, to, may_skip=1)
        assert refusal.value.count == count
    assert not Seek.objects.exists()

    rewind(feed.subscription, 2, may_skip=2)
    feed.consume()

    assert feed.effects() == [3]


@pytest.mark.once
def test_the_built_in_broker_refuses_a_rewind_to_a_time(make_queue, transactional_db):
    with builtin_broker(["orders"]) as address:
        with Producer({"bootstrap.servers": address}) as producer:
            producer.produce("orders", b'{"n": 1}', b"a")
        feed = make_queue(cluster=Cluster.objects.create(name="demo", bootstrap_servers=address), topic="orders")

        with pytest.raises(ExchangeError, match="cannot find these messages by their time"):
            rewind(feed.subscription, timezone.now() - dt.timedelta(hours=1), may_skip=1)

        assert not Seek.objects.exists()
        assert rewind(feed.subscription) == 1


@pytest.mark.once
def test_new_messages_count_from_saving(make_feed):
    early = make_feed()
    early.send(*numbered(1))
    feed, changed = (make_feed(topic=early.subscription.topic, start="latest") for _ in range(2))
    feed.send(*numbered(2))
    feed.subscription.save()
    changed.set(start="earliest")

    feed.consume()
    changed.consume()

    assert (feed.effects(), changed.effects()) == ([2], [1, 2])


@pytest.mark.once
def test_a_topic_that_is_made_after_saving_is_all_new(make_feed, make_topic, topic):
    feed = make_feed(topic=f"{topic}.later", start="latest")
    feed.send(*numbered(1), topic=make_topic(feed.subscription.topic, partitions=1))
    feed.consume()
    assert feed.effects() == [1]


@pytest.mark.once
def test_where_kafka_cannot_be_asked_on_saving_the_first_connection_counts(make_feed, cluster, caplog):
    cluster.paused = True
    cluster.save()
    feed = make_feed(start="latest")
    assert "count from its first connection" in caplog.text
    cluster.paused = False
    cluster.save()
    for n in (1, 2):
        feed.send(*numbered(n))
        feed.consume()
    assert feed.effects() == [2]
