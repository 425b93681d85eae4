"""Continuous export by exchange_worker."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from exchange.api import publish, register_changes
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.leases.holder import Holder
from exchange.leases.job_context import JobContext
from exchange.models import ExportRun, Heartbeat
from exchange.outgoing.continuous import export_continuously
from tests.sample.models import Category, Tag
from tests.support import wait_until
from tests.support.buses import sql


@pytest.fixture
def producers(monkeypatch):
    """Each producer that is made, and whether it is still open."""
    made, start, close = {}, Producer.__init__, Producer.close
    monkeypatch.setattr(
        Producer, "__init__", lambda self, *a, **k: (start(self, *a, **k), made.update({self: True}))[0]
    )
    monkeypatch.setattr(Producer, "close", lambda self: (close(self), made.update({self: False})))
    return made


def flows(rig, model=Category):
    row = model.objects.create(name="new")
    wait_until(lambda: rig.bus.messages.filter(key=row.pk).exists())


def test_changes_and_events_flow_until_sigterm(make_bus, manage):
    rig = make_bus(Category, name="shop")
    process = manage("exchange_worker")
    flows(rig)
    publish("shop", "paid", key="event")
    wait_until(lambda: "event" in rig.state())
    assert Heartbeat.alive(Heartbeat.WORKER)
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    assert not ExportRun.objects.filter(status="running").exists()


def test_many_runs_share_one_record_and_one_producer(make_bus, worker, producers):
    rig = make_bus(Category)
    worker()
    for _ in range(5):
        flows(rig)
    assert len({record.headers["ce_sequence"] for record in rig.records()}) == 5
    wait_until(ExportRun.objects.filter(status="finished", exported=5).exists)
    assert ExportRun.objects.values_list("started_by", "total", "log").get() == ("worker", 5, "")
    assert list(producers.values()) == [True]


def test_a_change_during_a_run_starts_one_more_without_the_supervisor(make_bus):
    runs, job = [], JobContext(Holder())
    wanted, stop = job.wanted, job.stop

    class Interfering(ExportHandler):
        def before_bus(self, run):
            runs.append(self.bus.timeout)
            self.bus.timeout += 1

        def after_bus(self, run, error):
            if len(runs) == 1:
                register_changes(self.bus.name, Category.objects.all())

    def work():
        with job.holder:
            export_continuously(rig.bus, job, {})
        connection.close()

    rig = make_bus(Category, handler=Interfering)
    Category.objects.create()
    wanted.set()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work)
        try:
            wait_until(lambda: not wanted.is_set())
        finally:
            stop.set()
            wanted.set()
    assert (runs, len(rig.records())) == ([rig.bus.timeout] * 2, 2)


def test_an_idle_producer_disconnects(make_bus, worker, producers):
    rig = make_bus(Category, idle_timeout=1)
    worker()
    flows(rig)
    wait_until(lambda: list(producers.values()) == [False])
    flows(rig)


def test_edits_take_effect_without_a_restart(make_bus, make_topic, worker):
    running, scheduled = make_bus(Category), make_bus(Category, continuous=False)
    worker()
    flows(running)
    assert scheduled.waiting() == 1
    scheduled.set(continuous=True)
    running.set(topic=make_topic())
    flows(scheduled)
    wait_until(running.messages)


def test_a_stuck_bus_delays_no_other(make_bus, make_handler, worker, tmp_path):
    stuck, free = make_bus(Tag, handler=make_handler("gated", folder=str(tmp_path))), make_bus(Category)
    Tag.objects.create(name="t")
    worker()
    try:
        wait_until(lambda: list(tmp_path.iterdir()))
        flows(free)
    finally:
        (tmp_path / "open").touch()
    wait_until(stuck.messages)


def test_the_batch_interval_gathers_changes(make_bus, worker):
    rig = make_bus(Category, batch_interval=600_000)
    other = make_bus(Category)
    worker()
    for _ in range(3):
        flows(other)
    assert rig.waiting() == 3
    rig.set(batch_interval=0)
    wait_until(lambda: len(rig.messages()) == 3)


@pytest.mark.postgres
def test_it_reconnects(make_bus, worker):
    rig = make_bus(Category)
    worker()
    flows(rig)
    sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    flows(rig)
