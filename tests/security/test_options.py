"""Which options of the Kafka client are accepted, and within what bounds."""

import confluent_kafka
import pytest
from django.core.exceptions import ValidationError

from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
from exchange.kafka.producer import Producer
from exchange.models import Cluster
from exchange.models.client_options import ALLOWED

pytestmark = pytest.mark.once

REFUSED = [
    ({"plugin.library.paths": "x"}, "only in Django"),
    ({"ssl.key.location": "x"}, "only in Django"),
    ({"enable.ssl.certificate.verification": False}, "only in Django"),
    ({"security.protocol": "PLAINTEXT"}, "only in Django"),
    ({"acks": 0}, "guarantees rest on it"),
    ({"request.required.acks": 0}, "guarantees rest on it"),
    ({"metadata.broker.list": "127.0.0.1:1"}, "guarantees rest on it"),
    ({"linger.ms": 501}, "from 0 to 500"),
    ({"linger.ms": True}, "from 0 to 500"),
    ({"linger.ms": "010"}, "from 0 to 500"),
    ({"compression.type": "rar"}, "one of: none"),
    ({"client.id": "a\nb"}, "Latin letters"),
    (["linger.ms"], "JSON object"),
]


def unsaved(**fields):
    return Cluster(name="main", bootstrap_servers="127.0.0.1:9092", **fields)


@pytest.mark.parametrize(("options", "cause"), REFUSED)
def test_an_option_is_refused_when_entered_and_when_used(options, cause):
    with pytest.raises(ValidationError, match=cause):
        unsaved(kafka_options=options).clean_fields()
    with pytest.raises(KafkaUnavailable, match=cause):
        client_config(unsaved(kafka_options=options))
    with pytest.raises(KafkaUnavailable, match=cause):
        client_config(unsaved(), options)


def test_a_refusal_does_not_quote_the_value():
    with pytest.raises(KafkaUnavailable) as refusal:
        client_config(unsaved(), {"sasl.password": "hunter2"})

    assert "hunter2" not in str(refusal.value)


def test_the_flow_overrides_the_cluster_and_that_the_settings(settings):
    settings.EXCHANGE = {"KAFKA": {"debug": "topic", "linger.ms": 1, "batch.size": 1, "request.required.acks": 0}}

    config = client_config(unsaved(kafka_options={"linger.ms": 2, "batch.size": 2}), {"linger.ms": 3})

    assert (config["debug"], config["batch.size"], config["linger.ms"]) == ("topic", 2, 3)
    assert "request.required.acks" not in config


@pytest.mark.parametrize("end", [0, -1])
def test_librdkafka_takes_every_option_at_its_bounds_without_a_warning(bootstrap_servers, caplog, end):
    options = {name: rule[end] if isinstance(rule, range | tuple) else "name" for name, rule in ALLOWED.items()}
    cluster = Cluster(name="main", bootstrap_servers=bootstrap_servers, kafka_options=options)

    Producer(cluster, timeout=1).close()
    with confluent_kafka.Consumer(client_config(cluster) | {"group.id": "unused"}) as consumer:
        consumer.poll(0)

    assert "CONFWARN" not in caplog.text
