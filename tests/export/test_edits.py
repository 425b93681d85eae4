"""A bus that is edited, paused or deleted while it is at work."""

from contextlib import suppress

import pytest

from exchange.flows.purge import OWNED
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.models import Bus, Cluster, Handler, Installation, JournalRow, LeaseRow, Source
from exchange.outgoing.exporter import export
from exchange.outgoing.run_log import RunLog
from exchange.worker import supervisor
from tests.export.test_runs import categories, elsewhere
from tests.faults.scenes import name_it
from tests.sample.models import Category
from tests.support import wait_until


class Signing(ExportHandler):
    def before_object(self, change):
        change.headers["by"] = self.parameters["by"]


@pytest.fixture
def running(make_bus, make_handler, worker, monkeypatch):
    """A bus that has just run, in a worker whose supervisor will not look at the settings again."""
    monkeypatch.setattr(supervisor, "_SLOW_POLL", 600)
    rig = make_bus(Category, handler=make_handler(Signing, by="Ann"))
    worker()
    send(rig, "first")
    return rig


def send(rig, name):
    name_it(name)
    wait_until(lambda: not rig.waiting())
    return rig.records()[-1]


def test_the_workers_very_next_run_obeys_each_edit(running, make_topic):
    Handler.objects.update(parameters={"by": "Bob"})
    assert send(running, "second").headers["by"] == b"Bob"
    Source.objects.update(exclude=["name"])
    assert b"third" not in send(running, "third").value
    running.set(topic=make_topic(partitions=1))
    send(running, "fourth")
    assert len(running.records()) == 1


@pytest.mark.parametrize("model", [Bus, Cluster, Installation])
def test_the_workers_very_next_run_obeys_a_pause(running, model, caplog):
    model.objects.update(paused=True)
    name_it("second")
    wait_until(lambda: "paused" in caplog.text or running.bus.runs.filter(log__contains="paused"))
    assert (len(running.records()), running.waiting()) == (1, 1)


@pytest.mark.parametrize("moment", ["require_topic", "send"])
@pytest.mark.parametrize("on_error", Bus.OnError.values)
def test_a_bus_that_is_deleted_during_its_run_leaves_nothing(make_bus, monkeypatch, moment, on_error):
    step = getattr(Producer, moment)

    def delete_first(*arguments):
        elsewhere(Bus.objects.all().delete)
        step(*arguments)

    monkeypatch.setattr(Producer, moment, delete_first)
    rig = make_bus((Category, {"batch_size": 2}), idempotent=True, on_error=on_error)
    categories(5)
    export(rig.bus, started_by="test")
    assert len(rig.records()) == (2 if moment == "send" else 0)
    assert_nothing_is_left()


def test_a_bus_that_is_deleted_before_its_run_is_recorded_leaves_nothing(make_bus, monkeypatch):
    open_log = RunLog.open

    def delete_first(log):
        elsewhere(Bus.objects.all().delete)
        open_log(log)

    monkeypatch.setattr(RunLog, "open", delete_first)
    rig = make_bus(Category)
    categories(1)
    with suppress(Bus.DoesNotExist):
        export(rig.bus)
    assert_nothing_is_left()


def assert_nothing_is_left():
    assert [model for model in (*OWNED[Source], *OWNED[Bus], JournalRow, LeaseRow) if model.objects.exists()] == []
