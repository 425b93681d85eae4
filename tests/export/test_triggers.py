"""Triggers are found missing, repaired and removed, all without blocking the host's writers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import TestCase

from exchange import db
from exchange.api import without_capture
from exchange.capture import triggers
from exchange.db.postgresql import altering
from exchange.errors import TableBusy
from exchange.models import Bus, Cluster, Registration, Source
from tests.sample.models import Category, Legacy, Product
from tests.support import wait_until
from tests.support.buses import sql


def drop(name):
    sql(f"DROP TRIGGER {name}_insert" + (" ON sample_category" if connection.vendor == "postgresql" else ""))


def disable(name):
    sql("ALTER TABLE sample_category DISABLE TRIGGER USER")


def replace(name):
    sql(f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (drop, "missing"),
        pytest.param(disable, "disabled", marks=pytest.mark.postgres),
        pytest.param(replace, "outdated", marks=pytest.mark.postgres),
    ],
)
def test_damage_is_reported_and_a_run_mends_it(make_bus, damage, word):
    rig = make_bus(Category)
    damage(*db.triggers().installed())
    with pytest.raises(CommandError, match=f"sample_category are {word}"):
        call_command("exchange_triggers")
    assert word in rig.export().log
    call_command("exchange_triggers")
    Category.objects.create(name="captured")
    assert rig.waiting() == 1


@pytest.mark.postgres
def test_a_key_that_becomes_a_date_has_one_text_before_any_mend(make_bus, other_connection):
    rig = make_bus()
    sql('CREATE TABLE "Legacy Table" (id text, name text)')
    try:
        rig.bus.sources.create(model=Legacy._meta.label)
        sql('ALTER TABLE "Legacy Table" ALTER id TYPE date USING id::date')
        sql("""SET DateStyle = 'German'; INSERT INTO "Legacy Table" VALUES ('2024-02-03')""", on=other_connection())
        assert Registration.objects.get().key == "2024-02-03"
    finally:
        sql('DROP TABLE "Legacy Table"')


def test_removed_triggers_stay_removed_until_they_are_mended(make_bus):
    rig = make_bus(Product)
    call_command("exchange_triggers", "--remove")
    rig.export()
    call_command("migrate", verbosity=0)
    assert db.triggers().installed() == set()
    call_command("exchange_triggers", "--mend")
    Product.objects.create(name="captured")
    assert rig.waiting() == 1


def test_a_model_without_a_table_is_reported_and_holds_nothing_back(make_bus, make_topic):
    prefix = make_topic()
    topic = make_topic(f"{prefix}.category")
    rig = make_bus(Legacy, Category, topic=f"{prefix}.*")
    assert "no table Legacy Table" in triggers.problems()[0].text
    Category.objects.create(name="c")
    rig.export()
    assert len(rig.records(topic)) == 1


@pytest.mark.postgres
def test_installing_gives_way_to_writers_of_a_busy_table(make_bus, other_connection, monkeypatch):
    def install():
        try:
            bus.sources.create(model="sample.Category")
        finally:
            connection.close()

    monkeypatch.setattr(altering, "_PATIENCE", 1)
    bus, long_transaction = make_bus().bus, other_connection()
    long_transaction.set_autocommit(False)
    sql("INSERT INTO sample_category (name) VALUES ('slow')", on=long_transaction)
    with ThreadPoolExecutor(1) as pool:
        installing = pool.submit(install)
        wait_until(lambda: sql("SELECT 1 FROM pg_locks WHERE relation = 'sample_category'::regclass AND NOT granted"))
        # Behind a plain CREATE TRIGGER this would wait for as long as the long transaction lasts.
        Category.objects.create(name="quick")
        assert isinstance(installing.exception(), TableBusy)
    assert not Source.objects.exists()


def test_a_flush_leaves_no_trigger_and_no_registration(make_bus):
    make_bus(Category)
    Category.objects.create(name="before")
    call_command("flush", interactive=False)
    Category.objects.create(name="after")
    assert (db.triggers().installed(), Registration.objects.count()) == (set(), 0)


def test_loaddata_loads_rows_and_their_source_together(make_bus, tmp_path):
    rig = make_bus()
    rows = [
        {"model": "sample.product", "pk": 1, "fields": {"name": "before the source", "category": 1}},
        {"model": "exchange.source", "pk": 1, "fields": {"bus": rig.bus.pk, "model": "sample.Product"}},
        {"model": "sample.product", "pk": 2, "fields": {"name": "after the source"}},
        {"model": "sample.category", "pk": 1, "fields": {"name": "c"}},
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    call_command("loaddata", tmp_path / "rows.json")
    assert triggers.problems() == []
    rig.export()
    assert list(rig.state()) == ["2"]


@pytest.fixture
def address(request, bootstrap_servers, topic, read_topic):
    request.cls.servers, request.cls.topic, request.cls.read = bootstrap_servers, topic, staticmethod(read_topic)


@pytest.mark.usefixtures("address")
class HostsOwnTest(TestCase):
    def test_capture_and_export_work_inside_its_transaction(self):
        Product.objects.create(name="earlier", category=Category.objects.create(name="c"))
        cluster = Cluster.objects.create(name="test", bootstrap_servers=self.servers)
        bus = Bus.objects.create(name="shop", cluster=cluster, topic=self.topic, threads=2)
        bus.sources.create(model="sample.Product", batch_size=1)
        with without_capture():
            Product.objects.create(name="muted")
        Product.objects.bulk_create([Product(name="a"), Product(name="b")])
        call_command("exchange_export", "shop")
        assert len(self.read(self.topic)) == 2
        Product.objects.create(name="the test can still write")
