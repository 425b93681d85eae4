import html
import uuid

import pytest
from django.contrib.auth.models import Group

from exchange import handlers
from exchange.admin.shared import bodies
from exchange.kafka import fetch
from exchange.models import Bus, Cluster, Handler, OutgoingMessage, Registration
from exchange.outgoing.exporter import export
from tests.admin.pages import text, url


class Stamping(handlers.ExportHandler):
    def before_bus(self, run):
        run.headers["site"] = self.context["site"] = "north"
        Group.objects.filter(name="marker").delete()

    def before_object(self, change):
        if change.object and change.object.name == "broken":
            raise ValueError("<b>No</b> price")
        return not change.object or change.object.name != "hidden"

    def message_key(self, change):
        return f"{self.context['site']}-{change.key}"


@pytest.fixture
def stamping(bus, monkeypatch):
    monkeypatch.setitem(handlers.registry.classes, "stamping", Stamping)
    Bus.objects.update(handler=Handler.objects.create(name="stamping", implementation="stamping"))


@pytest.fixture
def sent(bus, topic):
    Bus.objects.update(topic=topic)
    Group.objects.create(name="<b>editors</b>")
    export(bus)
    return OutgoingMessage.objects.get()


def preview(client, bus, key="", model="auth.Group"):
    return client.post(url(bus, "preview"), {"model": model, "key": key})


def test_the_preview_is_what_a_run_sends_and_leaves_nothing(admin_client, bus, stamping, topic, read_topic):
    Bus.objects.update(topic=topic)
    marker = Group.objects.create(name="marker")
    Registration.objects.all().delete()
    Group.objects.create(name="editors")

    message = preview(admin_client, bus).context["message"]

    assert Group.objects.contains(marker)
    assert (Registration.objects.count(), bus.runs.count(), read_topic(topic)) == (1, 0, [])
    export(bus)
    (record,) = read_topic(topic)
    assert (message.topic, message.key, message.value) == (topic, record.key, record.value)
    fresh = {"ce_id": b"", "ce_sequence": b""}
    assert list((message.headers | fresh).items()) == list((record.headers | fresh).items())


def test_the_preview_says_why_there_is_no_message(admin_client, bus, stamping):
    hidden, broken = (Group.objects.create(name=name).pk for name in ("hidden", "broken"))

    assert "Skipped by handler" in text(preview(admin_client, bus, hidden))
    assert "ValueError: &lt;b&gt;No" in preview(admin_client, bus, broken).content.decode()
    assert "Deleted before it was ever sent" in text(preview(admin_client, bus, 999_999))
    assert "is not a key of auth.Group. Give its id" in text(preview(admin_client, bus, "x\0"))
    assert "does not watch" in text(preview(admin_client, bus, model="auth.User"))


def test_the_preview_of_a_missing_object_is_its_tombstone(admin_client, bus):
    page = text(preview(admin_client, bus, 999_999))

    assert "There is no such object" in page
    assert "Null (tombstone)" in page


def test_a_sent_message_is_read_back_from_kafka(admin_client, sent):
    assert url(sent, "body") in admin_client.get(url(sent, "change")).content.decode()
    page = admin_client.get(url(sent, "body")).content.decode()
    assert "&lt;b&gt;editors" in page
    assert str(sent.message_id) in page
    assert "another ce_id" not in page

    OutgoingMessage.objects.update(message_id=uuid.uuid4())
    assert "another ce_id" in text(admin_client.get(url(sent, "body")))


@pytest.mark.once
@pytest.mark.parametrize("place", [{"offset": 1}, {"offset": 50}, {"partition": 99}, {"topic": "never-made"}])
def test_a_message_that_kafka_no_longer_has(admin_client, sent, place):
    OutgoingMessage.objects.update(**place)

    assert "Kafka no longer has it" in text(admin_client.get(url(sent, "body")))


@pytest.mark.once
def test_an_unreachable_cluster_is_named(admin_client, bus, monkeypatch):
    monkeypatch.setattr(fetch, "TIMEOUT", 0.1)
    Cluster.objects.update(bootstrap_servers="127.0.0.1:1")
    row = bus.messages.create(run_id=1, status="exported", topic="t", partition=0, offset=0)

    assert 'Could not read from "test"' in text(admin_client.get(url(row, "body")))


def test_bodies_need_their_own_permission(staff, bus):
    row = bus.messages.create(run_id=1, status="exported", topic="t", partition=0, offset=0)

    for client in (staff("change_bus"), staff("view_bodies", view=False)):
        assert preview(client, bus).status_code == client.get(url(row, "body")).status_code == 403
    assert url(bus, "preview") not in staff().get(url(bus, "change")).content.decode()


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b'{"a":1.10,"a":["{,\\"",{}]}', '{\n  "a": 1.10,\n  "a": [\n    "{,\\"",\n    {}\n  ]\n}'),
        (b"\x00\xff", "00 ff"),
        (b"", "Empty"),
        (b"[" * 9000, "[" * 9000),
        ("я".encode() * 10**6, "Only the first 20,000 are shown."),
    ],
    ids=["json", "binary", "empty", "deep", "long"],
)
def test_how_a_body_is_shown(data, shown):
    assert shown in html.unescape(bodies.body(data))
    assert len(bodies.body(data)) < 2 * bodies.LONGEST_BODY
