"""The differences between a bus's topic and its tables, and their repair."""

import datetime as dt
import secrets
import uuid

import pytest
from confluent_kafka import TopicPartition, murmur2
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from django.utils import timezone

from exchange.api import publish
from exchange.kafka.builtin import builtin_broker
from exchange.models import Cluster, UnconfirmedSend
from exchange.outgoing.backfill import start_backfill
from exchange.verify import comparison, flight
from exchange.verify.digests import digest
from tests.sample.models import Category, Everything, Line, MomentKeyed, Order, Product, Seat, Stock, Tag, UuidKeyed
from tests.support.buses import sql
from tests.support.waiting import wait_until
from tests.verify.findings import check, delete, details, lose_changes, products, rename


def test_lost_changes_are_found_and_repaired(make_bus, monkeypatch):
    monkeypatch.setattr(comparison, "ROUND", 3)
    rig = make_bus(Product, idempotent=True)
    products("kept", "renamed", "deleted", "back again", "gone")
    rig.export()
    delete(4)
    delete(5)
    rig.export()
    assert check(rig, "matched") == {}

    rename(2, "new name")
    delete(3)
    Product.objects.bulk_create([Product(pk=4, name="back again"), Product(pk=10, name="never sent")])
    lose_changes()
    found = {"missing": ["4", "10"], "stale": ["2"], "orphaned": ["3"]}
    sent = len(rig.records())

    assert check(rig, "different") == found
    assert (len(rig.records()), rig.waiting()) == (sent, 0)
    assert check(rig, "repaired", repair=True) == found
    assert len(rig.records()) == sent + 4
    names = {key: value["name"] for key, value in rig.state().items()}
    assert names == {"1": "kept", "2": "new name", "4": "back again", "10": "never sent"}


def test_json_null_differs_from_sql_null(make_bus):
    rig = make_bus((Everything, {"fields": ["document"]}))
    Everything.objects.create(id=1)
    rig.export()
    sql("UPDATE sample_everything SET document = 'null'")
    lose_changes()
    assert check(rig, "repaired", repair=True) == {"stale": ["1"]}
    assert check(rig, "matched") == {}


def test_a_repair_is_not_cancelled_as_a_repeat(make_bus, produce):
    rig = make_bus(Product, idempotent=True)
    products("a")
    rig.export()
    (record,) = rig.records()
    produce(rig.bus.topic, record.key, b"not even JSON", record.headers)

    assert check(rig, "repaired", repair=True) == {"stale": ["1"]}
    assert rig.records()[-1].value == record.value


@pytest.mark.parametrize(
    ("model", "key_serde", "keys"),
    [
        pytest.param(Tag, "integer", [1, 2], marks=pytest.mark.once),
        pytest.param(Tag, "long", [1, 2], marks=pytest.mark.once),
        pytest.param(Tag, "json", [1, 2], marks=pytest.mark.once),
        (UuidKeyed, "uuid", [uuid.UUID(int=1), uuid.UUID(int=2)]),
        (MomentKeyed, "string", [dt.datetime(2030, 1, day, tzinfo=dt.UTC) for day in (1, 2)]),
        (Seat, "string", [("A", 1), ("A", 2)]),
    ],
)
def test_an_orphan_is_traced_through_its_key_serde(make_bus, model, key_serde, keys):
    rig = make_bus(model, key_serde=key_serde)
    _kept, gone = (model.objects.create(pk=key) for key in keys)
    rig.export()
    gone.delete()
    assert list(check(rig, "matched")) == ["waiting"]
    lose_changes()

    assert list(check(rig, "repaired", repair=True)) == ["orphaned"]
    assert sorted(value is None for value in {r.key: r.value for r in rig.records()}.values()) == [False, True]


def test_a_record_set_is_one_object(make_bus):
    rig = make_bus((Stock, {"key_fields": ["warehouse"]}))
    Stock.objects.bulk_create(Stock(warehouse=name, shelf=shelf) for name in "abc" for shelf in (1, 2))
    rig.export()
    Stock.objects.filter(warehouse="b", shelf=1).delete()
    Stock.objects.filter(warehouse="c").delete()
    lose_changes()

    assert check(rig, "repaired", repair=True) == {"stale": ["b"], "orphaned": ["c"]}
    assert rig.bus.verifications.get().objects_read == 2


def test_each_model_has_its_topic(make_bus, make_topic):
    prefix = uuid.uuid4().hex
    tags = make_topic(f"{prefix}.tag", partitions=1)
    rig = make_bus(Tag, Category, topic=f"{prefix}.*")
    Tag.objects.create(pk=1)
    rig.export()
    Tag.objects.all().delete()
    Category.objects.create(pk=1)
    lose_changes()
    assert check(rig, "different") == {"missing": ["1"], "orphaned": ["1"]}

    categories = make_topic(f"{prefix}.category", partitions=1)
    check(rig, "repaired", repair=True)
    assert (list(rig.state(tags)), list(rig.state(categories))) == ([], ["1"])


