"""Events and other producers on the bus's topic."""

import datetime as dt
import json
import time

import pytest
from confluent_kafka import Producer, murmur2
from confluent_kafka.admin import NewPartitions
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.models import OrmQ

from exchange.api import publish
from exchange.handlers import NULL, ExportHandler, ImportHandler
from exchange.incoming.drain import consume
from exchange.models import IncomingMessage, Subscription
from exchange.verify import cases
from exchange.verify.verifying import verify
from tests.admin.pages import press, text, url
from tests.sample.models import Product, Tag
from tests.support.kafka import is_served
from tests.support.waiting import wait_until
from tests.verify.findings import check, delete, details, lose_changes, products, rename
from tests.verify.test_command import command

pytestmark = pytest.mark.once


def test_a_wrong_last_message_is_repaired_and_a_stray_key_removed_on_request(make_bus, produce):
    rig = make_bus(Product, name="shop")
    products("kept", "overwritten", "erased", "rewritten rightly", "has an event")
    rig.export()
    right = rig.state()
    publish("shop", {"event": True}, key="5")
    publish("shop", {"event": True}, key="50")
    rig.export()
    copy = json.dumps(right["4"]).encode()
    for key, value in [
        (b"2", b'{"id": 2, "name": "WRONG"}'),
        (b"3", None),
        (b"4", copy),
        (b"999", b"{}"),
        (None, b"1"),
    ]:
        produce(rig.bus.topic, key, value)

    assert check(rig, "different") == {"stale": ["2", "5"], "missing": ["3"], "stray": ["999"]}
    code, output = command("shop", "--repair")
    assert (code, "Repaired 3 of 3" in output, "Stray keys: 1. Remove them with" in output) == (2, True, True)
    assert rig.state()["999"] == {}
    assert command("shop", "--strays", "keep")[0] == 0
    assert command("shop", "--repair", "--strays", "delete")[0] == 0
    assert rig.state() == right | {"50": {"event": True}, None: 1}
    assert check(rig, "matched") == {}


def test_the_button_removes_no_key_that_may_be_in_use(admin_client, make_bus, produce):
    class SkipsOne(ExportHandler):
        def before_object(self, change):
            return change.key != 1

    rig = make_bus(Product, handler=SkipsOne)
    topic, neighbour = rig.bus.topic, make_bus(Tag, topic=rig.bus.topic)
    products("skipped", "deleted, then an event")
    Tag.objects.bulk_create([Tag(pk=10), Tag(pk=11)])
    rig.export()
    neighbour.export()
    delete(2)
    lose_changes()
    publish(rig.bus.name, 0, key="2")
    rig.export()
    for key in (b"1", b"11", b"12", b"9" * 30, b"text"):
        produce(topic, key, b"0")
    produce(topic, b"20", b"0", {"ce_source": b"/kafkabus/another-installation/bus"})
    found = check(rig, "incomplete")
    assert found == {"skipped": ["sample.Product 1"], "stray": ["12", "text", "9" * 30], "unclaimed": ["2", "20"]}
    card = text(admin_client.get(url(rig.bus, "verification")))
    assert ("Incomplete" in card, "Remove stray keys" in card) == (True, True)

    press(admin_client, rig.bus, "remove_strays")
    task = OrmQ.objects.get().task
    import_string(task["func"])(*task["args"])

    assert "Repaired: 3 of 3" in text(admin_client.get(url(rig.bus, "verification")))
    assert rig.state().keys() == {"1", "2", "10", "11", "20"}


def test_a_bus_that_is_added_again_takes_over_its_keys(make_bus):
    old = make_bus(Product)
    products("kept", "deleted")
    old.export()
    old.bus.delete()
    delete(2)
    rig = make_bus(Product, topic=old.bus.topic)

    assert check(rig, "repaired", repair=True) == {"orphaned": ["2"]}
    assert list(rig.state()) == ["1"]


@pytest.mark.kafka
def test_old_values_leave_their_partition_after_partitions_are_added(make_bus, make_topic, kafka_admin, make_handler):
    class Accepts(ImportHandler):
        def handle(self, message):
            pass

    topic = make_topic(partitions=1)
    rig = make_bus(Product, topic=topic)
    changed, deleted, lost, untouched = [pk for pk in range(1, 20) if murmur2(b"%d" % pk, 2)][:4]
    Product.objects.bulk_create(Product(pk=pk, name="old") for pk in (changed, deleted, lost, untouched))
    rig.export()
    kafka_admin.create_partitions([NewPartitions(topic, 2)])[topic].result(30)
    wait_until(lambda: is_served(kafka_admin, topic, 2))
    rename(lost, "new")
    lose_changes()
    rename(changed, "new")
    delete(deleted)
    rig.export()

    found = check(rig, "repaired", repair=True)

    assert found == {"misplaced": [str(changed), str(deleted)], "stale": [str(lost)]}
    ends = {(int(r.key), r.partition): r for r in rig.records()}
    compacted = {place: json.loads(r.value)["name"] for place, r in ends.items() if r.value}
    assert compacted == {(changed, 1): "new", (lost, 1): "new", (untouched, 0): "old"}
    tombstone, state = ends[changed, 0], ends[changed, 1]
    assert tombstone.timestamp <= state.timestamp
    copy = Subscription.objects.create(name="copy", cluster=rig.bus.cluster, topic=topic, handler=make_handler(Accepts))
    consume(copy)
    assert copy.messages.get(partition=0, offset=tombstone.offset).status == IncomingMessage.Status.CANCELLED


