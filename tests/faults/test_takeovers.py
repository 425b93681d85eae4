"""A lease passes to another process: from a frozen worker by force, and from a live one on request."""

import signal
import threading

import pytest

from exchange.api import register_changes, without_capture
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.verify.verifying import verify
from tests.faults.scenes import (
    afters,
    assert_log_is_whole,
    assert_nothing_is_held,
    freeze,
    let_deadlines_pass,
    let_leases_expire,
    name_it,
    names,
    start_run,
    status,
)
from tests.sample.models import Category
from tests.support import wait_until


@pytest.mark.postgres
def test_a_standby_replaces_a_frozen_worker_which_then_sends_nothing_old(
    make_bus, make_handler, manage, worker, tmp_path
):
    rig = make_bus(Category, handler=make_handler("gated", folder=str(tmp_path)), idempotent=True)
    name_it("old")
    frozen = manage("exchange_worker")
    wait_until(lambda: list(tmp_path.iterdir()))
    freeze(frozen)
    run = rig.bus.runs.get()
    (tmp_path / "open").touch()
    name_it("new")
    let_leases_expire()
    worker()
    # If the worker was frozen inside a transaction, that transaction lasts for 30 s.
    wait_until(lambda: not rig.waiting(), 60)
    assert_nothing_is_held()
    assert (status(run) != "running", "froze" in run.error) == (True, True)

    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    assert frozen.wait(30) == 0
    assert names(rig) == ["new"]


@pytest.fixture
def first_send(monkeypatch):
    """Blocks the first send just before Kafka. Gives an event that is set by then, and an event that releases it."""
    frozen, thaw, send = threading.Event(), threading.Event(), Producer.send

    def freeze_once(*arguments):
        if not frozen.is_set():
            frozen.set()
            thaw.wait(60)
        send(*arguments)

    monkeypatch.setattr(Producer, "send", freeze_once)
    return frozen, thaw


@pytest.mark.postgres
def test_a_worker_that_froze_on_its_way_to_kafka_has_the_object_sent_again(make_bus, worker, first_send):
    rig, (frozen, thaw) = make_bus(Category, idempotent=True), first_send
    name_it("old")
    worker()
    try:
        assert frozen.wait(30)
        name_it("new")
        let_leases_expire()
        rig.export()
    finally:
        thaw.set()
    wait_until(lambda: names(rig) == ["new", "old", "new"] and not rig.waiting())


@pytest.mark.postgres
@pytest.mark.parametrize("wakes", ["in time", "after the deadline"])
def test_a_change_from_a_frozen_run_is_not_the_last_word(make_log, first_send, wakes):
    rig, (frozen, thaw) = make_log(Category), first_send
    name_it("old")
    holder = start_run(rig)
    try:
        assert frozen.wait(30)
        name_it("new")
        let_leases_expire()
        rig.export()
        if wakes == "after the deadline":
            let_deadlines_pass()
            rig.export()
    finally:
        thaw.set()
    assert (holder.result(60).exported, afters(rig)[-1]) == (0, "old")

    let_deadlines_pass()
    rig.export()
    # After the deadline, the change is gone from the log, so the current row is sent as a third message.
    assert_log_is_whole(rig, 2 if wakes == "in time" else 3)


def run_by_hand(rig):
    rig.export()


def verify_a_stray_row(rig):
    """Verify takes the lease only where it has something to confirm."""
    with without_capture(rig.bus.name):
        name_it("unseen", pk=999)
    assert verify(rig.bus, "test").counts["missing"] == 1


@pytest.mark.parametrize("other", [run_by_hand, verify_a_stray_row])
@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_the_worker_gives_way(make_bus, worker, other, is_busy):
    class Restless(ExportHandler):
        def after_batch(self, batch):
            if is_busy:
                register_changes(self.bus.name, Category.objects.filter(pk=1))

    rig = make_bus(Category, handler=Restless)
    name_it("A")
    worker()
    wait_until(rig.statuses)
    other(rig)
    name_it("B", pk=2)
    wait_until(rig.bus.messages.filter(key="2", run__started_by="worker").exists)
