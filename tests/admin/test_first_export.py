import uuid

import pytest
from django.contrib.auth.models import Group

from exchange.errors import KafkaUnavailable
from exchange.kafka import topics
from exchange.models import Backfill, Bus
from exchange.outgoing.exporter import export
from tests.admin.pages import bus_form, text, url
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("transactional_db")


def add(client, cluster, **fields):
    fields = {"topic": f"first-{uuid.uuid4().hex}", "_create_topics": "on", "_send_existing": "on"} | fields
    return text(client.post(url(Bus, "add"), bus_form(cluster, {"model": "auth.Group"}, **fields), follow=True))


@pytest.mark.parametrize(("sends", "policy"), [("state", "compact"), ("changes", "delete")])
def test_one_save_creates_the_topic_and_sends_the_rows(admin_client, cluster, sends, policy):
    Group.objects.create(name="old")
    assert "Create its topics" in text(admin_client.get(url(Bus, "add")))

    assert "Created the topic" in add(admin_client, cluster, sends=sends)

    bus = Bus.objects.get()
    assert export(bus).exported == Group.objects.count()
    # The built-in broker has no settings.
    assert topics.cleanup_policies(cluster, [bus.topic]).get(bus.topic, policy) == policy


@pytest.mark.parametrize(
    ("sends", "compacted", "warning"),
    [("state", False, "is not compacted"), ("changes", True, "is compacted"), ("state", True, None)],
)
def test_an_existing_topic_that_does_not_suit_the_bus_gets_a_warning(admin_client, cluster, sends, compacted, warning):
    topic = f"first-{uuid.uuid4().hex}"
    if not topics.create_topic(cluster, topic, compacted=compacted):
        pytest.skip("the built-in broker has no settings")
    wait_until(lambda: topics.cleanup_policies(cluster, topics.topic_names(cluster) & {topic}))

    page = add(admin_client, cluster, topic=topic, sends=sends)

    assert f"exists already, and {warning}." in page if warning else "exists already" not in page


def test_each_offer_needs_its_permission(staff, cluster):
    client = staff("add_bus", "add_source")
    assert "After saving" not in text(client.get(url(Bus, "add")))

    add(client, cluster)

    assert Bus.objects.get().topic not in topics.topic_names(cluster)
    assert not Backfill.objects.exists()


def test_the_bus_is_saved_while_kafka_is_down(admin_client, cluster, monkeypatch):
    def fail(*args):
        raise KafkaUnavailable("No broker answers.")

    monkeypatch.setattr(topics, "cluster_metadata", fail)

    assert "its topics may be missing. No broker answers." in add(admin_client, cluster)
    assert Backfill.objects.get().source.bus == Bus.objects.get()
