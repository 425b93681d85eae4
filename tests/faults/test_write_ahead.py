"""A run stores a batch's keys durably, as an unconfirmed send, before it produces the batch."""

from contextlib import closing, contextmanager

import pytest
from django.db import connection

from exchange.kafka.producer import Producer
from exchange.models import LeaseRow
from exchange.outgoing.requests import cancel_run
from scripts.servers.server import free_port
from tests.faults.scenes import assert_in_step, checking_each_send, cut_the_lock, name_it, names, start_run, stored_keys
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


def test_the_keys_stay_stored_until_the_commit(make_bus, stuck_run):
    rig = make_bus(Category)
    name_it("A")
    with stuck_run(rig, "exchange_outgoingmessage", "SHARE") as run:
        assert (names(rig), stored_keys()) == (["A"], [["1"]])
    assert (run.result(60).status, stored_keys()) == ("finished", [])
    assert_in_step(rig)


@BOTH_KINDS
def test_nothing_is_produced_before_the_keys_are_stored(make_bus, pool, monkeypatch, sends):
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
        cut_the_lock()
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


def test_keys_outside_a_filter_are_never_stored(make_bus, stuck_run):
    rig = make_bus((Category, {"filter": {"name": "public"}}))
    name_it("public", pk=1)
    name_it("private", pk=2)
    with stuck_run(rig, "exchange_outgoingmessage", "SHARE") as run:
        assert stored_keys() == [["1"]]
    assert run.result(60).exported == 1
