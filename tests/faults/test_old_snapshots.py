"""Another client's long transaction keeps vacuum from removing the queue's deleted rows."""

from contextlib import closing

import pytest
from django.db import connection

from exchange.api import publish
from exchange.db import connections
from exchange.models import Event, LeaseRow
from exchange.outgoing.continuous import buses_with_changes, buses_with_leftovers
from tests.faults.scenes import assert_in_step, name_it
from tests.sample.models import Category
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

OTHERS = """
SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
AND pid <> pg_backend_pid() AND application_name <> 'old'
"""
PAGES = """
SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit FROM pg_statio_user_tables WHERE relname = %s
"""
OLD_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL application_name = 'old'"


def pages_read(table):
    """The pages read from the table and its indexes so far. A session reports its counts when it ends."""
    connection.close()
    wait_until(lambda: not sql(OTHERS))
    return sql(PAGES, [table])[0][0]


@pytest.fixture(params=["alone", "in a worker"])
def cost_of(request, pool):
    """`cost_of(rig, table, change)` gives the pages of the table that are read to find one change and send it.

    A worker prepares its statements, and so has other plans.
    """

    def measure(rig, table, change):
        assert sql("SELECT pg_relation_size(%s) / 8192", [table])[0][0] > 200
        before = pages_read(table)
        client = connections.current() if request.param == "alone" else pool.connection(rig)
        with closing(client), connections.as_default(client):
            assert not buses_with_changes([rig.bus.pk], {})
            assert not buses_with_leftovers()
            change()
            assert buses_with_changes([rig.bus.pk], {})
            assert rig.export().exported == 1
        pool.close()
        return pages_read(table) - before

    return measure


@pytest.fixture(params=[(0, -1), (20, 0)], ids=["never vacuumed", "vacuumed when empty"])
def statistics(request, transactional_db):
    """Sets the queues' statistics. If they show pages but no rows, every index looks equally cheap to the planner."""
    tables = ("exchange_queue", "exchange_event", "exchange_change")
    for table in tables:
        sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")  # Autovacuum's reads would be counted too.
        sql(f"TRUNCATE {table}")
        sql("UPDATE pg_class SET relpages = %s, reltuples = %s WHERE oid = %s::regclass", [*request.param, table])
    yield
    for table in tables:
        sql(f"ALTER TABLE {table} RESET (autovacuum_enabled)")


@pytest.mark.parametrize("opening", ["SELECT 1", "SELECT pg_current_xact_id()"], ids=["reader", "writer"])
def test_one_change_reads_few_pages_of_the_queue(make_bus, statistics, cost_of, other_connection, opening):
    rig, unrelated = make_bus(Category), other_connection()
    sql(f"{OLD_SNAPSHOT}; {opening}", on=other_connection())
    sql("SET application_name = 'old'; BEGIN; SELECT pg_current_xact_id()", on=unrelated)
    name_it("A")
    sql(
        "INSERT INTO exchange_queue (id, source_id, keys, size, via, forced, attempts, created_at) "
        "SELECT gen_random_uuid(), source_id, keys, size, via, forced, attempts, created_at "
        "FROM exchange_queue, generate_series(1, 20000)"
    )
    rig.export()
    sql("COMMIT", on=unrelated)
    assert cost_of(rig, "exchange_queue", lambda: name_it("changed")) < 100


def test_one_event_reads_few_pages_too(make_bus, statistics, cost_of, other_connection):
    rig = make_bus(name="orders")
    sql(f"{OLD_SNAPSHOT}; SELECT 1", on=other_connection())
    Event.objects.bulk_create(Event(bus=rig.bus, type="event", value=b"x" * 100) for _ in range(10000))
    rig.export()
    assert cost_of(rig, "exchange_event", lambda: publish("orders", 1)) < 100


def test_one_logged_change_reads_few_pages_too(make_bus, statistics, cost_of, other_connection):
    rig = make_bus(Category, sends="changes")
    sql(f"{OLD_SNAPSHOT}; SELECT 1", on=other_connection())
    sql("INSERT INTO sample_category (id, name) SELECT n, n FROM generate_series(100, 20100) AS n")
    rig.export()
    assert cost_of(rig, "exchange_change", lambda: name_it("changed")) < 100


@pytest.mark.parametrize(("sends", "table"), [("state", "exchange_queue"), ("changes", "exchange_change")])
def test_a_short_run_reads_few_pages_too(make_bus, make_series, pool, statistics, other_connection, sends, table):
    if connection.pg_version < 150000:
        pytest.skip("PostgreSQL 14 publishes a session's counts only some time after the session has ended")
    rig = make_bus(Category, sends=sends)
    sql(f"{OLD_SNAPSHOT}; SELECT 1", on=other_connection())
    sql("DO $$BEGIN FOR n IN 100..20100 LOOP INSERT INTO sample_category (id, name) VALUES (n, n); END LOOP; END$$")
    assert pages_read(table) > sql("SELECT pg_relation_size(%s) / 8192", [table])[0][0] > 200
    series = make_series(rig)

    def pages_read_so_far():
        """The lease's sessions stay, so this waits only for the pool's to end."""
        series.connection.close()
        sessions = [raw.info.backend_pid for raw in pool._idle]
        pool.close()
        wait_until(lambda: not sql("SELECT 1 FROM pg_stat_activity WHERE pid = ANY(%s)", [sessions]))
        return sql(PAGES, [table])[0][0]

    before = pages_read_so_far()
    name_it("changed")
    assert series.kind_of_run() == "short"
    assert 0 < pages_read_so_far() - before < 100


def test_events_behind_a_deleted_one_are_found(make_bus, worker):
    rig = make_bus(name="orders", on_error="set_aside", retry_delay=3600)
    for value in ("x" * 2_000_000, "second"):
        publish("orders", value, key="a")
    worker()
    wait_until(rig.bus.events.filter(attempts=1).exists)
    publish("orders", "other", key="b")
    wait_until(lambda: rig.bus.events.count() == 2 and not LeaseRow.objects.exists())
    rig.bus.events.filter(attempts=1).delete()
    wait_until(lambda: not rig.bus.events.exists())
    assert [value for _, value in rig.messages()] == ["other", "second"]


@pytest.mark.parametrize("savepoint", ["", "SAVEPOINT inner_block;"], ids=["plain", "in a savepoint"])
def test_the_worker_sends_a_transaction_that_commits_after_later_ones(make_bus, worker, other_connection, savepoint):
    rig, late = make_bus(Category), other_connection()
    sql(f"BEGIN; {savepoint} INSERT INTO sample_category (id, name) VALUES (100, 'late')", on=late)
    worker()
    for pk in (1, 2, 3):
        name_it("early", pk)
        wait_until(lambda: not rig.waiting())
    wait_until(lambda: not LeaseRow.objects.exists())  # The worker's next poll has to start from the stored position.
    sql("COMMIT", on=late)
    wait_until(lambda: not rig.waiting())
    assert_in_step(rig)
