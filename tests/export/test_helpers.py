"""A run's batches, spread over real qcluster processes."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.models import Heartbeat, SharedBatch
from exchange.outgoing.helpers import help_run
from tests.sample.models import Category, Tag
from tests.support import wait_until

pytestmark = [pytest.mark.postgres, pytest.mark.kafka]

SMALL = {"batch_size": 5}


def fill():
    for model in (Tag, Category):
        model.objects.bulk_create(model(id=n + 1000 * (model is Tag), name="then") for n in range(1, 101))
    Heartbeat.beat(Heartbeat.QCLUSTER)


def assert_sent_in_order(rig):
    messages = rig.messages()
    assert sorted(int(key) for key, _ in messages) == [*range(1, 101), *range(1001, 1101)]
    assert [int(key) > 1000 for key, _ in messages] == [False] * 100 + [True] * 100
    assert {value["name"] for _, value in messages} == {"then"}
    assert not SharedBatch.objects.exists()


@pytest.fixture
def make_spread_bus(make_bus, monkeypatch):
    # Let two models share a topic, so that its offsets show the order of the sources. Their ids do not overlap.
    monkeypatch.setattr("exchange.models.Bus.check_sources", lambda bus, sources: None)
    return lambda **fields: make_bus((Category, SMALL), (Tag, SMALL), helpers=2, schedule_minutes=None, **fields)


def test_helpers_keep_the_barrier_and_the_snapshot_and_may_die_or_fail(make_spread_bus, make_handler, manage, tmp_path):
    for _ in range(2):
        manage("qcluster", env={"TASK_WORKERS": "1"})
    for fate in ("works", "fails", "dies"):
        folder = tmp_path / fate
        folder.mkdir()
        rig = make_spread_bus(handler=make_handler("spread", folder=str(folder), fate=fate))
        fill()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(lambda rig=rig: (rig.export(), connection.close())[0])
            wait_until(lambda folder=folder: list(folder.iterdir()))
            for model in (Category, Tag):
                model.objects.update(name="later")
            assert running.result().exported == 200
        assert_sent_in_order(rig)
        assert rig.waiting() == 200
        senders = {value["by"] for _, value in rig.messages()}
        assert senders == {os.getpid()} if fate == "fails" else len(senders) >= (3 if fate == "works" else 2)
        assert (folder / "dead").exists() == (fate == "dies")
        assert len({(r.headers["run"], r.headers["ce_sequence"]) for r in rig.records()}) == 1
        rig.bus.delete()
        for model in (Category, Tag):
            model.objects.all().delete()


def test_a_helper_sends_all_its_batches_through_one_producer(make_bus, monkeypatch):
    own_thread, helped, used, send = threading.current_thread(), threading.Event(), [], Producer.send

    class Patient(ExportHandler):
        def before_batch(self, batch):
            assert threading.current_thread() is not own_thread or helped.wait(60)

    def noting_send(producer, *arguments):
        if threading.current_thread() is not own_thread:
            used.append(producer)
        return send(producer, *arguments)

    monkeypatch.setattr(Producer, "send", noting_send)
    monkeypatch.setattr("exchange.outgoing.helpers.queue_task", lambda _name, task: (help_run(task), helped.set()))
    rig = make_bus((Category, SMALL), handler=Patient, helpers=1, schedule_minutes=None)
    fill()
    assert rig.export().exported == 100
    assert len(used) >= 19  # The helper has sent all 20 batches, except at most one that the run took.
    assert len(set(used)) == 1


def test_the_run_finishes_when_no_worker_comes(make_spread_bus):
    rig = make_spread_bus(threads=2)
    fill()
    rig.export()
    assert_sent_in_order(rig)


def test_a_context_that_cannot_travel_keeps_the_run_at_home(make_spread_bus):
    class Local(ExportHandler):
        def before_bus(self, run):
            self.context["function"] = lambda: None

    rig = make_spread_bus(handler=Local)
    fill()
    assert "cannot be pickled" in rig.export().log
    assert_sent_in_order(rig)
