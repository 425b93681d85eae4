"""Code and triggers of different releases, and columns that a trigger cannot read."""

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import connection, transaction

from exchange import db
from exchange.capture import triggers
from exchange.db import capture
from exchange.db.postgresql import function
from exchange.db.sqlite import triggers as sqlite
from exchange.models import Registration, Source
from tests.sample.models import Category, Legacy
from tests.support.buses import sql


def install_version(make_bus, number):
    with pytest.MonkeyPatch.context() as patch:
        for module in (function, sqlite):
            patch.setattr(module, "VERSION_MARK", capture.VERSION_MARK.replace(str(capture.VERSION), str(number)))
        return make_bus((Category, {"children": ["products"]})).bus


def test_migrate_upgrades_older_triggers(make_bus):
    install_version(make_bus, capture.VERSION - 1)
    assert ["outdated" in problem.text for problem in triggers.problems()] == [True, True]
    call_command("migrate", verbosity=0)
    assert triggers.problems() == []


@pytest.mark.postgres
def test_an_upgrade_waits_for_no_writer(make_bus, other_connection):
    install_version(make_bus, capture.VERSION - 1)
    sql("BEGIN; INSERT INTO sample_category (name) VALUES ('slow')", on=other_connection())
    assert len(triggers.repair()) == 2


def test_newer_triggers_are_left_alone_until_their_source_goes(make_bus):
    bus = install_version(make_bus, capture.VERSION + 1)
    source = bus.sources.get()
    source.children = []
    source.save()
    call_command("migrate", verbosity=0)
    assert triggers.repair() == []
    assert len(db.triggers().newer()) == 2
    bus.delete()
    assert db.triggers().installed() == set()


def test_no_trigger_is_installed_before_the_queue_exists(make_bus):
    bus = make_bus().bus
    with transaction.atomic():
        sql("ALTER TABLE exchange_queue RENAME TO not_yet")
        bus.sources.create(model="sample.Category")
        Category.objects.create(name="still writable")
        assert "migrations" in triggers.problems()[0].text
        transaction.set_rollback(True)


@pytest.mark.postgres
@pytest.mark.parametrize("parent", ["", "INHERITS (ancestor)"])
def test_a_generated_key_is_watched_if_stored_and_refused_if_virtual(make_bus, tables, parent):
    generated = "id integer GENERATED ALWAYS AS (length(name))"
    sql(f'CREATE TABLE ancestor (); CREATE TABLE "Legacy Table" (name text, {generated} STORED) {parent}')
    bus = make_bus(Legacy).bus
    sql("""INSERT INTO "Legacy Table" VALUES ('abc')""")
    assert Registration.objects.get().key == "3"
    if connection.pg_version < 180000:
        return  # Virtual columns came with PostgreSQL 18.

    sql(f'ALTER TABLE "Legacy Table" DROP id, ADD {generated} VIRTUAL')
    for repair in (False, True):
        Registration.objects.all().delete()
        if repair:
            triggers.repair()
        sql("""INSERT INTO "Legacy Table" VALUES ('a'), ('ab'); DELETE FROM "Legacy Table" WHERE name = 'a'""")
        assert set(Registration.objects.values_list("via", flat=True)) == {Registration.EVERYTHING}
    assert "virtual generated column" in triggers.problems()[0].text
    bus.sources.get().delete()
    for attempt in (Source.full_clean, Source.save):
        with pytest.raises(ValidationError, match="virtual generated column, and this source needs id"):
            attempt(Source(bus=bus, model="sample.Legacy"))
    assert db.triggers().installed() == set()
