"""A change log in the admin, in configuration files and in monitoring."""

import json
import socket
import uuid

import pytest
from confluent_kafka import TopicPartition
from django.contrib.auth.models import User
from django.urls import reverse

from exchange.api import change_context
from exchange.errors import ExchangeError
from exchange.handlers import ExportHandler
from exchange.kafka import fetch
from exchange.models import Bus, Cluster, LoggedChange, OutgoingMessage, Source
from exchange.monitoring import lookup
from exchange.monitoring.examination import examine
from exchange.monitoring.status import Status
from exchange.transfer.whole import apply_file, configuration_text
from tests.admin.conftest import staff  # noqa: F401
from tests.admin.pages import act, bus_form, choose, press, text, url
from tests.change_log.logs import brief
from tests.sample.models import Product, Tag


class Fussy(ExportHandler):
    def before_object(self, change):
        if change.after and change.after["name"] == "bad":
            raise ValueError("No bad names")


def trace(client, term):
    return text(client.get(reverse("admin:exchange_trace"), {"q": term}))


def save(client, bus, source, **fields):
    stored = {"id": bus.sources.get().pk, "model": bus.sources.get().model}
    data = bus_form(bus.cluster, stored | source, name=bus.name, topic=bus.topic, **fields)
    return client.post(url(bus, "change"), data, follow=True)


def confirmed(client, bus, source, **fields):
    question = save(client, bus, source, **fields)
    assert "was changed successfully" in text(
        save(client, bus, source, _reviewed=question.context["review"].tokens, **fields)
    )
    return text(question)


def test_switching_in_the_form(admin_client, make_bus):
    rig = make_bus((Product, {"related": ["category"]}))
    bus = rig.bus
    Product.objects.create(pk=1, name="old")

    assert "cannot embed" in text(save(admin_client, bus, {"related": "category"}, sends="changes"))
    stale = bus_form(bus.cluster, name=bus.name, topic=bus.topic, sends="changes")
    assert "cannot embed" in text(admin_client.post(url(bus, "change"), stale))
    warned = confirmed(admin_client, bus, {"related": "", "watched_fields": "name"}, sends="changes")
    assert "in Debezium's envelope from now on" in warned
    Product.objects.update(price=1)
    Product.objects.update(name="new")
    assert LoggedChange.objects.count() == 1

    # A program written before these two settings existed would post the form without them.
    assert "was changed successfully" in text(save(admin_client, bus, {}))
    assert Source.objects.values_list("bus__sends", "watched_fields").get() == ("changes", ["name"])

    warned = confirmed(admin_client, bus, {"filter": '{"name": "other"}'})
    assert "those that wait are sent all the same" in warned
    assert "Changes that wait now: 2." in warned
    rig.set()
    rig.export()
    assert ("1", "u", "old", "new") in brief(rig)

    assert "Only a bus that sends changes can watch" in text(
        save(admin_client, bus, {"watched_fields": "name"}, sends="state")
    )
    assert "as plain objects from now on" in confirmed(
        admin_client, bus, {"watched_fields": "", "related": "category"}, sends="state"
    )


def test_waiting_changes_follow_an_edit_as_the_form_says(admin_client, make_log):
    rig = make_log((Product, {"exclude": ["price"]}))
    Product.objects.create(pk=1, name="secret")

    edit = {"exclude": "category", "mask": '{"name": "redact"}', "rename": '{"name": "title"}'}
    warned = confirmed(admin_client, rig.bus, edit)
    for part in (
        "gains price. The changes",
        "loses category_id, also in",
        "renames name → title, also",
        "masks name anew",
    ):
        assert part in warned
    rig.export()
    assert rig.messages()[0][1]["after"] == {"id": 1, "title": "***"}

    Product.objects.update(price=5)
    assert "still sent under their old keys" in confirmed(admin_client, rig.bus, edit | {"key_fields": "id, price"})
    rig.export()
    assert rig.messages()[1][0] == "1"


