"""A run as a whole: its order, its journal, and how it ends."""

import datetime as dt
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.utils import timezone
from django_q.models import Schedule

from exchange import tasks
from exchange.errors import ExchangeError
from exchange.handlers import ExportHandler
from exchange.kafka import producer
from exchange.models import Cluster, ExportRun, MessageHash, OutgoingMessage, Retention
from exchange.outgoing.exporter import export
from exchange.outgoing.requests import cancel_run
from tests.sample.models import Article, Category, Product
from tests.support import wait_until
from tests.support.buses import sql


def categories(count):
    Category.objects.bulk_create(Category(pk=pk, name=str(pk)) for pk in range(1, count + 1))


def elsewhere(function):
    """Runs the function to its end on another connection, as a concurrent writer would."""

    def run():
        try:
            return function()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


class Prefixed(ExportHandler):
    """Lets several models share a topic, whose one partition then shows their order."""

    def message_key(self, change):
        return f"{change.source.model.__name__}:{change.key}"


@pytest.fixture
def clients(monkeypatch):
    """The configuration of each Kafka producer that is created."""
    created, real = [], producer.confluent_kafka.Producer
    monkeypatch.setattr(producer.confluent_kafka, "Producer", lambda config: created.append(config) or real(config))
    return created


def test_sources_go_in_order_over_threads_with_one_producer(make_bus, clients):
    seen = []

    class Watching(Prefixed):
        def before_batch(self, batch):
            seen.append((threading.get_ident(), self, len(batch.changes)))
            if batch.source.model is Category and len(seen) <= 3:
                self.context["together"].wait(30)

        def before_bus(self, run):
            self.context["together"] = threading.Barrier(3)

    rig = make_bus((Product, {"order": 2}), (Category, {"order": 1, "batch_size": 10}), handler=Watching, threads=3)
    Product.objects.bulk_create(Product(name="p") for _ in range(260))
    categories(95)
    run = rig.export()

    assert [key.partition(":")[0] for key, _ in rig.messages()] == ["Category"] * 95 + ["Product"] * 260
    assert sorted(size for *_, size in seen) == [5, *[10] * 10, 250]
    assert len({thread for thread, *_ in seen[:3]}) == len({handler for _, handler, _ in seen[:3]}) == 3
    assert len(clients) == 1
    assert (run.total, run.exported, run.started_by) == (355, 355, "test")


def test_one_thread_means_the_callers_own(make_bus):
    threads = set()

    class Watching(ExportHandler):
        def before_batch(self, batch):
            threads.add(threading.current_thread())

    rig = make_bus((Category, {"batch_size": 1}), handler=Watching)
    categories(3)
    rig.export()
    assert threads == {threading.current_thread()}


def test_with_nothing_registered_only_a_persons_run_is_recorded(make_bus, clients):
    rig = make_bus(Category)
    tasks.export_bus(rig.bus.pk)
    assert not ExportRun.objects.exists()
    call_command("exchange_export", rig.bus.name)
    assert ExportRun.objects.get().status == "finished"
    assert clients == []


def test_the_journal_says_where_each_message_is(make_bus, topic):
    rig = make_bus(Category, topic=topic)
    categories(10)
    rig.export()
    journal = {(m.key, m.topic, m.partition, m.offset, str(m.message_id)) for m in rig.bus.messages.all()}
    assert journal == {
        (r.key.decode(), topic, r.partition, r.offset, r.headers["ce_id"].decode()) for r in rig.records()
    }
    assert len(journal) == 10


@pytest.mark.postgres
def test_a_transaction_that_commits_after_a_run_is_not_lost(make_bus, other_connection):
    rig = make_bus(Category)
    categories(1)
    late = other_connection()
    late.set_autocommit(False)
    sql("UPDATE sample_category SET name = 'late' WHERE id = 1", on=late)
    Category.objects.create(pk=2, name="2")
    rig.export()
    assert rig.state()["1"]["name"] == "1"
    late.commit()
    rig.export()
    assert rig.state()["1"]["name"] == "late"


