"""Settings of the host's database or role that are meant for the host's own queries."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from django.db import connection, transaction

from exchange.api import enqueue, publish
from exchange.handlers import ExportHandler, ImportHandler
from exchange.models import Attempt
from exchange.outgoing.backfill import start_backfill
from exchange.verify.verifying import verify
from tests.export.test_large_runs import all_are_large  # noqa: F401
from tests.export.test_runs import categories
from tests.faults.scenes import assert_in_step, name_it, start_run
from tests.sample.models import Category, Product, Tag
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

STRICT_LEVELS = pytest.mark.parametrize("level", ["repeatable read", "serializable"])


@pytest.fixture
def configure(transactional_db):
    """`configure(name=value)` changes the test database's defaults, and connects again."""
    database = connection.ops.quote_name(connection.settings_dict["NAME"])

    def alter(**settings):
        for name, value in settings.items():
            sql(f"ALTER DATABASE {database} SET {name} = '{value}'")
        connection.close()

    yield alter
    sql("SET ROLE NONE; SET statement_timeout = 0")
    sql(f"ALTER DATABASE {database} RESET ALL")
    connection.close()


@STRICT_LEVELS
@pytest.mark.usefixtures("all_are_large")
def test_a_large_run_works_at_a_strict_isolation_level(make_bus, configure, level):
    rig = make_bus((Category, {"batch_size": 1}), idempotent=True, threads=4, on_error="set_aside")
    categories(600)
    configure(default_transaction_isolation=level)
    assert rig.export().exported == 600
    start_backfill(rig.bus, "test")
    assert rig.export().exported == 600
    assert verify(rig.bus, "test").status == "matched"


@STRICT_LEVELS
def test_the_worker_aborts_no_transaction_of_the_host(make_bus, make_queue, configure, worker, caplog, level):
    rig, queue = make_bus(Category, name="shop", idempotent=True), make_queue(name="q")
    configure(default_transaction_isolation=level)
    worker()
    for n in range(100):
        with transaction.atomic():
            name_it(str(Category.objects.count()), pk=n)
            enqueue("q", {"n": n}, key="a")
            name_it("last", pk=n)
    wait_until(lambda: not rig.waiting() and len(queue.effects()) == 100)
    assert_in_step(rig)
    assert queue.effects() == list(range(100))
    assert (Attempt.objects.count(), [r.message for r in caplog.records if r.levelname == "ERROR"]) == (0, [])


def test_no_transaction_of_export_is_serializable(make_bus, configure):
    """Only a serializable transaction can make the host's abort. The test above may miss that by luck."""
    rig = make_bus(Category, name="shop", idempotent=True)
    name_it("A")
    publish("shop", 1)
    configure(default_transaction_isolation="serializable")
    check = "CHECK (current_setting('transaction_isolation') <> 'serializable')"
    tables = [f"exchange_{name}" for name in ("exportrun", "outgoingmessage", "messagehash")]
    for table in tables:
        sql(f"ALTER TABLE {table} ADD CONSTRAINT isolated {check}")
    try:
        assert rig.export().exported == 2
    finally:
        for table in tables:
            sql(f"ALTER TABLE {table} DROP CONSTRAINT isolated")


@STRICT_LEVELS
def test_importers_that_overlap_cost_no_message_an_attempt(make_queue, configure, level):
    both = threading.Barrier(2)

    class Meeting(ImportHandler):
        def handle(self, message):
            Tag.objects.create(name=message.key)
            with suppress(threading.BrokenBarrierError):
                both.wait(2)

    def consume(_):
        with closing(connection):
            feed.consume()

    feed = make_queue(Meeting, name="q", mode="key_shared", max_attempts=1)
    for key in "abcdef":
        enqueue("q", {}, key=key)
    configure(default_transaction_isolation=level)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(consume, range(2)))
    assert feed.statuses() == ["processed"] * 6
    assert sorted(Tag.objects.values_list("name", flat=True)) == list("abcdef")