def test_files(make_bus, tmp_path):
    bus = make_bus((Product, {"related": ["category"]}), topic="unused").bus

    def apply(row, *sources):
        rows = {
            "buses": [{"name": bus.name, **row}],
            "sources": [{"bus": bus.name, "model": "sample.Product", **one} for one in sources],
        }
        (path := tmp_path / "exchange.json").write_text(json.dumps({"version": 1, **rows}))
        apply_file(path)

    with pytest.raises(ExchangeError, match="cannot embed"):
        apply({"sends": "changes"})
    apply({"sends": "changes"}, {"related": [], "watched_fields": ["name"]})
    apply({"threads": 2}, {"batch_size": 10})
    apply({"sends": ""})

    written = json.loads(configuration_text())
    assert (written["buses"][0]["sends"], written["sources"][0]["watched_fields"]) == ("changes", ["name"])


def test_previews_show_an_envelope(admin_client, make_log):
    bus = make_log(Product, topic="unused").bus
    Product.objects.create(name="lamp")

    assert '"op": "r"' in press(admin_client, bus, "preview", model="sample.Product")
    draft = {"model": "sample.Product", "sends": "changes", "watched_fields": "name", "preview": ""}
    assert (
        "&quot;op&quot;: &quot;r&quot;" in admin_client.post(reverse("admin:exchange_bus_draft"), draft).json()["html"]
    )


def test_the_change_that_stops_a_bus_is_found_and_dropped(admin_client, staff, make_log):  # noqa: F811
    rig = make_log(Tag, handler=Fussy)
    Tag.objects.create(pk=1, name="bad")
    Tag.objects.update(name="good")
    rig.export(expect="failed")

    assert Status().as_json()["buses"][0]["waiting"] == 2
    assert "stops this bus" in text(admin_client.get(url(rig.bus, "change")))
    listed = admin_client.get(url(LoggedChange), {"bus": rig.bus.pk, "state": "stopping"})
    (stopping,) = listed.context["cl"].result_list
    assert stopping.op == "c"
    choose(staff("export_bus"), "delete_selected", stopping)
    assert "Dropped 1 change." in act(admin_client, "delete_selected", stopping)
    rig.export()
    assert brief(rig) == [("1", "u", "bad", "good")]


def test_set_aside_changes_count_and_are_retried_or_dropped(admin_client, make_log):
    rig = make_log(Tag, handler=Fussy, on_error="set_aside", max_attempts=1)
    Tag.objects.create(pk=1, name="bad")
    Tag.objects.update(name="good")
    rig.export()

    assert "dead" in {check.kind for check in Status().failing}
    overview = admin_client.get(reverse("admin:exchange_overview_changelist")).content.decode()
    for state in ("used_up", "set_aside"):
        assert f"{url(LoggedChange)}?bus={rig.bus.pk}&amp;state={state}" in overview
    assert "An earlier change of its key is set aside" in text(admin_client.get(url(LoggedChange)))
    (failed,) = admin_client.get(url(LoggedChange), {"state": "used_up"}).context["cl"].result_list
    assert "tries 1 change afresh" in act(admin_client, "retry", failed)
    assert [Status().as_json()["buses"][0][count] for count in ("waiting", "retrying", "dead")] == [2, 1, 0]

    assert "leaves a gap" in text(admin_client.get(url(failed, "delete")))
    admin_client.post(url(failed, "delete"), {"post": "yes"})
    rig.export()
    assert brief(rig) == [("1", "u", "bad", "good")]


