"""Connections to PostgreSQL that are cut, and locks that a run and a writer might share."""

import threading

import pytest
from django.db import connection

from exchange.handlers import ExportHandler
from exchange.models import Registration
from tests.export.test_runs import categories
from tests.faults.scenes import assert_in_step, cut_the_lock, let_deadlines_pass, name_it, names, start_run
from tests.sample.models import Category
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres


def test_threads_that_read_before_the_lock_was_cut_send_nothing_after_their_successor(make_bus):
    reading, overtaken = threading.Barrier(3), threading.Event()

    class Slow(ExportHandler):
        def before_batch(self, batch):
            if batch.changes[0].object.name != "new":
                reading.wait(30)
                overtaken.wait(30)

    rig = make_bus((Category, {"batch_size": 1}), handler=Slow, threads=2)
    categories(2)
    cut_off = start_run(rig)
    reading.wait(30)
    cut_the_lock()
    Category.objects.update(name="new")
    rig.export()
    overtaken.set()
    assert "lost its database connection" in cut_off.result(60).error
    assert names(rig) == ["new", "new"]


def test_a_run_that_loses_its_lock_says_so_and_keeps_the_rest(make_bus):
    class Cutting(ExportHandler):
        def after_batch(self, batch):
            cut_the_lock()

    rig = make_bus((Category, {"batch_size": 1}), handler=Cutting)
    categories(5)
    assert rig.export(expect="failed").error.startswith("The lease on the flow was lost")
    rig.set(handler=None)
    rig.export()
    assert names(rig) == list("12345")


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_connection_lost_in_a_hook_uses_no_attempt(make_bus, wrapped):
    class Querying(ExportHandler):
        def message_value(self, change):
            try:
                sql("SELECT pg_terminate_backend(pg_backend_pid())")
            except Exception as error:
                raise LookupError("No price") if wrapped else error from None

    rig = make_bus(Category, handler=Querying, on_error="set_aside", max_attempts=1)
    categories(2)
    rig.export(expect="failed")
    assert (list(Registration.objects.values_list("attempts", flat=True)), rig.statuses()) == ([0, 0], [])
    rig.set(handler=None)
    rig.export()
    assert_in_step(rig)


def stalled_backend():
    """The process id of the PostgreSQL back end in which a run's commit is stalled."""
    blocked = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
    return wait_until(lambda: sql(blocked))[0][0]


def test_a_connection_lost_at_the_commit_leaves_the_run_in_doubt(make_bus, commits_stall):
    rig = make_bus(Category, idempotent=True, on_error="set_aside", max_attempts=1)
    name_it("A")
    rig.export()
    name_it("B")
    with commits_stall():
        run = start_run(rig)
        sql("SELECT pg_terminate_backend(%s)", [stalled_backend()])
        assert run.result(60).status == "in_doubt"
    assert Registration.objects.get().attempts == 0
    name_it("A")
    rig.export()
    assert names(rig) == ["A", "B", "A"]
    let_deadlines_pass()
    rig.export()
    assert not rig.bus.runs.filter(status="in_doubt").exists()


def test_a_writer_never_waits_for_a_run(make_bus, commits_stall):
    rig = make_bus(Category, idempotent=True)
    categories(2)
    with commits_stall():
        run = start_run(rig)
        stalled_backend()
        sql("SET lock_timeout = '5s'")
        try:
            Category.objects.filter(pk=1).update(name="meanwhile")
            Category.objects.filter(pk=2).delete()
        finally:
            connection.close()
    assert run.result(60).status == "finished"
    rig.export()
    assert_in_step(rig)