def test_a_change_during_its_own_batch_is_sent_by_the_next_run(make_bus):
    class Racing(ExportHandler):
        def before_batch(self, batch):
            elsewhere(lambda: Category.objects.filter(name="1").update(name="newer"))

    rig = make_bus(Category, handler=Racing)
    categories(1)
    rig.export()
    rig.export()
    assert [value["name"] for _, value in rig.messages()] == ["1", "newer"]


@pytest.mark.postgres
def test_a_child_never_precedes_a_parent_created_during_the_run(make_bus):
    class Racing(Prefixed):
        def before_source(self, source):
            if source.model is Product and not Category.objects.filter(pk=2).exists():
                elsewhere(lambda: Product.objects.update(category=Category.objects.create(pk=2, name="new")))

    rig = make_bus(Category, Product, handler=Racing)
    categories(1)
    Product.objects.create(pk=1, name="p", category_id=1)
    rig.export()
    rig.export()
    assert [(key, value.get("category_id")) for key, value in rig.messages()] == [
        ("Category:1", None),
        ("Product:1", 1),
        ("Category:2", None),
        ("Product:1", 2),
    ]


@pytest.mark.postgres
def test_a_column_retyped_during_the_run_gives_no_tombstones(make_bus):
    class Retyping(ExportHandler):
        def after_batch(self, batch):
            if not self.context:
                self.context["done"] = True
                elsewhere(lambda: sql("ALTER TABLE sample_category ALTER name TYPE varchar(100) USING name || ''"))

    rig = make_bus((Category, {"batch_size": 2}), handler=Retyping)
    categories(6)
    run = rig.export()
    assert [value["name"] for _, value in rig.messages()] == list("123456")
    assert "starts again" in run.log
    assert run.total == run.exported == 6


def test_a_failure_stops_the_run_and_keeps_what_was_not_sent(make_bus, caplog):
    class Failing(Prefixed):
        def message_value(self, change):
            return {"inverse": 1 / (change.key - 4)}

    rig = make_bus((Category, {"batch_size": 2}), Product, handler=Failing, name="shop")
    for pk in range(1, 7):
        Category.objects.create(pk=pk, name="c")
    Product.objects.create(pk=1, name="p")
    with pytest.raises(CommandError, match=r"sample\.Category 4: ZeroDivisionError"):
        call_command("exchange_export", "shop")

    assert list(rig.state()) == ["Category:1", "Category:2", "Category:3"]
    assert rig.waiting() == 4
    assert rig.statuses() == ["exported"] * 3 + ["export_failed"]
    assert "in message_value" in ExportRun.objects.get(status="failed").error
    assert [r.name for r in caplog.records if r.exc_info] == ["exchange.bus.shop"]


def test_a_cancelled_run_stops_before_its_next_batch(make_bus):
    class Cancelling(ExportHandler):
        def after_batch(self, batch):
            cancel_run(ExportRun.objects.get(), "operator")

    rig = make_bus((Category, {"batch_size": 2}), handler=Cancelling)
    categories(5)
    run = rig.export(expect="cancelled")
    assert (len(rig.messages()), rig.waiting(), run.cancelled_by) == (2, 3, "operator")


def test_a_time_out_of_django_q_is_recorded_and_passed_on(make_bus):
    class Slow(ExportHandler):
        def before_object(self, change):
            raise SystemExit("Task exceeded maximum timeout value")

    rig = make_bus(Category, handler=Slow, on_error="set_aside")
    categories(1)
    with pytest.raises(SystemExit):
        rig.export()
    assert "maximum timeout" in ExportRun.objects.get(status="failed").error
    assert rig.waiting() == 1


def test_each_source_is_logged_with_its_count(make_bus, caplog):
    rig = make_bus(Category, name="shop")
    categories(3)
    run = rig.export()
    lines = ["sample.Category: started, 3 to send", "sample.Category: ended, 3 done"]
    assert caplog.record_tuples == [("exchange.bus.shop", logging.INFO, line) for line in lines]
    assert [line.partition(" ")[2] for line in run.log.splitlines()] == lines


