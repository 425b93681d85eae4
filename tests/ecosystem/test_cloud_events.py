"""The CloudEvents SDK reads our messages."""

import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event

from exchange.api import publish
from tests.sample.models import Category

pytestmark = pytest.mark.once


def events(rig):
    return [from_kafka_event(KafkaMessage(record.headers, record.key, record.value)) for record in rig.records()]


def test_the_sdk_parses_an_object_and_its_deletion(make_bus):
    rig = make_bus(Category)
    Category.objects.create(pk=1, name="Чай")
    rig.export()
    Category.objects.all().delete()
    rig.export()

    saved, deleted = events(rig)

    assert (saved.get_specversion(), saved.get_type()) == ("1.0", "sample.category")
    assert saved.get_source() == deleted.get_source()
    assert saved.get_source().endswith(str(rig.bus.uid))
    # The SDK makes up an id where a message has none.
    assert [saved.get_id().encode(), deleted.get_id().encode()] == [r.headers["ce_id"] for r in rig.records()]
    assert (saved.get_data(), deleted.get_data()) == ({"id": 1, "name": "Чай"}, None)
    assert saved.get_extension("sequence") < deleted.get_extension("sequence")


def test_the_sdk_parses_an_event(make_bus):
    rig = make_bus()
    event_id = publish(rig.bus.name, {"total": "9.50"}, key="42", type="order.paid")
    rig.export()

    [event] = events(rig)

    assert (event.get_id(), event.get_type(), event.get_data()) == (event_id, "order.paid", {"total": "9.50"})
    assert (event.get_datacontenttype(), event.get_extension("partitionkey")) == ("application/json", "42")
