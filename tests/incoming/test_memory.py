"""Receiving large messages in bounded memory."""

import os

import pytest
from confluent_kafka import Producer

pytestmark = [pytest.mark.kafka, pytest.mark.once]

RECEIVE = """
import threading
from exchange.incoming.receiving import Receiver
from exchange.models import Subscription
Receiver(Subscription.objects.get(), threading.Event()).receive_to_end()
"""


def test_large_well_compressed_messages_are_received_in_bounded_memory(make_feed, bootstrap_servers, command):
    feed = make_feed()
    producer = Producer({"bootstrap.servers": bootstrap_servers, "compression.type": "zstd"})
    for number in range(500):
        producer.produce(feed.subscription.topic, b"x" * 900_000, str(number))
        assert producer.flush(30) == 0
    _pid, status, usage = os.wait4(command("shell", "-c", RECEIVE).pid, 0)
    assert (status, feed.messages().count()) == (0, 500)
    assert usage.ru_maxrss < 400 * 1024
