"""A change log's topic has to replay to the table."""

import pytest
from confluent_kafka import TopicPartition
from django.db import models

from exchange.api import register_changes, without_capture
from exchange.handlers import ExportHandler
from exchange.kafka.reader import TopicReader
from exchange.models import LoggedChange
from exchange.verify import flight
from exchange.verify.verifying import verify
from tests.change_log.logs import brief
from tests.sample.models import Everything, Product, Seat
from tests.support.buses import sql
from tests.verify.findings import check, delete, details, products, rename


class ByName(ExportHandler):
    def message_key(self, change):
        return change.object.name


def switch(rig, sends):
    rig.bus.sends = sends
    rig.bus.save()


@pytest.mark.kafka
def test_muted_writes_are_found_and_repaired(make_log):
    rig = make_log(Product)
    products("kept", "renamed", "deleted", "gone")
    rename(1, "still right")
    delete(4)
    rig.export()
    assert check(rig, "matched") == {}

    with without_capture():
        rename(2, "new name")
        delete(3)
        Product.objects.create(pk=5, name="never sent")
    sent = len(rig.records())
    assert check(rig, "repaired", repair=True) == {"missing": ["5"], "stale": ["2"], "orphaned": ["3"]}
    assert set(brief(rig)[sent:]) == {("2", "r", None, "new name"), ("3", None), ("5", "r", None, "never sent")}
    assert check(rig, "matched") == {}


def test_a_delete_counts_without_its_tombstone_and_rubbish_is_stale(make_log, produce):
    rig = make_log(Product)
    products("gone", "overwritten")
    delete(1)
    rig.export()
    deletion = rig.records()[2]
    produce(rig.bus.topic, deletion.key, deletion.value, list(deletion.headers.items()))
    assert check(rig, "matched") == {}
    produce(rig.bus.topic, b"2", b"\xff")
    assert check(rig, "different") == {"stale": ["2"]}


@pytest.mark.kafka
def test_a_gap_is_reported_and_a_repeat_is_none(make_log, produce):
    rig = make_log(Product)
    products("muted update", "muted delete", "repeated", "backfilled")
    with without_capture():
        rename(1, "unseen")
        delete(2)
        rename(4, "unseen")
    register_changes(rig.bus.name, Product.objects.filter(pk=4))
    rig.export()
    Product.objects.create(pk=2)
    Product.objects.update(name="last")
    rig.export()
    for record in [record for record in rig.records() if record.key == b"3"]:
        produce(rig.bus.topic, record.key, record.value, list(record.headers.items()))
    assert check(rig, "matched") == {"gap": ["1", "2"]}
    assert details(rig, "gap")[1] == "partition 0, offset 5"


def test_neither_other_columns_nor_compaction_make_a_gap(make_log, monkeypatch):
    rig = make_log(Product)
    products("a")
    rig.export()
    source = rig.bus.sources.get()
    source.rename = {"name": "title"}
    source.save()
    for name in "bcd":
        rename(1, name)
    rig.export()
    assert check(rig, "matched") == {}

    read = TopicReader.read
    monkeypatch.setattr(TopicReader, "read", lambda self: (record for record in read(self) if record.offset != 2))
    assert check(rig, "matched") == {}


@pytest.mark.postgres
def test_a_truncate_is_no_finding(make_log):
    rig = make_log(Product)
    products("a", "b")
    sql("TRUNCATE sample_product CASCADE")
    products("c")
    rig.export()
    assert (None, "t", None, None) in brief(rig)
    assert check(rig, "matched") == {}


def test_logged_changes_are_in_flight(make_log):
    class Fussy(ExportHandler):
        def before_object(self, change):
            assert change.object is None or change.object.name != "bad"

    rig = make_log(Product, handler=Fussy, on_error="set_aside")
    products("a", "b", "c")
    rig.export()
    rename(1, "bad")
    rename(1, "good again")
    rig.export()
    rename(2, "waits")
    delete(3)
    assert check(rig, "matched") == {"waiting": ["1", "2", "3"]}
    assert details(rig, "waiting") == [flight.SET_ASIDE, flight.CHANGED, flight.CHANGED]
    LoggedChange.objects.all().delete()
    assert check(rig, "different") == {"stale": ["1", "2"], "orphaned": ["3"]}


def test_a_waiting_change_with_a_key_of_two_fields(make_log):
    rig = make_log(Seat)
    Seat.objects.create(row="A", number=1)
    assert list(check(rig, "matched")) == ["waiting"]


@pytest.mark.parametrize(("first", "second"), [("state", "changes"), ("changes", "state")])
def test_messages_from_before_a_switch_count_by_their_rows(make_bus, first, second):
    rig = make_bus(Everything, sends=first)
    Everything.objects.create(pk=1, ratio=1e22, document=models.Value(None, models.JSONField()))
    Everything.objects.bulk_create([Everything(pk=2, document={"a": 1.5}), Everything(pk=3)])
    rig.export()
    Everything.objects.filter(pk=3).update(text="waits")
    switch(rig, second)
    assert check(rig, "matched") == {"waiting": ["3"]}
    rig.export()
    assert check(rig, "matched") == {}
    with without_capture():
        sql("UPDATE sample_everything SET document = NULL")
    assert check(rig, "repaired", repair=True) == {"stale": ["1", "2"]}


def test_only_watched_fields_are_compared(make_log):
    rig = make_log((Everything, {"watched_fields": ["text"], "rename": {"text": "title"}}))
    Everything.objects.bulk_create([Everything(pk=1), Everything(pk=2)])
    Everything.objects.update(small=7, document=models.Value(None, models.JSONField()))
    rig.export()
    assert check(rig, "matched") == {}
    with without_capture():
        Everything.objects.filter(pk=2).update(text="muted")
    assert check(rig, "repaired", repair=True) == {"stale": ["2"]}


@pytest.mark.kafka
def test_a_key_whose_messages_have_expired(make_log, kafka_admin):
    rig = make_log(Product)
    products("old", "new")
    rig.export()
    for deletion in kafka_admin.delete_records([TopicPartition(rig.bus.topic, 0, 1)]).values():
        deletion.result(30)
    assert check(rig, "matched") == {"expired": ["1"]}


def test_a_handler_s_own_keys(make_log):
    rig = make_log(Product, handler=ByName)
    products("a", "b", "c")
    rig.export()
    rename(1, "x")
    with without_capture():
        rename(2, "y")
    assert check(rig, "repaired", repair=True) == {"missing": ["y"], "orphaned": ["b"], "waiting": ["a", "x"]}
    assert set(rig.state()) == {"x", "y", "c"}
    assert check(rig, "matched") == {}


def test_a_handler_s_own_envelopes(make_log):
    class Loud(ExportHandler):
        def message_value(self, change):
            return {"op": change.op, "after": change.after and {"name": change.after["name"].upper()}}

    rig = make_log(Product, handler=Loud)
    products("a", "b")
    rig.export()
    with without_capture():
        rename(1, "A")
        rename(2, "c")
    assert check(rig, "repaired", repair=True) == {"stale": ["2"]}


def test_what_cannot_be_compared_is_refused(make_log):
    class Sentences(ExportHandler):
        def message_value(self, change):
            return f"{change.before} became {change.after}"

    own_values, own_keys = (
        make_log(Product, handler=Sentences),
        make_log((Product, {"watched_fields": ["name"]}), handler=ByName),
    )
    products("a")
    assert "values are not envelopes" in verify(own_values.bus, "test").error
    assert "fields that are not watched" in verify(own_keys.bus, "test").error
