"""Groups that move only some partitions when a member comes or goes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import connections

from exchange.incoming.lag import measure_lag
from exchange.incoming.receiving import Receiver
from exchange.incoming.rewinding import rewind
from tests.incoming.test_receiving import numbered
from tests.support.waiting import wait_until

COOPERATIVE = {"partition.assignment.strategy": "cooperative-sticky"}
# This protocol refuses session.timeout.ms, but a cluster may set it for its other subscriptions.
CONSUMER = {"group.protocol": "consumer", "session.timeout.ms": 10_000}

pytestmark = [
    pytest.mark.kafka,
    pytest.mark.once,
    pytest.mark.parametrize("options", [COOPERATIVE, CONSUMER], ids=["cooperative-sticky", "consumer"]),
]


@contextmanager
def receiving(subscription):
    receiver = Receiver(subscription, threading.Event())

    def run():
        try:
            receiver.receive_until_stopped()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield receiver
        finally:
            receiver.stop.set()
            running.result()


def test_a_prefix_is_imported_and_rewound(make_feed, make_topic, topic, options):
    feed = make_feed(topic=f"{topic}.*", kafka_options=options)
    feed.subscription.full_clean()
    feed.send(*numbered(1, 2, 3), topic=make_topic(f"{topic}.a", partitions=1))
    feed.consume()
    rewind(feed.subscription, 1)
    feed.consume()
    assert feed.effects() == [1, 2, 3, 2, 3]


@pytest.mark.postgres
def test_members_come_and_go_while_messages_flow(make_feed, make_topic, options):
    feed = make_feed(topic=make_topic(partitions=2), kafka_options=options)
    sent = []

    def keep_sending_until(condition):
        def send():
            for partition in (0, 1):
                sent.append(len(sent))
                feed.send(*numbered(sent[-1]), partition=partition)
            return condition()

        wait_until(send)

    with receiving(feed.subscription) as first:
        keep_sending_until(lambda: first.received)
        with receiving(feed.subscription) as second:
            keep_sending_until(lambda: second.received)
        wait_until(lambda: not any(one["lag"] for one in measure_lag(feed.subscription)))

    assert feed.messages().count() == len(sent)
