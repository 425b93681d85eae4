"""Exporters that are killed, or that meet one another."""

import datetime as dt

import pytest
from django.core.management import call_command

from exchange import tasks
from exchange.api import publish
from exchange.leases.holder import Holder, Role
from exchange.models import Backfill, ExportRun
from exchange.outgoing import backfill
from exchange.outgoing.requests import notice_dead_runs
from tests.export.test_runs import categories
from tests.faults.scenes import (
    afters,
    assert_in_step,
    assert_log_is_whole,
    kill,
    let_deadlines_pass,
    name_it,
    names,
    start_run,
    status,
)
from tests.sample.models import BytesKeyed, Category, DurationKeyed, FloatKeyed, MomentKeyed
from tests.support import wait_until


@pytest.fixture
def kill_before_commit(manage, commits_stall):
    """`kill_before_commit(rig)` kills a run between Kafka's acknowledgement and the commit, and gives its record."""

    def die(rig):
        before = len(rig.records())
        with commits_stall():
            process = manage("exchange_export", rig.bus.name)
            wait_until(lambda: len(rig.records()) > before)
            kill(process)
        return ExportRun.objects.get(status="running")

    return die


def test_a_kill_before_the_commit_leaves_the_run_in_doubt_and_no_false_repeat(make_bus, kill_before_commit):
    rig = make_bus(Category, idempotent=True)
    name_it("A")
    rig.export()
    name_it("B")
    dead = kill_before_commit(rig)
    assert (names(rig), rig.waiting()) == (["A", "B"], 1)
    notice_dead_runs()
    assert status(dead) == "in_doubt"

    name_it("A")
    rig.export()
    assert names(rig) == ["A", "B", "A"]
    assert status(dead) == "in_doubt"

    let_deadlines_pass()
    settling = rig.export()
    assert names(rig) == ["A", "B", "A", "A"]
    assert status(dead) == "failed"
    assert f"run {settling} has resent" in dead.log

    name_it("A")
    assert rig.export().cancelled == 1


def test_a_killed_run_s_changes_are_sent_again_in_order_and_with_their_ids(make_log, kill_before_commit):
    rig = make_log(Category)
    name_it("A")
    name_it("B")
    dead = kill_before_commit(rig)
    name_it("C")
    rig.export()
    assert afters(rig) == list("ABABC")

    let_deadlines_pass()
    rig.export()
    assert (afters(rig), status(dead)) == (list("ABABCC"), "failed")
    assert_log_is_whole(rig, 3)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (MomentKeyed, dt.datetime(2025, 3, 1, 12, tzinfo=dt.UTC)),
        (DurationKeyed, dt.timedelta(hours=36)),
        (FloatKeyed, 1.0),
        (BytesKeyed, b"\x01"),
    ],
)
def test_a_key_s_last_change_follows_a_killed_run_however_the_trigger_spells_the_key(
    make_log, kill_before_commit, model, key
):
    rig = make_log(model)
    model.objects.create(pk=key)
    kill_before_commit(rig)
    rig.export()
    assert len(rig.records()) == 2

    let_deadlines_pass()
    rig.export()
    assert len(rig.records()) == 3


@pytest.mark.once
def test_a_killed_run_s_events_are_sent_again_in_order_and_with_their_ids(make_bus, kill_before_commit):
    rig = make_bus(name="shop")
    ids = [str(publish("shop", number, key="k")) for number in (1, 2, 3)]
    kill_before_commit(rig)
    ids.append(str(publish("shop", 4, key="k")))
    rig.export()
    sent = [record.headers["ce_id"].decode() for record in rig.records()]
    assert (sent[0], sent[-4:]) == (ids[0], ids)


def test_a_backfill_resumes_after_a_kill(make_bus, kill_before_commit, monkeypatch):
    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 4)
    categories(10)
    rig = make_bus((Category, {"batch_size": 2}))
    call_command("exchange_backfill", rig.bus.name)
    with Holder() as holder, holder.lease(Role.EXPORT, rig.bus) as lease:
        # Register the first slice here, since the other process would register all rows at once.
        backfill.register_next(lease, rig.bus)
    kill_before_commit(rig)
    assert Backfill.objects.values_list("registered", "finished_at").get() == (4, None)

    rig.export()
    assert_in_step(rig)
    assert names(rig)[-10:] == [str(pk) for pk in range(1, 11)]
    assert len(names(rig)) <= 14
    assert Backfill.objects.exclude(finished_at=None).get().registered == 10


def test_of_two_runs_started_together_one_waits_and_a_scheduled_one_skips(make_bus, make_handler, manage, tmp_path):
    rig = make_bus(Category, handler=make_handler("gated", folder=str(tmp_path)))
    categories(5)
    processes = [manage("exchange_export", rig.bus.name) for _ in range(2)]
    wait_until(lambda: list(tmp_path.iterdir()))
    third = start_run(rig)
    try:
        tasks.export_bus(rig.bus.pk)
        notice_dead_runs()
        assert [run.status for run in ExportRun.objects.all()] == ["running"]
    finally:
        (tmp_path / "open").touch()

    assert ([process.wait(60) for process in processes], third.result(60).status) == ([0, 0], "finished")
    assert names(rig) == list("12345")
    assert [run.exported for run in ExportRun.objects.order_by("pk")] == [5, 0, 0]


@pytest.mark.once
def test_a_waiting_run_takes_over_from_a_killed_one(make_bus, make_handler, manage, tmp_path):
    rig = make_bus(Category, handler=make_handler("gated", folder=str(tmp_path)))
    categories(5)
    process = manage("exchange_export", rig.bus.name)
    wait_until(lambda: list(tmp_path.iterdir()))
    waiting = start_run(rig)
    process.kill()
    process.wait()
    (tmp_path / "open").touch()
    assert waiting.result(60).exported == 5
    assert "process died" in ExportRun.objects.get(status="failed").error
    assert_in_step(rig)