@pytest.mark.parametrize("is_pooled", [False, True], ids=["alone", "in a worker"])
def test_a_short_statement_timeout_stops_neither_a_read_nor_a_commit(
    make_bus, configure, other_connection, pool, is_pooled
):
    rig = make_bus(Category)
    categories(3)
    blockers = {
        table: other_connection() for table in ("exchange_queue", "sample_category", "exchange_outgoingmessage")
    }
    for table, client in blockers.items():
        sql(f"BEGIN; LOCK {table}", on=client)
    configure(statement_timeout="500ms")
    run = start_run(rig, pool if is_pooled else None)
    outlasted = (
        "SELECT 1 FROM pg_locks WHERE relation = %s::regclass AND NOT granted AND waitstart < now() - interval '0.7s'"
    )
    for table, client in blockers.items():
        wait_until(lambda table=table: run.done() or sql(outlasted, [table]))
        client.close()
    assert run.result(30).error == ""
    assert_in_step(rig)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_short_idle_timeout_stops_no_slow_hook(make_bus, configure, threads):
    class Slow(ExportHandler):
        def before_batch(self, batch):
            time.sleep(0.6)

        after_batch = before_batch

    rig = make_bus((Category, {"batch_size": 1}), handler=Slow, threads=threads)
    categories(2)
    configure(idle_in_transaction_session_timeout="400ms")
    assert rig.export().exported == 2


def test_a_short_idle_timeout_stops_no_slow_import_handler(make_queue, configure):
    class Slow(ImportHandler):
        def handle(self, message):
            time.sleep(0.6)

    feed = make_queue(Slow, name="q")
    enqueue("q", {})
    configure(idle_in_transaction_session_timeout="400ms")
    assert feed.consume().counts == {"processed": 1}


def test_a_run_leaves_no_setting_or_warning_on_its_connection(make_bus, make_queue):
    class Writing(ExportHandler):
        def after_batch(self, batch):
            Tag.objects.create()

    rig, feed = make_bus(Category, name="shop", handler=Writing, idempotent=True), make_queue(name="q")
    name_it("A")
    publish("shop", 1)
    enqueue("q", {"n": 1})
    start_backfill(rig.bus, "test")
    session, notices = connection.connection, []
    session.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    before = sql("SELECT name, setting FROM pg_settings")
    rig.export()
    feed.consume()
    verify(rig.bus, "test")
    assert (connection.connection is session, notices) == (True, [])
    assert sql("SELECT name, setting FROM pg_settings") == before


@pytest.fixture
def hide(configure):
    """After `hide(model)`, every connection has a role that cannot see the row with id 2."""
    role, tables = f"test_kafkabus_{secrets.token_hex(4)}", []
    sql(f"CREATE ROLE {role} IN ROLE pg_read_all_data, pg_write_all_data")

    def restrict(model):
        tables.append(table := model._meta.db_table)
        sql(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY hiding ON {table} USING (id <> 2)")
        configure(role=role)

    yield restrict
    sql("SET ROLE NONE")
    for table in tables:
        sql(f"ALTER TABLE {table} DISABLE ROW LEVEL SECURITY; DROP POLICY hiding ON {table}")
    sql(f"DROP ROLE {role}")


class InPython(ExportHandler):
    def before_object(self, change):
        pass


@pytest.mark.parametrize(
    "options", [{}, {"handler": InPython, "on_error": "set_aside"}, {"threads": 2}], ids=["sql", "python", "threads"]
)
def test_a_row_hidden_by_row_level_security_is_not_sent_as_deleted(make_bus, hide, options):
    rig = make_bus((Category, {"batch_size": 1}), **options)
    categories(2)
    hide(Category)
    assert "row-level security" in rig.export(expect="failed").error.splitlines()[0]
    assert (rig.messages(), rig.waiting()) == ([], 2)


def test_a_short_run_does_not_send_a_hidden_row_as_deleted(hide, start_series):
    rig, series = start_series()
    Category.objects.create(pk=2, name="hidden")
    hide(Category)
    series.reconnect()
    assert "row-level security" in str(series.run())
    assert (len(rig.messages()), rig.waiting()) == (1, 1)


@pytest.mark.parametrize("handler", [None, InPython])
def test_a_hidden_related_row_is_not_sent_as_null(make_bus, hide, handler):
    categories(2)
    rig = make_bus((Product, {"related": ["category"]}), handler=handler)
    Product.objects.create(category_id=2)
    hide(Category)
    assert "row-level security" in rig.export(expect="failed").error.splitlines()[0]
    assert (rig.messages(), rig.waiting()) == ([], 1)


def test_verify_and_a_backfill_fail_on_hidden_rows(make_bus, hide):
    rig = make_bus(Category)
    categories(2)
    rig.export()
    hide(Category)
    verification = verify(rig.bus, "test", repair=True)
    assert (verification.status, "row-level security" in verification.error.splitlines()[0]) == ("failed", True)
    start_backfill(rig.bus, "test")
    assert "row-level security" in rig.export(expect="failed").error.splitlines()[0]
    assert (len(rig.messages()), len(rig.state()), rig.waiting()) == (2, 2, 0)
