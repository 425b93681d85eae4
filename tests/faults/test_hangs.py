"""A hook that does not return."""

import subprocess
import threading
import time

import pytest

from exchange.handlers import ExportHandler
from exchange.models import LeaseRow
from exchange.outgoing.requests import cancel_run
from tests.export.test_runs import categories
from tests.faults.scenes import assert_in_step, assert_nothing_is_held, name_it, status
from tests.sample.models import Category, Tag
from tests.support import wait_until
from tests.support.buses import sql

GIVEN_UP = "did not return within 1 s"


@pytest.fixture
def make_hanging(make_bus, make_handler, tmp_path):
    """`make_hanging(hook, **fields)` gives a bus with six batches waiting."""

    def make(hook, **fields):
        (tmp_path / "hang").touch()
        handler = make_handler("hanging", folder=str(tmp_path), hook=hook)
        rig = make_bus((Category, {"batch_size": 1}), handler=handler, **fields)
        categories(6)
        return rig

    yield make
    (tmp_path / "hang").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("hook", "threads"),
    [("before_bus", 1), ("message_value", 1), ("message_value", 3), ("after_batch", 1), ("after_batch", 3)],
)
def test_the_worker_gives_a_hung_hook_up_and_goes_on(make_bus, worker, hook, threads):
    first, hung, wake = threading.Lock(), [], threading.Event()

    def hang(self, *arguments):
        if first.acquire(blocking=False):
            hung.append(threading.current_thread())
            if hook != "message_value":
                Tag.objects.create(name="never committed")
            wake.wait(60)
        return getattr(ExportHandler, hook)(self, *arguments)

    handler = type("Hanging", (ExportHandler,), {hook: hang})
    rig = make_bus((Category, {"batch_size": 1}), handler=handler, threads=threads, time_limit=1)
    categories(6)
    worker()
    try:
        wait_until(rig.bus.runs.filter(error__contains=GIVEN_UP).exists)
        assert_nothing_is_held()
        Category.objects.update(name="new")
        wait_until(lambda: not rig.waiting())
    finally:
        wake.set()
    hung[0].join(30)
    assert not hung[0].is_alive()
    assert not Tag.objects.exists()
    assert_in_step(rig)


@pytest.mark.parametrize(("hook", "threads"), [("before_batch", 1), ("before_batch", 3), ("after_batch", 1)])
def test_the_command_ends_and_says_why(make_hanging, manage, hook, threads):
    rig = make_hanging(hook, threads=threads, time_limit=1)
    process = manage("exchange_export", rig.bus.name, stderr=subprocess.PIPE)
    assert GIVEN_UP in process.communicate(timeout=60)[1]
    run = rig.bus.runs.get()
    assert (process.returncode, run.status, GIVEN_UP in run.error) == (1, "failed", True)
    rig.set(handler=None, time_limit=60)
    rig.export()
    assert len(rig.messages()) == 6
    assert_in_step(rig)


def test_cancel_ends_a_hung_run(make_hanging, worker, tmp_path):
    rig = make_hanging("before_batch", time_limit=600)
    worker()
    try:
        wait_until((tmp_path / "hanging").exists)
        run, lease = rig.bus.runs.get(), LeaseRow.objects.filter(pk=LeaseRow.objects.get().pk)
        cancel_run(run, "Ann")
        wait_until(lambda: status(run) == "cancelled" and not lease.exists())
        assert "Cancelled by Ann" in run.log
    finally:
        (tmp_path / "hang").unlink()
    wait_until(lambda: not rig.waiting())
    assert len(rig.messages()) == 6


def test_a_query_that_never_ends_is_given_up_in_a_hook_that_may_write(make_bus):
    class Counting(ExportHandler):
        def before_bus(self, run):
            sql("WITH RECURSIVE endless (n) AS (SELECT 1 UNION ALL SELECT n FROM endless) SELECT max(n) FROM endless")

    rig = make_bus(Category, handler=Counting, time_limit=1)
    name_it("A")
    assert GIVEN_UP in rig.export(expect="failed").error
    rig.set(handler=None, time_limit=60)
    assert rig.export().exported == 1


@pytest.mark.postgres
def test_a_query_that_hangs_is_ended_and_fails_no_object(make_bus):
    class Querying(ExportHandler):
        def message_value(self, change):
            sql("SELECT pg_sleep(60)")

    rig = make_bus(Category, handler=Querying, time_limit=1, on_error="set_aside")
    name_it("A")
    assert GIVEN_UP in rig.export(expect="failed").error
    assert_nothing_is_held()
    assert (rig.waiting(), rig.statuses()) == (1, [])


def test_the_limit_is_for_one_call_and_not_for_the_batch(make_bus):
    class Slow(ExportHandler):
        def before_object(self, change):
            time.sleep(0.2)

    rig = make_bus(Category, handler=Slow, time_limit=2)
    categories(15)
    assert rig.export().exported == 15