def test_changes_in_flight_are_no_differences(make_bus):
    rig = make_bus((Product, {"related": ["category"]}))
    products("changed", "deleted", "in a category", "tagged", "in doubt", "lost")
    Product.objects.filter(pk=3).update(category=Category.objects.create(name="old"))
    run = rig.export()
    rename(5, "perhaps sent")
    rename(6, "never sent")
    lose_changes()
    UnconfirmedSend.objects.create(source=rig.bus.sources.get(), run=run, keys=["5"], deadline=timezone.now())
    rename(1, "new")
    delete(2)
    Category.objects.update(name="new")
    Product.objects.get(pk=4).tags.add(Tag.objects.create())
    Product.objects.create(pk=7)

    assert check(rig, "different") == {"waiting": ["1", "2", "3", "4", "5", "7"], "stale": ["6"]}


def test_a_backfill_excuses_only_what_it_will_send(make_bus):
    rig = make_bus((Order, {"children": ["lines"]}))
    Order.objects.create(pk=1, number="gone")
    rig.export()
    Order.objects.all().delete()
    Line.objects.create(order=Order.objects.create(pk=2, number="older"))
    lose_changes()
    start_backfill(rig.bus, "test")

    assert check(rig, "different") == {"waiting": ["2"], "orphaned": ["1"]}
    assert details(rig, "waiting") == [flight.BACKFILL]


@pytest.mark.once
@pytest.mark.kafka
@pytest.mark.parametrize(
    ("policy", "status", "kind"), [("compact,delete", "matched", "expired"), ("compact", "different", "missing")]
)
def test_retention_explains_a_missing_key_unless_the_topic_only_compacts(
    make_bus, make_topic, bootstrap_servers, policy, status, kind
):
    rig = make_bus(Product, topic=make_topic(partitions=1))
    products("dropped", "kept")
    rig.export()
    dropped = rig.records()[0].key.decode()
    admin = AdminClient({"bootstrap.servers": bootstrap_servers})
    (deletion,) = admin.delete_records([TopicPartition(rig.bus.topic, 0, 1)]).values()
    deletion.result(30)
    entry = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", rig.bus.topic, incremental_configs=[entry])
    admin.incremental_alter_configs([topic])[topic].result(30)
    wait_until(lambda: admin.describe_configs([topic])[topic].result(30)["cleanup.policy"].value == policy)

    assert check(rig, status) == {kind: [dropped]}


@pytest.mark.once
def test_a_broker_that_will_not_tell_its_policy_may_have_expired_the_key(make_bus):
    with builtin_broker(["small"]) as address:
        rig = make_bus(Product, topic="small", cluster=Cluster.objects.create(name="demo", bootstrap_servers=address))
        products("dropped")
        rig.export()
        neighbour = next(str(key) for key in range(2, 99) if murmur2(b"%d" % key, 4) == murmur2(b"1", 4))
        for _ in range(7):  # The built-in broker keeps 5 MiB of compressed messages in a partition.
            publish(rig.bus.name, secrets.token_urlsafe(700_000), key=neighbour)
        rig.export()

        assert check(rig, "matched") == {"expired": ["1"]}


@pytest.mark.once
@pytest.mark.parametrize("partitions", [(0, 1), (1, 0)])
def test_a_key_in_two_partitions_is_judged_by_its_newer_message(make_bus, topic, produce, partitions):
    rig = make_bus(Product, topic=topic)
    products("a")
    rig.export()
    (record,) = rig.records()
    others = sorted({0, 1, 2} - {record.partition})
    for index, value, later in zip(partitions, (b"{}", record.value), (1, 2), strict=True):
        produce(topic, record.key, value, record.headers, partition=others[index], timestamp=record.timestamp + later)

    assert check(rig, "different") == {"misplaced": ["1"]}


@pytest.mark.once
def test_json_in_another_spelling_matches(make_bus, produce):
    rig = make_bus(Tag)
    Tag.objects.create(pk=10, name="é")
    rig.export()
    produce(rig.bus.topic, b"10", rb'{"name" : "\u00e9", "id" : 1.0e1}', rig.records()[0].headers)

    assert check(rig, "matched") == {}


@pytest.mark.parametrize(
    ("one", "other", "equal"),
    [
        (b'{"a":[1.50,-0.0,100],"b":{"d":1,"c":2}}', b'{"b": {"c": 2, "d": 1}, "a": [1.5, 0, 1e2]}', True),
        (b"0.1000000000000000000000000000000000001", b"0.1", False),
        (b"9007199254740993", b"9007199254740992", False),
        (b"1", b'"1"', False),
        (b"1", b"true", False),
        (b"NaN", b"null", False),
        (b"[1,2]", b"[2,1]", False),
        (b"null", None, False),
        (b"", None, False),
        (b"\xff", b"\xfe", False),
        (b"1e99999999999999999999", b"0", False),
        pytest.param(b"[" * 100_000, b"[", False, id="deep"),
    ],
)
def test_json_is_compared_by_exact_value(one, other, equal):
    assert (digest("json", one) == digest("json", other)) is equal
    assert digest("string", one) != digest("string", other)