def test_an_unreachable_broker_fails_the_run_and_loses_nothing(make_bus):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = Cluster.objects.create(name="down", bootstrap_servers=f"127.0.0.1:{closed.getsockname()[1]}")
        rig = make_bus(Category, cluster=down, timeout=1)
        categories(2)
        with pytest.raises(CommandError, match=r'cluster "down".*Connection refused'):
            call_command("exchange_export", rig.bus.name)
    rig.set(cluster=Cluster.objects.get(name="test"), timeout=30)
    rig.export()
    assert len(rig.state()) == 2


@pytest.mark.kafka
def test_a_missing_topic_fails_the_run_and_loses_nothing(make_bus):
    rig = make_bus(Category, topic="never-created", timeout=2)
    categories(2)
    assert 'topic "never-created" is not available' in rig.export(expect="failed").error
    assert rig.waiting() == 2


@pytest.mark.parametrize(("fields", "message"), [({"enabled": False}, "disabled"), ({"paused": True}, "paused")])
def test_a_bus_that_is_off_does_not_run(make_bus, fields, message):
    rig = make_bus(Category, **fields)
    categories(1)
    tasks.export_bus(rig.bus.pk)
    with pytest.raises(CommandError, match=message):
        call_command("exchange_export", rig.bus.name)
    assert rig.waiting() == 1


def test_a_run_refuses_to_send_what_may_roll_back(make_bus):
    rig = make_bus(Category)
    with transaction.atomic(), pytest.raises(ExchangeError, match="inside a transaction"):
        export(rig.bus)


def test_reads_ignore_filtering_managers_and_replicas(make_bus, settings):
    class Replicas:
        def db_for_read(self, model, **hints):
            return "replica"

    class Counting(ExportHandler):
        def message_value(self, change):
            return [change.object.sku, Category.objects.count()]

    rig = make_bus(Article, handler=Counting)
    Article.objects.create(pk=1, sku="hidden", hidden=True)
    settings.DATABASE_ROUTERS = [Replicas()]
    rig.export()
    assert rig.state() == {"1": ["hidden", 0]}


def test_a_bus_keeps_its_schedule_in_step(make_bus):
    bus = make_bus().bus
    schedules = Schedule.objects.filter(func="exchange.tasks.export_bus")
    assert schedules.values_list("schedule_type", "minutes").get() == (Schedule.MINUTES, 1)
    bus.schedule_cron = "0 3 * * *"
    bus.save()
    assert (schedules.get().cron, schedules.get().next_run.hour) == ("0 3 * * *", 3)
    bus.enabled = False
    bus.save()
    assert not schedules.exists()


@pytest.mark.once
def test_schedules_fire_through_a_real_qcluster(make_bus, manage):
    call_command("migrate", verbosity=0)
    rig = make_bus(Category)
    expired = timezone.now() - dt.timedelta(days=4)
    MessageHash.objects.create(source=rig.bus.sources.get(), key="old", digest=b"", created_at=expired)
    categories(2)
    manage("qcluster")
    run = wait_until(ExportRun.objects.filter(status="finished").first, timeout=100)
    assert (run.started_by, len(rig.state())) == ("", 2)
    wait_until(lambda: not MessageHash.objects.exists())


def test_clean_up_applies_retention_and_keeps_what_is_unsent(make_bus):
    rig = make_bus(Category, idempotent=True)
    categories(2)
    rig.export()
    Category.objects.update(name="unsent")
    Category.objects.update(name="still unsent")

    def clean_up_after(days):
        then = timezone.now() - dt.timedelta(days=days, minutes=1)
        for rows in (
            MessageHash.objects,
            OutgoingMessage.objects,
            ExportRun.objects,
            rig.bus.sources.get().registrations,
        ):
            rows.update(created_at=then)
        call_command("exchange_cleanup")
        return [model.objects.count() for model in (MessageHash, OutgoingMessage, ExportRun)]

    assert clean_up_after(2) == [2, 2, 1]
    assert clean_up_after(3) == [0, 2, 1]
    Retention.objects.update(outgoing_days=30)
    assert clean_up_after(7) == [0, 2, 1]
    assert clean_up_after(30) == [0, 0, 0]
    assert rig.waiting() == 2
    rig.export()
    assert {value["name"] for value in rig.state().values()} == {"still unsent"}