@pytest.mark.kafka
def test_a_producer_with_another_partitioner_and_a_fast_clock_is_overruled(make_bus, make_topic, produce):
    rig = make_bus(Product, topic=make_topic(partitions=2))
    products("one", "two")
    rig.export()
    right = rig.state()
    for key, value in [(b"1", None), (b"2", b'{"id": 2, "name": "WRONG"}')]:
        produce(rig.bus.topic, key, value, partition=1 - murmur2(key, 2), timestamp=int(time.time() + 600) * 1000)

    assert check(rig, "repaired", repair=True) == {"missing": ["1"], "stale": ["2"]}
    ends = {(r.key.decode(), r.partition): r.value for r in rig.records()}
    assert sorted((key, json.loads(value)) for (key, _), value in ends.items() if value) == sorted(right.items())


@pytest.mark.kafka
@pytest.mark.parametrize("cloud_events", [True, False])
def test_a_replica_that_reads_the_old_partition_last_keeps_its_rows(
    make_bus, make_topic, kafka_admin, make_handler, produce, cloud_events
):
    topic = make_topic(partitions=1)
    rig = make_bus(Tag, topic=topic, cloud_events=cloud_events)
    changed, revived = [pk for pk in range(1, 20) if murmur2(b"%d" % pk, 2)][:2]
    Tag.objects.bulk_create([Tag(pk=changed, name="old"), Tag(pk=revived, name="deleted")])
    rig.export()
    kafka_admin.create_partitions([NewPartitions(topic, 2)])[topic].result(30)
    wait_until(lambda: is_served(kafka_admin, topic, 2))
    Tag.objects.filter(pk=changed).update(name="new")
    if cloud_events:  # Without CloudEvents' headers, a replica cannot tell that the new row came after the deletion.
        Tag.objects.filter(pk=revived).delete()
    rig.export()
    check(rig, "repaired", repair=True)
    Tag.objects.get_or_create(pk=revived, defaults={"name": "back"})
    rig.export()
    right = dict(Tag.objects.values_list("pk", "name"))
    compacted = {(r.partition, r.key): r for r in rig.records()}
    rig.bus.delete()
    Tag.objects.all().delete()
    replayed = make_topic(partitions=1)
    for record in sorted(compacted.values(), key=lambda r: -r.partition):
        produce(replayed, record.key, record.value, record.headers)
    handler = make_handler("models", topics={replayed: {"model": "sample.Tag"}})
    rig.bus.cluster.kafka_options |= {"fetch.wait.max.ms": 5}
    rig.bus.cluster.save()
    copy = Subscription.objects.create(name="copy", cluster=rig.bus.cluster, topic=replayed, handler=handler)

    consume(copy)

    assert dict(Tag.objects.values_list("pk", "name")) == right
    assert verify(copy, "test").status == "matched"


def test_without_headers_a_tombstone_needs_the_journal(make_bus, produce):
    rig = make_bus(Product, cloud_events=False)
    products("stale", "in the journal", "no longer in the journal", "taken over", "offset of an earlier topic")
    rig.export()
    rename(1, "new")
    Product.objects.exclude(pk=1).delete()
    lose_changes()
    publish(rig.bus.name, {"event": True}, key="50")
    rig.export()
    rig.bus.messages.filter(key="3").delete()
    rig.bus.messages.filter(key="5").update(created_at=timezone.now() - dt.timedelta(days=1))
    for key in (b"4", b"9" * 30, b"\xff\x00\x1b"):
        produce(rig.bus.topic, key, b"{}")
    before = rig.records()

    found = check(rig, "incomplete", repair=True)

    assert found == {"stale": ["1"], "orphaned": ["2"], "stray": ["3", "4", "5", r"\xff\x00\x1b", "9" * 30]}
    assert set(details(rig, "stray")) == {cases.UNSIGNED}
    assert {r.key: r.value is None for r in rig.records() if r not in before} == {b"1": False, b"2": True}


def test_a_value_under_a_key_that_the_handler_hides_is_stale(make_bus, produce):
    class Hides(ExportHandler):
        def message_value(self, change):
            return NULL

    products("hidden")
    rig = make_bus(Product, handler=Hides, cloud_events=False)
    produce(rig.bus.topic, b"1", b"theirs")

    assert check(rig, "repaired", repair=True) == {"stale": ["1"]}


@pytest.mark.parametrize(
    ("earlier", "now", "found"),
    [
        ("long", "string", {"missing": ["1"], "stray": [r"\x00" * 7 + r"\x01"]}),
        ("string", "json", {"missing": ['"1"'], "stray": ["1"]}),
    ],
)
def test_keys_of_an_earlier_key_serde_are_strays(make_bus, earlier, now, found):
    rig = make_bus(Product, key_serde=earlier)
    products("a")
    rig.export()
    rig.set(key_serde=now)

    assert check(rig, "incomplete", repair=True) == found
    assert details(rig, "stray") == [cases.UNREADABLE]


@pytest.mark.kafka
def test_an_open_transaction_hides_nothing(make_bus, bootstrap_servers):
    rig = make_bus(Product)
    with Producer({"bootstrap.servers": bootstrap_servers, "transactional.id": rig.bus.topic}) as producer:
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce(rig.bus.topic, b"open")
        producer.flush(30)
        products("after it")
        rig.export()

        assert check(rig, "matched") == {}
        producer.abort_transaction(30)
