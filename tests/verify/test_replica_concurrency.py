"""Verifying and repairing a replica while messages keep arriving."""

import pytest

from exchange.verify.replica import cases, comparison, repair
from exchange.verify.replica.comparison import ReplicaComparison
from tests.admin.conftest import staff  # noqa: F401
from tests.sample.models import Category, Product, Tag
from tests.verify.replicas import tags

pytestmark = pytest.mark.usefixtures("small_steps")


@pytest.mark.once
@pytest.mark.parametrize("processed", [False, True])
def test_a_repair_gives_way_to_a_message_that_comes_before_it_is_stored(make_replica, monkeypatch, processed):
    replica = make_replica(Tag)
    replica.tag(1, "old")
    replica.consume()
    Tag.objects.update(name="changed")
    # The message comes just before the repair is stored, or between the comparison and the repair.
    name = "_store" if processed else "perform"
    original = getattr(repair.Repair, name)

    def after_a_message(*arguments):
        replica.tag(1, "new")
        if processed:
            replica.consume()
        return original(*arguments)

    monkeypatch.setattr(repair.Repair, name, after_a_message)
    replica.check("repaired", repair=True)

    assert tags() == {1: "new"}


@pytest.mark.once
def test_a_repair_that_had_to_wait_does_not_overwrite_a_newer_state(make_replica):
    replica = make_replica(Product, mode="shared")
    category = Category.objects.create(pk=1)
    replica.send(Product, 1, {"id": 1, "name": "old", "category_id": 1}, 1)
    replica.send(Product, 2, {"id": 2, "name": "without a sequence"})
    replica.consume()
    category.delete()
    Product.objects.all().delete()

    replica.check("different", repair=True)
    assert (replica.record.repaired, replica.record.error) == (0, repair.UNORDERED)
    assert replica.check("different") == {"missing": ["Product 2"], "behind": [f"Product 1 {cases.BLOCKED}"]}
    replica.send(Product, 1, {"id": 1, "name": "new", "category_id": None}, 2)
    replica.consume()
    Category.objects.create(pk=1)
    replica.consume()

    assert Product.objects.get().name == "new"


@pytest.mark.once
def test_a_message_that_is_processed_during_the_comparison_is_no_difference(make_replica, monkeypatch):
    replica = make_replica(Tag)
    replica.tag(1, "old")
    replica.consume()
    Tag.objects.update(name="changed")
    Tag.objects.create(pk=2)
    examine = ReplicaComparison._examine

    def after_messages(*arguments):
        replica.tag(1, "new")
        replica.tag(2, "new")
        replica.consume()
        examine(*arguments)

    monkeypatch.setattr(ReplicaComparison, "_examine", after_messages)

    assert replica.check("matched") == {"waiting": ["Tag 1", "Tag 2"]}


@pytest.mark.once
def test_a_key_that_keeps_changing_does_not_hide_a_stopped_subscription(make_replica, monkeypatch):
    replica = make_replica(Tag)
    replica.tag(1, "old")
    walk = ReplicaComparison._walk

    def then_a_message(*arguments):
        walk(*arguments)
        replica.tag(1, "new")

    monkeypatch.setattr(ReplicaComparison, "_walk", then_a_message)

    assert replica.check("incomplete") == {"behind": [f"Tag 1 {cases.UNRECEIVED}"]}


@pytest.mark.once
def test_it_waits_for_a_subscription_that_is_catching_up(make_replica, monkeypatch):
    replica = make_replica(Tag)
    replica.tag(1, "sent")
    recheck = ReplicaComparison.recheck

    def then_an_import(*arguments):
        heard = recheck(*arguments)
        replica.consume()
        return heard

    monkeypatch.setattr(ReplicaComparison, "recheck", then_an_import)
    monkeypatch.setattr(comparison, "PATIENCE", 60)

    assert replica.check("matched") == {}
