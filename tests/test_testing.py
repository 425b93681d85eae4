"""The helpers in `exchange.testing`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from django.core import mail
from django.db import connection, transaction

from exchange import handlers
from exchange.api import ExchangeError, enqueue, publish
from exchange.handlers import NULL, Decline, ExportHandler, ImportHandler
from exchange.models import Bus, Cluster, Handler, Subscription
from exchange.outgoing import backfill
from exchange.testing import deliver, run_export, run_import
from tests.sample.models import Category, Product, Tag
from tests.support.processes import CHECKOUT


@pytest.fixture
def cluster(db):
    """A cluster at an address where nothing listens."""
    return Cluster.objects.create(name="nowhere", bootstrap_servers="127.0.0.1:1")


@pytest.fixture
def row_of(monkeypatch, db):
    def register(cls):
        monkeypatch.setitem(handlers.registry.classes, cls.__name__, cls)
        return Handler.objects.create(name=cls.__name__, implementation=cls.__name__)

    return register


@pytest.fixture
def make_bus(cluster, row_of):
    def make(handler=None, **fields):
        bus = Bus.objects.create(
            name="out", cluster=cluster, topic="shop.*", handler=handler and row_of(handler), **fields
        )
        bus.sources.create(model="sample.Category", order=1, batch_size=2)
        bus.sources.create(model="sample.Product", order=2)
        return bus

    return make


@pytest.fixture
def subscribe(cluster, row_of):
    def make(handle, **fields):
        handler = row_of(type("Under", (ImportHandler,), {"handle": lambda _self, message: handle(message)}))
        return Subscription.objects.create(
            **{"name": "in", "cluster": cluster, "topic": "t", "handler": handler} | fields
        )

    return make


@pytest.fixture
def replica(cluster):
    topics = {"shop.product": {"model": "sample.Product"}, "shop.category": {"model": "sample.Category"}}
    handler = Handler.objects.create(name="models", implementation="models", parameters={"topics": topics})
    return Subscription.objects.create(name="in", cluster=cluster, topic="shop.*", handler=handler)


def test_the_manual_s_examples_pass_in_a_project_of_their_own(tmp_path, spawn):
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/testing.md").read_text(), re.DOTALL)
    app = tmp_path / "teams"
    app.mkdir()
    (app / "__init__.py").touch()
    (app / "exchange_handlers.py").write_text(blocks[0])
    for number, block in enumerate(blocks[1:]):
        (app / f"test_{number}.py").write_text(block)
    database = {name: connection.settings_dict[name] for name in ("ENGINE", "HOST", "PORT", "USER", "PASSWORD")}
    # On SQLite Django's default applies: a database in memory.
    database["NAME"] = f"{Path(connection.settings_dict['NAME']).name}_{tmp_path.stat().st_ino}"
    apps = ["django.contrib.contenttypes", "django.contrib.auth", "django_q", "exchange", "teams"]
    settings = {"SECRET_KEY": "test", "INSTALLED_APPS": apps, "DATABASES": {"default": database}}
    settings["Q_CLUSTER"] = {"orm": "default", "timeout": 60, "retry": 120}
    (tmp_path / "project.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))

    command = (sys.executable, "-m", "pytest", "--ds=project", "--no-migrations", "teams")
    child = spawn(*command, cwd=tmp_path, env={"PYTHONPATH": str(CHECKOUT)}, stdout=subprocess.PIPE)
    output = child.communicate()[0]

    assert child.returncode == 0, output
    assert f"{''.join(blocks).count('def test_')} passed" in output


def test_a_run_gives_its_messages_in_order_and_only_once(make_bus):
    make_bus(threads=3, key_serde="long")
    product = Product.objects.create(name="Tea", price="9.50")
    Category.objects.bulk_create(Category(name=name) for name in "abc")
    publish("out", {"paid": True}, topic_suffix="paid", headers={"trace": "é", "flag": None})

    *categories, sent, event = run_export("out")

    assert sorted(message.value["name"] for message in categories) == ["a", "b", "c"]
    assert (sent.topic, sent.key, sent.raw_key) == ("shop.product", product.pk, product.pk.to_bytes(8))
    assert (sent.value["price"], sent.headers["ce_type"]) == ("9.50", "sample.product")
    assert (event.topic, event.key, event.value) == ("shop.paid", NULL, {"paid": True})
    assert (event.headers["trace"], event.headers["flag"]) == ("é", None)
    assert run_export("out") == []


def test_repeats_are_cancelled_and_a_backfill_goes_to_its_end(make_bus, monkeypatch):
    bus = make_bus(idempotent=True)
    Category.objects.bulk_create(Category(name=name) for name in "abc")
    run_export("out")
    Category.objects.update(name="a")
    assert len(run_export("out")) == 2

    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 2)
    backfill.start_backfill(bus, "test")
    assert len(run_export("out")) == 3


def test_hooks_get_metadata_and_may_write_or_cancel(make_bus):
    class Marks(ExportHandler):
        def before_bus(self, run):
            return not Tag.objects.exists()

        def after_object(self, change, metadata):
            Tag.objects.create(name=f"{metadata.topic} {metadata.offset} {metadata.timestamp.year > 2000}")

    make_bus(Marks)
    Category.objects.create()
    run_export("out")
    Category.objects.create()

    assert Tag.objects.get().name == "shop.category 0 True"
    assert run_export("out") == []


def test_a_reading_hook_that_writes_fails_and_the_test_goes_on(make_bus):
    class Writes(ExportHandler):
        def message_value(self, change):
            return Tag.objects.create(name="written").pk

    make_bus(Writes)
    Category.objects.create()

    with pytest.raises(ExchangeError, match=r"read-?only") as raised:
        run_export("out")

    assert raised.value.__cause__ is not None
    assert Tag.objects.get_or_create(name="written")[1]


def test_a_message_that_the_producer_would_refuse_fails(make_bus):
    bus = make_bus()
    Product.objects.create(name="x" * 1_000_000)
    with pytest.raises(ExchangeError, match=r"message\.max\.bytes"):
        run_export("out")

    bus.kafka_options = {"message.max.bytes": 2_000_000}
    bus.save()
    assert len(run_export("out")) == 1


def test_the_handler_gets_the_message_as_from_kafka(subscribe):
    seen = []
    subscribe(seen.append, topic="t.*", key_serde="integer")

    outcome = deliver("in", {"n": 1}, key=7, headers={"trace": "é"}, topic="t.a")
    deliver("in", NULL, topic="t.a")

    first, second = seen
    assert (outcome.id, outcome.status, outcome.text) == (first.id, "processed", "")
    assert (first.key, first.value, first.headers, first.topic, first.offset) == (7, {"n": 1}, {"trace": "é"}, "t.a", 0)
    assert (second.key, second.value, second.offset) == (NULL, NULL, 1)


def test_a_failure_is_undone_holds_its_key_and_ends_as_a_dead_letter(subscribe):
    def handle(message):
        Tag.objects.create(name="written")
        raise Decline("Not for us") if message.value == "unwanted" else ValueError(f"attempt {message.attempt}")

    subscribe(handle, max_attempts=2)

    assert deliver("in", "bad", key="k").status == "retrying"
    assert deliver("in", "unwanted", key="k").status == "new"
    dead, declined = run_import("in")

    assert (dead.status, dead.text.splitlines()[0]) == ("dead", "ValueError: attempt 2")
    assert (declined.status, declined.text) == ("processing_cancelled", "Not for us")
    assert not Tag.objects.exists()
    assert run_import("in") == []


def test_sent_messages_are_delivered_and_a_child_waits_for_its_parent(make_bus, replica):
    make_bus()
    Product.objects.create(name="Tea", category=Category.objects.create(name="Drinks"))
    category, product = run_export("out")
    Category.objects.all().delete()
    tombstones = run_export("out")

    assert deliver("in", product).status == "retrying"
    first = deliver("in", category)
    assert [outcome.status for outcome in run_import("in")] == ["processed"]
    assert Product.objects.get().category.name == "Drinks"

    assert [deliver("in", message).status for message in tombstones] == ["retrying", "processed"]
    assert deliver("in", category) == first
    assert not Category.objects.exists()


def test_a_local_queue_is_processed_and_commit_callbacks_are_captured(subscribe, django_capture_on_commit_callbacks):
    done = []
    subscribe(lambda m: transaction.on_commit(lambda: done.append((m.value, m.offset))), cluster=None, topic="")

    with django_capture_on_commit_callbacks(execute=True):
        queued = enqueue("in", 1)
        assert [outcome.id for outcome in run_import("in")] == [queued]
        assert deliver("in", 2).status == "processed"

    assert done == [(1, None), (2, None)]


@pytest.mark.parametrize(
    ("fields", "arguments", "complaint"),
    [
        ({"topic": "t.*"}, {}, "Pass topic="),
        ({}, {"topic": "other"}, "Pass topic="),
        ({"cluster": None}, {"topic": "t"}, "local queue"),
        ({}, {"key": 7}, "takes str, not int"),
        ({"enabled": False}, {}, "is disabled"),
        ({"name": "other"}, {}, "The admin has: other"),
    ],
)
def test_a_message_that_could_never_arrive_is_refused(subscribe, fields, arguments, complaint):
    subscription = subscribe(print, **fields)

    with pytest.raises(ExchangeError, match=complaint):
        deliver("in", 1, **arguments)

    assert not subscription.messages.exists()


def test_it_works_with_real_commits_and_threads(transactional_db, make_bus, replica):
    make_bus(threads=3)
    Category.objects.bulk_create(Category(name=str(number)) for number in range(7))

    assert [deliver("in", message).status for message in run_export("out")] == ["processed"] * 7


def test_it_refuses_to_work_outside_tests(make_bus, replica, monkeypatch):
    make_bus()
    monkeypatch.delattr(mail, "outbox")

    for call in (lambda: run_export("out"), lambda: deliver("in", 1), lambda: run_import("in")):
        with pytest.raises(ExchangeError, match="only in tests"):
            call()
