"""A private PostgreSQL, to which a real dump of the test database goes: restarted, pooled, and as a copy."""

import subprocess
import uuid
from contextlib import ExitStack, closing

import psycopg
import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from exchange import tasks
from exchange.api import publish, register_changes, without_capture
from exchange.models import Handler, MessageHash, Subscription
from scripts.servers import Postgres
from scripts.servers.pgbouncer import PgBouncer
from scripts.servers.postgres import NOT_DURABLE, USER
from scripts.servers.server import HOST
from tests.export.test_runs import categories
from tests.faults.scenes import (
    afters,
    assert_in_step,
    assert_log_is_whole,
    let_deadlines_pass,
    name_it,
    names,
    start_run,
)
from tests.sample.models import Category, Product
from tests.support import wait_until
from tests.support.buses import sql
from tests.support.database import database_url
from tests.support.servers import installed

pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def postgres():
    with installed(Postgres, NOT_DURABLE) as server:
        yield server


@pytest.fixture
def restore(postgres, transactional_db):
    """`restore(through=postgres)` copies the test database, connects this process to the copy, and gives its URL."""
    original = dict(connection.settings_dict)

    def connect(settings):
        connection.close()
        connection.settings_dict.update(settings)

    def copy(through=postgres):
        name = f"copy_{uuid.uuid4().hex}"
        with psycopg.connect(postgres.url, autocommit=True) as client:
            client.execute(f"CREATE DATABASE {name}")
        dump = subprocess.check_output([postgres.programs / "pg_dump", "-Fc", database_url()])
        restoring = [postgres.programs / "pg_restore", "--no-owner", "-1", "-d", f"{postgres.url}?dbname={name}"]
        subprocess.run(restoring, input=dump, check=True)
        connect({"NAME": name, "HOST": HOST, "PORT": through.port, "USER": USER, "PASSWORD": postgres.password})
        return through.url.removesuffix("postgres") + name

    yield copy
    connect(original)


def test_a_worker_outlives_a_crash_of_the_database_in_mid_commit(make_bus, postgres, restore, manage):
    rig = make_bus(Category, idempotent=True, on_error="set_aside", max_attempts=1)
    name_it("A")
    rig.export()
    url = restore()
    name_it("B")
    with ExitStack() as stack:
        blocker = psycopg.connect(url)
        stack.callback(blocker.close)
        blocker.execute("LOCK exchange_outgoingmessage IN SHARE MODE")
        worker = manage("exchange_worker", env={"DATABASE_URL": url})
        wait_until(lambda: names(rig) == ["A", "B"])
        name_it("A")
        connection.close()
        postgres.kill()
    postgres.start()

    wait_until(lambda: not rig.waiting(), timeout=60)
    assert names(rig) == ["A", "B", "A"]
    doubtful = rig.bus.runs.filter(status="in_doubt")
    assert doubtful.count() == 1
    let_deadlines_pass()
    wait_until(lambda: not doubtful.exists())
    assert (worker.poll(), set(rig.statuses())) == (None, {"exported"})


def test_a_change_log_outlives_a_crash_of_the_database_in_mid_commit(make_log, postgres, restore):
    rig = make_log(Category)
    name_it("A")
    url = restore()
    name_it("B")
    with closing(psycopg.connect(url)) as blocker:
        blocker.execute("LOCK exchange_outgoingmessage IN SHARE MODE")
        run = start_run(rig)
        wait_until(lambda: afters(rig) == ["A", "B"])
        name_it("C")
        connection.close()
        postgres.kill()
    run.exception(60)
    postgres.start()

    name_it("D")
    rig.export()
    let_deadlines_pass()
    rig.export()
    assert afters(rig) == list("ABABCDD")
    assert_log_is_whole(rig, 4)


@pytest.fixture
def pgbouncer(postgres):
    with installed(PgBouncer, postgres) as server:
        yield server


def test_everything_works_through_pgbouncer(make_bus, make_handler, pgbouncer, restore, manage, tmp_path):
    categories(30)
    rig = make_bus((Category, {"batch_size": 4}), threads=3, idempotent=True, name="shop")
    embedding = make_bus((Product, {"related": ["category"]}), continuous=False)
    gated = make_handler("gated", folder=str(tmp_path))
    url = restore(through=pgbouncer)

    call_command("exchange_backfill", "shop")
    assert rig.export().exported == 30
    register_changes("shop", Category.objects.all())
    assert rig.export().cancelled == 30
    with without_capture("shop"):
        name_it("30", pk=30)
    assert rig.waiting() == 0

    Product.objects.create(pk=1, name="p", category_id=1)
    embedding.export()
    name_it("renamed")
    embedding.export()
    assert embedding.state()["1"]["category"]["name"] == "renamed"

    rig.set(handler=gated)
    holding = start_run(rig)
    wait_until(lambda: list(tmp_path.iterdir()))
    try:
        tasks.export_bus(rig.bus.pk)
    finally:
        (tmp_path / "open").touch()
    assert (holding.result(60).status, holding.result().exported) == ("finished", 1)

    manage("exchange_worker", env={"DATABASE_URL": url})
    publish("shop", {"name": "event"}, key="30")
    wait_until(lambda: names(rig)[-1] == "event")
    sql("TRUNCATE sample_category CASCADE")
    wait_until(lambda: not rig.waiting())
    assert_in_step(rig)


@pytest.mark.parametrize(("role", "same_identity"), [("moved", True), ("copy", False)])
def test_a_dump_restored_elsewhere_exchanges_nothing_until_it_is_claimed(
    make_bus, restore, settings, role, same_identity
):
    settings.EXCHANGE = {"ENVIRONMENT": "production"}
    rig = make_bus(Category, idempotent=True)
    handler = Handler.objects.create(name="any", implementation="any")
    subscription = Subscription.objects.create(name="in", cluster=rig.bus.cluster, topic="in", handler=handler)
    name_it("A")
    rig.export()

    restore()
    settings.EXCHANGE = {"ENVIRONMENT": "staging"}
    name_it("A")
    tasks.export_bus(rig.bus.pk)
    with pytest.raises(CommandError, match=r'"production".*"staging".*exchange_claim'):
        call_command("exchange_export", rig.bus.name)
    assert (names(rig), rig.waiting()) == (["A"], 1)

    call_command("exchange_claim", role)
    assert not MessageHash.objects.exists()
    assert "Repaired" not in rig.export().log
    before, after = (record.headers for record in rig.records())
    assert after["ce_sequence"] > before["ce_sequence"]
    assert (after["ce_source"] == before["ce_source"]) is same_identity
    assert (Subscription.objects.get().group_id == subscription.group_id) is same_identity
    with pytest.raises(CommandError, match="nothing to claim"):
        call_command("exchange_claim", role)


def test_short_runs_work_through_pgbouncer(make_bus, pgbouncer, restore, make_series):
    rig = make_bus(Category)
    name_it("first")
    restore(through=pgbouncer)
    series = make_series(rig)
    name_it("A")
    assert (series.kind_of_run(lambda: name_it("B")), series.names()) == ("short", ["first", "A", "B"])
