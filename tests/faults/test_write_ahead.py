"""A worker stores a batch's unconfirmed send while it is still reading the batch."""

import time
from contextlib import ExitStack, closing, contextmanager

import pytest
from django.db import connection

from exchange.db.postgresql import session
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.models import LeaseRow, UnconfirmedSend
from exchange.outgoing import write_ahead
from exchange.outgoing.requests import cancel_run
from scripts.servers.server import free_port
from tests.faults.scenes import assert_in_step, cut_the_lock, name_it, names, start_run
from tests.sample.models import Category
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

BOTH_KINDS = pytest.mark.parametrize("sends", ["state", "changes"])
WAITING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"


@pytest.fixture
def stuck_run(other_connection, pool):
    """Inside `with stuck_run(rig, table) as run:` the future `run` waits for a lock on the table."""

    @contextmanager
    def stick(rig, table="sample_category", mode="ACCESS EXCLUSIVE"):
        with closing(other_connection()) as client:
            sql(f"BEGIN; LOCK {table} IN {mode} MODE", on=client)
            run = start_run(rig, pool)
            wait_until(lambda: sql(WAITING))
            yield run

    return stick


@contextmanager
def checking_each_send(condition):
    sql(f"ALTER TABLE exchange_unconfirmedsend ADD CONSTRAINT under_test CHECK ({condition})")
    try:
        yield
    finally:
        sql("ALTER TABLE exchange_unconfirmedsend DROP CONSTRAINT under_test")


def stored_keys():
    return list(UnconfirmedSend.objects.values_list("keys", flat=True))


def test_the_keys_are_stored_during_the_read_and_deleted_by_the_commit(make_bus, stuck_run):
    rig = make_bus(Category)
    name_it("A")
    with stuck_run(rig) as run:
        assert wait_until(stored_keys) == [["1"]]
    assert (run.result(60).status, stored_keys()) == ("finished", [])
    assert_in_step(rig)


@BOTH_KINDS
def test_nothing_is_produced_before_the_keys_are_stored(make_bus, pool, monkeypatch, sends):
    monkeypatch.setattr(write_ahead, "_FRESH_FOR", 60)
    send, seen = Producer.send, []

    def look_and_send(*arguments):
        seen.extend(stored_keys())
        send(*arguments)

    monkeypatch.setattr(Producer, "send", look_and_send)
    rig = make_bus(Category, sends=sends)
    name_it("A")
    with checking_each_send("pg_sleep(1) IS NOT NULL"):
        assert (start_run(rig, pool).result(60).status, seen) == ("finished", [["1"]])


def test_the_commit_waits_for_the_disk_though_the_host_s_do_not(make_bus, pool):
    rig = make_bus(Category)
    name_it("A")
    database = connection.ops.quote_name(connection.settings_dict["NAME"])
    sql(f"ALTER DATABASE {database} SET synchronous_commit = off")
    try:
        with checking_each_send("current_setting('synchronous_commit') <> 'off'"):
            assert start_run(rig, pool).result(60).status == "finished"
    finally:
        sql(f"ALTER DATABASE {database} RESET ALL")


def test_a_run_that_lost_its_lease_during_a_long_read_sends_nothing(make_bus, stuck_run):
    rig = make_bus(Category)
    name_it("A")
    with stuck_run(rig) as run:
        wait_until(stored_keys)
        cut_the_lock()
        time.sleep(write_ahead._FRESH_FOR)
    assert (run.result(60).status, names(rig), stored_keys()) == ("failed", [], [])


@BOTH_KINDS
def test_a_run_that_was_cancelled_before_the_read_sends_nothing(make_bus, stuck_run, sends):
    rig = make_bus(Category, sends=sends)
    name_it("A")
    with stuck_run(rig, "exchange_queue") as run:
        LeaseRow.objects.update(cancelled_by="Ann")
    assert (run.result(60).status, names(rig), stored_keys()) == ("cancelled", [], [])


def test_a_run_that_is_cancelled_in_a_stuck_read_leaves_no_unconfirmed_send(make_bus, stuck_run):
    rig = make_bus(Category)
    name_it("A")
    with stuck_run(rig) as run:
        wait_until(stored_keys)
        cancel_run(rig.bus.runs.get(), "Ann")
        run.result(60)
    assert (names(rig), stored_keys()) == ([], [])
    assert "Cancelled by Ann" in rig.bus.runs.get().log


@BOTH_KINDS
def test_a_run_that_never_reached_kafka_is_not_in_doubt(make_bus, pool, sends):
    rig = make_bus(Category, sends=sends, timeout=1)
    rig.bus.cluster.bootstrap_servers = f"127.0.0.1:{free_port()}"
    rig.bus.cluster.save()
    name_it("A")
    assert (start_run(rig, pool).result(60).status, stored_keys()) == ("failed", [])


class Hooked(ExportHandler):
    def before_object(self, change):
        return True


@BOTH_KINDS
@pytest.mark.parametrize(
    ("source", "handler", "is_early"),
    [({}, None, True), ({"filter": {"name": "A"}}, None, False), ({}, Hooked, False)],
    ids=["plain", "filter", "hook"],
)
def test_the_keys_are_stored_early_only_without_a_filter_and_hooks(
    make_bus, pool, monkeypatch, sends, source, handler, is_early
):
    start, started = session.start, []
    monkeypatch.setattr(session, "start", lambda *arguments: started.append(True) or start(*arguments))
    rig = make_bus((Category, source), handler=handler, sends=sends)
    name_it("A")
    assert (start_run(rig, pool).result(60).exported, bool(started)) == (1, is_early)


def test_keys_outside_a_filter_are_never_stored(make_bus, stuck_run):
    rig = make_bus((Category, {"filter": {"name": "public"}}))
    name_it("public", pk=1)
    name_it("private", pk=2)
    with stuck_run(rig, "exchange_outgoingmessage", "SHARE") as run:
        assert stored_keys() == [["1"]]
    assert run.result(60).exported == 1


def test_a_busy_pool_lends_no_second_connection_to_a_read(make_bus, stuck_run, pool):
    rig = make_bus(Category)
    name_it("A")
    with ExitStack() as others:
        for _ in range(3):
            others.enter_context(closing(pool.connection(others))).ensure_connection()
        with stuck_run(rig) as run:
            time.sleep(0.5)
            assert stored_keys() == []
    assert run.result(60).status == "finished"
