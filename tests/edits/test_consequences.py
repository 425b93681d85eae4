"""What forms and files say before an edit is saved, and what their remedies do."""

import time
from contextlib import closing

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from django_q.models import OrmQ

from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer, Record
from exchange.models import Backfill, Bus, Cluster, ExportRun, Heartbeat, Source
from exchange.verify.tasks import perform_verification
from tests.admin.pages import bus_form, text, url
from tests.edits.conftest import stored_form
from tests.sample.models import Category, Product


class ByName(ExportHandler):
    def message_key(self, change):
        return change.object.name


@pytest.fixture
def rig(make_bus):
    """A bus that has sent tea (1) and coffee (2), and has the deletion of tea in its queue."""
    rig = make_bus(Category)
    Category.objects.bulk_create([Category(pk=1, name="tea"), Category(pk=2, name="coffee")])
    rig.export()
    Category.objects.filter(pk=1).delete()
    return rig


def test_a_form_says_what_each_edit_does_and_saves_nothing(admin_client, rig, make_handler):
    other = Cluster.objects.create(name="other", bootstrap_servers="127.0.0.1:1")
    edits = [
        ({"topic": "fresh"}, 'moves to "fresh"'),
        ({"cluster": other.pk}, 'on the cluster "other"'),
        ({"key_serde": "long"}, "does not reach its old key. Changes that wait now: 1."),
        ({"handler": make_handler(ByName).pk}, "gets other keys"),
        ({"source": {"key_fields": "name"}}, "still sent under its old key"),
        ({"source": {"exclude": "name"}}, "loses name"),
        ({"source": {"children": "products"}}, "gains products.category_id"),
        ({"source": {"DELETE": "on"}}, "waiting changes are dropped"),
    ]
    stored = [*Bus.objects.values(), *Source.objects.values()]

    for typed, said in edits:
        data = stored_form(rig.bus, source=typed.pop("source", None)) | typed
        assert said in text(admin_client.post(url(rig.bus, "change"), data))

    assert [*Bus.objects.values(), *Source.objects.values()] == stored
    rig.export()
    assert list(rig.state()) == ["2"]


def test_an_edit_without_consequence_saves_at_once(admin_client, rig):
    data = stored_form(rig.bus, source={"key_fields": "id", "fields": "id, name", "order": 5}, name="new", threads=2)

    assert admin_client.post(url(rig.bus, "change"), data).status_code == 302


def test_a_new_source_saves_at_once_and_points_to_the_backfill(admin_client, rig):
    Bus.objects.update(topic="shop.*")
    data = stored_form(Bus.objects.get(), {"model": "sample.Tag"})

    page = text(admin_client.post(url(rig.bus, "change"), data, follow=True))

    assert '"shop.tag" gets the existing objects only by a backfill' in page
    assert Source.objects.count() == 2


def test_a_clusters_new_address_saves_at_once_and_points_to_the_backfill(admin_client, rig):
    data = {"name": "test", "bootstrap_servers": "127.0.0.1:1", "security_protocol": "PLAINTEXT"}

    page = text(admin_client.post(url(rig.bus.cluster, "change"), data, follow=True))

    assert "If the new address leads to another Kafka" in page
    assert Cluster.objects.get().bootstrap_servers == "127.0.0.1:1"


def test_a_confirmation_covers_only_what_was_shown(admin_client, rig):
    shown = admin_client.post(url(rig.bus, "change"), stored_form(rig.bus, topic="one")).context["review"].tokens

    again = admin_client.post(url(rig.bus, "change"), stored_form(rig.bus, topic="two", _reviewed=shown))

    assert 'moves to "two"' in text(again)


def test_a_new_topic_is_backfilled(rig, save, make_topic):
    save(rig.bus, stored_form(rig.bus, topic=(topic := make_topic(partitions=1))), "backfill")

    rig.export()
    assert rig.state(topic) == {"2": {"id": 2, "name": "coffee"}}


def test_send_first_needs_no_worker_but_respects_a_pause(admin_client, rig):
    data = stored_form(rig.bus, source={"DELETE": "on"}, _remedy="send_first")
    Bus.objects.update(paused=True)
    assert "Nothing was sent" in text(admin_client.post(url(rig.bus, "change"), data))
    assert "where nothing updates or deletes them" in text(admin_client.get(url(rig.bus, "delete")))
    Bus.objects.update(paused=False)

    page = text(admin_client.post(url(rig.bus, "change"), data))

    assert ("has sent the waiting changes" in page, "Changes that wait now" in page) == (True, False)
    assert (list(rig.state()), Source.objects.count()) == (["2"], 1)


def test_send_first_requests_a_run_and_keeps_the_form(admin_client, rig):
    Heartbeat.beat(Heartbeat.QCLUSTER)
    data = stored_form(rig.bus, source={"DELETE": "on"})
    tokens = admin_client.post(url(rig.bus, "change"), data).context["review"].tokens

    page = admin_client.post(url(rig.bus, "change"), data | {"_reviewed": tokens, "_remedy": "send_first"})

    assert "Requested run" in text(page)
    assert (rig.bus.runs.filter(status=ExportRun.Status.QUEUED).count(), rig.waiting()) == (1, 1)


