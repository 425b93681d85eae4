"""Verify and repair, of buses and replicas whose serdes have schemas."""

import pytest

from exchange.models import LoggedChange
from exchange.verify.verifying import verify
from tests.sample.models import Product, Tag
from tests.schemas.conftest import DOWN, point_to
from tests.verify.findings import check, delete, lose_changes, products, rename

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("serde", "sends"),
    [("connect-json", "state"), ("avro", "state"), ("protobuf", "changes"), ("json-schema", "changes")],
)
def test_a_bus(registered, make_typed, serde, sends):
    rig = make_typed(serde, (Product, {"fields": ["id", "name"]}), sends=sends)
    products("a", "b", "c")
    rig.export()
    rename(1, "x")
    delete(2)
    Product.objects.create(pk=4)
    lose_changes()
    LoggedChange.objects.all().delete()
    assert check(rig, "different") == {"stale": ["1"], "orphaned": ["2"], "missing": ["4"]}
    check(rig, "repaired", repair=True)
    rig.bus.sources.update(fields=["name", "id"])
    check(rig, "matched")


def test_nothing_is_registered_and_an_outage_is_no_finding(registered, make_typed, client_of_registry):
    products("a")
    rig = make_typed("avro", (Product, {"fields": ["id", "name"]}), sends="changes", subject_strategy="topic_record")
    assert check(rig, "different") == {"missing": ["1"]}
    assert not [subject for subject in client_of_registry.get_subjects() if rig.bus.topic in subject]
    check(rig, "repaired", repair=True)
    rig.set(sends="state")
    assert check(rig, "matched") == {}

    point_to(DOWN)
    assert check(rig, "failed") == {}
    assert "schema registry" in rig.bus.verifications.latest("pk").error


def test_a_replica(registered, registry_url, make_typed, make_copy, serde):
    rig = make_typed(serde, Tag)
    Tag.objects.bulk_create(Tag(pk=pk, name=str(pk)) for pk in (1, 2))
    rig.export()
    feed = make_copy(serde, Tag, rig.bus.topic)
    feed.consume()
    Tag.objects.filter(pk=1).update(name="x")
    Tag.objects.create(pk=3, name="3")
    record = verify(feed.subscription, "test", repair=True, unnamed="orphaned")
    assert (record.status, [row["key"] for row in record.samples["stale"]]) == ("repaired", ["1"]), record.error
    assert sorted(Tag.objects.values_list("name", flat=True)) == ["1", "2"]
    if serde == "avro":
        point_to(DOWN)
        record = verify(feed.subscription, "test")
        assert (record.status, record.samples) == ("failed", {})