def test_history(admin_client, staff, make_log, monkeypatch):  # noqa: F811
    rig = make_log((Product, {"mask": {"name": "last4"}}))
    Product.objects.create(pk=7, name="hidden-1111")
    Product.objects.bulk_create(Product(pk=100 + number, name="other") for number in range(1100))
    with change_context(user="ann"):
        Product.objects.filter(pk=7).update(price=5)
    Product.objects.filter(pk=7).update(price=6)
    rig.export()
    with change_context(user="bob"):
        Product.objects.filter(pk=7).update(name="hidden-2222")
    waiting = LoggedChange.objects.get()

    page = trace(admin_client, "7")
    parts = ["Insert", "user: ann", 'price "0.00" "5.00"', 'price "5.00" "6.00"', "user: bob", '2222"', "Delivery"]
    assert sorted(parts, key=page.index) == parts
    own_page = text(admin_client.get(url(waiting, "change")))
    assert "2222" in own_page
    assert "hidden-" not in page + own_page
    sent = OutgoingMessage.objects.filter(key="7").order_by("pk")[1]
    assert "user: ann" in trace(admin_client, sent.message_id)
    assert "user: bob" in trace(admin_client, waiting.pk)
    assert "with the op r" in text(choose(admin_client, "resend", sent))

    viewer = staff()
    seen = trace(viewer, "7") + text(viewer.get(url(waiting, "change")))
    assert "Logged" in seen
    assert not [secret for secret in ('2222"', "user: ", '"5.00"') if secret in seen]
    for column in ("old_row", "new_row", "context"):
        assert viewer.get(url(LoggedChange), {f"{column}__contains": "h"}).status_code == 400

    rig.bus.cluster.buses.update(value_serde="long")
    assert "is no envelope" in trace(admin_client, "7")
    monkeypatch.setattr(fetch, "TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        Cluster.objects.update(bootstrap_servers=f"127.0.0.1:{silent.getsockname()[1]}")
        page = trace(admin_client, "7")
    assert "Could not read from" in page
    assert "user: bob" in page


@pytest.mark.kafka
def test_history_after_retention(admin_client, make_log, kafka_admin):
    rig = make_log(Tag)
    Tag.objects.create(pk=1, name="first")
    Tag.objects.update(name="second")
    Tag.objects.all().delete()
    rig.export()
    for answer in kafka_admin.delete_records([TopicPartition(rig.bus.topic, 0, 1)]).values():
        answer.result()

    page = trace(admin_client, "1")
    parts = ["Kafka no longer has it", 'name "first" "second"', 'name "second" —']
    assert sorted(parts, key=page.index) == parts


@pytest.mark.kafka
def test_compaction_is_warned_of(admin_client, make_log, make_topic, cluster):
    make_log(Tag, topic=make_topic(config={"cleanup.policy": "compact"}))
    absent = make_log(Tag, topic="absent").bus.topic

    assert "removes each key's earlier changes" in text(
        admin_client.get(url(cluster, "topics"), {"q": Bus.objects.order_by("pk")[0].topic})
    )
    assert not admin_client.get(url(cluster, "new_topic"), {"name": absent}).context["form"].initial["compacted"]


def test_a_long_log_is_searched_at_its_ends(make_log, monkeypatch):
    source = make_log(Tag, topic="unused").bus.sources.get()
    monkeypatch.setattr(lookup, "SEARCHED_CHANGES", 1)
    for number, state in enumerate(["", "", "h", ""]):
        source.logged_changes.create(pk=uuid.UUID(int=16 * number), key="1", op="u", state=state)

    assert {one.pk.int for one in lookup.find_logged(LoggedChange.objects.all(), "1")} == {0, 32, 48}


def test_the_log_of_a_disabled_bus_is_checked_for_its_size(make_log, settings):
    settings.EXCHANGE = {"CHANGE_LOG_LIMIT": 1}
    make_log(Tag, topic="unused", enabled=False)

    def check():
        Tag.objects.create()
        examine()
        return next(check for check in Status().checks if check.kind == "log_size")

    assert check().status == "ok"
    assert "More than 1 changes wait" in check().problem


def test_only_a_superuser_sees_the_history_of_passwords(admin_client, staff, make_log):  # noqa: F811
    operator = staff("view_bodies")
    make_log((User, {"fields": ["id", "password"]}), topic="unused")
    key = User.objects.create(username="ann", password="a-hash").pk

    assert "a-hash" in trace(admin_client, key)
    assert "a-hash" not in trace(operator, key) + text(operator.get(url(LoggedChange.objects.get(), "change")))