def test_remedies_need_the_permission_to_run(client, django_user_model, rig):
    user = django_user_model.objects.create(username="editor", is_staff=True)
    user.user_permissions.set(user.user_permissions.model.objects.filter(codename="change_bus"))
    client.force_login(user)
    question = client.post(url(rig.bus, "change"), data := stored_form(rig.bus, topic="fresh"))

    client.post(url(rig.bus, "change"), data | {"_reviewed": question.context["review"].tokens, "_remedy": "backfill"})

    assert "After saving" not in text(question)
    assert (Bus.objects.get().topic, Backfill.objects.count()) == ("fresh", 0)


def test_a_waiting_deletion_goes_to_its_old_key_and_the_others_are_removed(rig, save):
    save(rig.bus, stored_form(rig.bus, source={"key_fields": "name"}), "remove_old_keys")

    rig.export()
    assert list(rig.state()) == ["2"]
    task = next(row.task for row in OrmQ.objects.all() if "verif" in row.task["func"])
    perform_verification(*task["args"])
    assert list(rig.state()) == ["coffee"]


def test_leave_to_remove_keys_does_not_follow_the_bus_to_another_topic(rig, save, make_topic):
    save(rig.bus, stored_form(rig.bus, source={"key_fields": "name"}), "remove_old_keys")
    with closing(Producer(rig.bus.cluster, timeout=10)) as producer:
        producer.send([Record(theirs := make_topic(partitions=1), b"theirs", b"{}")], time.monotonic() + 20)
    Bus.objects.update(topic=theirs)

    perform_verification(*next(row.task["args"] for row in OrmQ.objects.all() if "verif" in row.task["func"]))

    assert {"theirs", "coffee"} <= rig.state(theirs).keys()


def test_pruning_a_bus_names_its_unsent_events(idle_cluster, apply):
    Bus.objects.create(name="events", cluster=idle_cluster, topic="events").events.create(created_at=timezone.now())

    assert "events are dropped, and never reach Kafka: 1." in apply("--dry-run", "--prune", buses=[])


def test_a_handlers_own_keys_are_remembered_through_a_change_of_key(make_bus):
    rig = make_bus(Category, handler=ByName)
    Category.objects.bulk_create([Category(name=name) for name in ("tea", "coffee", "milk")])
    rig.export()
    Category.objects.filter(name="tea").delete()
    source = Source.objects.get()
    source.key_fields = ["name", "id"]
    source.save()
    Category.objects.filter(name="coffee").delete()

    rig.export()
    assert list(rig.state()) == ["milk"]


def test_an_old_key_that_the_new_serde_cannot_write_stops_nothing(make_bus, save):
    rig = make_bus((Category, {"key_fields": ["name"]}))
    Category.objects.create(name="tea").delete()

    save(rig.bus, stored_form(rig.bus, source={"key_fields": ""}, key_serde="long"))

    assert (rig.export().failed, rig.waiting()) == (0, 0)


def test_a_handlers_form_speaks_for_its_buses(rig, save, make_handler):
    rig.set(handler=(handler := make_handler(ByName)))

    question = save(handler, {"name": "h", "implementation": "ByName", "parameters": '{"a": 1}'})

    assert f"{rig.bus}: The handler or the value serde of sample.Category changes" in text(question)


def test_files_say_the_same(admin_client, rig, apply):
    upload = SimpleUploadedFile("sources.csv", f"bus,model,key_fields\n{rig.bus},sample.Category,name\n".encode())
    assert "gets other keys" in text(admin_client.post(url(Source, "import_file"), {"import_file": upload}))

    moved = apply("--dry-run", buses=[{"name": rig.bus.name, "topic": "fresh"}])
    assert 'moves to "fresh"' in moved
    assert f"run exchange_backfill {rig.bus}" in moved
    for section in ("sources", "buses"):
        assert "are dropped. Its messages stay" in apply("--dry-run", "--prune", **{section: []})
    assert "Changes that wait now: 1." in apply("--prune", sources=[])


def test_another_model_is_refused_on_a_topic_in_use(admin_client, make_bus, apply):
    bus = make_bus(Category, topic="shop.product").bus
    twin = Cluster.objects.create(name="twin", bootstrap_servers=bus.cluster.bootstrap_servers)

    for cluster, topic in [(bus.cluster, "shop.product"), (twin, "shop.*")]:
        data = bus_form(cluster, {"model": "sample.Product"}, topic=topic)
        assert "equal keys of sample.Product would overwrite it" in text(admin_client.post(url(Bus, "add"), data))
    assert Bus.objects.count() == 1

    said = apply(
        buses=[{"name": "second", "cluster": bus.cluster.name, "topic": bus.topic}],
        sources=[{"bus": "second", "model": "sample.Product"}],
    )
    assert '"second" is therefore paused' in said
    assert dict(Bus.objects.values_list("name", "paused")) == {bus.name: False, "second": True}


def test_buses_that_already_share_a_topic_can_be_edited(admin_client, make_bus):
    bus = make_bus(Category, topic="shared").bus
    make_bus(Product, topic="shared")

    assert admin_client.post(url(bus, "change"), stored_form(bus, source={"order": 2})).status_code == 302
