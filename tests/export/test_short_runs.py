"""The short cuts of runs that follow one another, which must never act on an old answer."""

import pytest
from django.db import connection

from exchange import db
from exchange.db.base import Rewritten
from exchange.db.compiled import statement
from exchange.errors import FlowHeld
from exchange.handlers import ExportHandler
from exchange.models import Bus, Cluster, Handler, Installation, Source
from exchange.outgoing.backfill import start_backfill
from exchange.outgoing.setup import take_bus
from tests.sample.models import Category, Product
from tests.support.buses import sql


class Plain(ExportHandler):
    pass


@pytest.fixture
def kept(make_bus):
    """The setup that a worker holds after a run."""
    rig = make_bus(Category, handler=Plain)
    Category.objects.create()
    rig.export()
    setup = take_bus(rig.bus.pk)
    assert take_bus(rig.bus.pk, setup) is setup
    assert (setup.has_chores, setup.may_have_hashes) == (False, False)
    return setup


def test_the_next_run_sees_each_edit(kept):
    def after(model, **fields):
        nonlocal kept
        model.objects.update(**fields)
        kept = take_bus(kept.bus.pk, kept)
        return kept

    assert after(Bus, topic="other").bus.topic == "other"
    assert after(Cluster, bootstrap_servers="127.0.0.1:1").bus.cluster.bootstrap_servers == "127.0.0.1:1"
    assert after(Handler, parameters={"a": 1}).bus.handler.parameters == {"a": 1}
    assert after(Source, exclude=["name"]).sources[0].exclude == ["name"]
    assert str(kept.bus.uid) in after(Installation, uid=kept.bus.uid).ce_source.rpartition("/")[0]


@pytest.mark.parametrize("model", [Bus, Cluster, Installation])
def test_the_next_run_obeys_a_pause(kept, model):
    model.objects.update(paused=True)
    with pytest.raises(FlowHeld):
        take_bus(kept.bus.pk, kept)


def test_the_next_run_fences_one_that_died_meanwhile(kept):
    dead = kept.bus.runs.create(status="running")
    setup = take_bus(kept.bus.pk, kept)
    dead.refresh_from_db()
    assert (dead.status, setup.has_chores) == ("in_doubt", True)
    assert setup.may_have_hashes  # It could have stored one just before.


def test_an_edit_that_is_undone_at_once_is_not_kept(kept, monkeypatch):
    topic, buses = kept.bus.topic, Bus.objects.select_related("cluster", "handler")
    with monkeypatch.context() as patch:
        patch.setattr(Bus.objects, "select_related", lambda *_: (Bus.objects.update(topic="mistake"), buses)[1])
        setup = take_bus(kept.bus.pk)
    assert setup.bus.topic == "mistake"
    Bus.objects.update(topic=topic)
    assert take_bus(kept.bus.pk, setup).bus.topic == topic


def test_the_next_run_sees_a_backfill_and_new_hashes(kept):
    kept.sources[0].hashes.create(key="1", digest=b"")
    kept = take_bus(kept.bus.pk, kept)
    assert (kept.may_have_hashes, kept.has_chores) == (True, False)
    start_backfill(kept.bus, "test")
    assert take_bus(kept.bus.pk, kept).has_chores


@pytest.mark.parametrize("count", [998, 999, 1000])
def test_a_backlog_at_the_edge_of_few_goes_whole(make_bus, count):
    rig = make_bus(Category)
    Category.objects.bulk_create(Category(pk=pk) for pk in range(count))
    Category.objects.filter(pk=0).update(name="twice")
    assert (rig.export().exported, rig.waiting()) == (count, 0)


def test_a_few_changes_of_both_kinds_give_one_message(make_bus):
    product = Product.objects.create(pk=1, name="tea", category=Category.objects.create(pk=2))
    rig = make_bus((Product, {"related": ["category"]}))
    product.save()
    product.category.save()
    assert (rig.export().exported, rig.waiting()) == (1, 0)


@pytest.mark.postgres
def test_reading_in_one_round_trip_keeps_to_the_snapshot(make_bus):
    rig, names = make_bus(Category), statement(Category.objects.values_list("name"))
    source, database = rig.bus.sources.get().pk, db.database()
    before = Category.objects.create(name="before")
    with database.bus_lock(rig.bus.pk, wait=True) as lock:
        snapshot = lock.snapshot()
        Category.objects.create(name="after")
        assert database.read_as_of(snapshot, names) == [[("before",)]]
        assert [row[0] for row in database.few_waiting(source, snapshot)] == [str(before.pk)]
        sql("TRUNCATE sample_category CASCADE")
        with pytest.raises(Rewritten, match="sample_category"):
            database.read_as_of(snapshot, names)


@pytest.mark.postgres
def test_a_run_leaves_no_setting_and_no_warning_on_its_connection(make_bus):
    rig, notices = make_bus(Category), []
    Category.objects.create()
    sql("SET synchronous_commit = on")
    before = sql("SHOW ALL")
    connection.connection.add_notice_handler(notices.append)
    rig.export()
    assert (sql("SHOW ALL"), notices) == (before, [])
    connection.close()
