"""Handlers that compute their own keys and topics."""

from unittest.mock import Mock

import pytest

from exchange.errors import KafkaUnavailable
from exchange.handlers import NULL, ExportHandler
from exchange.kafka.producer import Producer
from tests.sample.models import Category


class ByName(ExportHandler):
    def message_key(self, change):
        return change.object.name

    def message_value(self, change):
        return NULL if change.deleted else change.key


def rename(pk, name):
    Category(pk=pk, name=name).save()


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_changed_key_gets_a_tombstone_first_and_a_deletion_goes_to_the_last(make_bus, idempotent):
    rig = make_bus(Category, handler=ByName, idempotent=idempotent)
    for name in ("a", "b", "a"):
        rename(1, name)
        rig.export()
    Category.objects.all().delete()
    rig.export()
    assert rig.messages() == [("a", 1), ("a", None), ("b", 1), ("b", None), ("a", 1), ("a", None)]


def test_an_object_that_was_never_sent_needs_no_tombstone(make_bus):
    rig = make_bus(Category, handler=ByName)
    Category.objects.create(name="brief").delete()
    rig.export()
    assert (rig.messages(), rig.statuses(), rig.waiting()) == ([], ["skipped"], 0)


@pytest.mark.parametrize("batch_size", [1, 250])
def test_a_tombstone_never_erases_the_keys_new_holder(make_bus, batch_size):
    rig = make_bus((Category, {"batch_size": batch_size}), handler=ByName, threads=3)
    for pk, name in enumerate("abc", 1):
        rename(pk, name)
    rig.export()
    rename(1, "b")
    rename(2, "a")
    rename(4, "c")
    Category.objects.filter(pk=3).delete()
    rig.export()
    assert rig.state() == {"b": 1, "a": 2, "c": 4}


def test_an_object_that_moves_to_another_topic_leaves_a_tombstone(make_bus, make_topic):
    class ByRegion(ExportHandler):
        def topic_suffix(self, change):
            return change.object.name

    prefix = make_topic()
    north, south = (make_topic(f"{prefix}-{region}", partitions=1) for region in ("north", "south"))
    rig = make_bus(Category, handler=ByRegion, topic=f"{prefix}-*")
    for region in ("north", "south"):
        rename(1, region)
        rig.export()
    assert (rig.state(north), list(rig.state(south))) == ({}, ["1"])


def test_objects_that_share_a_key_keep_their_own_hashes(make_bus):
    rig = make_bus(Category, handler=ByName, idempotent=True)
    for pk in (1, 2, 1, 2):
        rename(pk, "shared")
        rig.export()
    assert rig.statuses() == ["exported", "exported", "export_cancelled", "export_cancelled"]


def test_a_tombstone_is_no_repeat_once_another_object_has_used_the_key(make_bus, monkeypatch):
    failing = []

    class Failing(ByName):
        def message_value(self, change):
            return None if change.key in failing else super().message_value(change)

    rig = make_bus(Category, handler=Failing, on_error="set_aside", idempotent=True)
    for change in (lambda: rename(1, "a"), Category.objects.all().delete, lambda: rename(2, "a")):
        change()
        rig.export()
    # Object 1 takes the key "a" back from object 2, but fails to be sent. Object 2 then sends no tombstone for "a".
    rename(2, "b")
    rename(1, "a")
    with monkeypatch.context() as outage:
        outage.setattr(Producer, "require_topic", Mock(side_effect=KafkaUnavailable("The broker is down.")))
        rig.export(expect="failed")
    failing.append(1)
    rig.export()
    assert rig.state() == {"a": 2, "b": 2}
    failing.clear()
    Category.objects.filter(pk=1).delete()
    rig.export()
    assert rig.state() == {"b": 2}
