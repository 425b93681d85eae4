"""Saving and deleting a bus do not block the host's tables."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest
from django.db import connection, transaction

from exchange import db
from exchange.capture import triggers
from exchange.db.postgresql import altering
from exchange.errors import TableBusy
from exchange.models import Bus, Registration, Source
from exchange.transfer.whole import apply_file
from tests.admin.pages import bus_form, url
from tests.sample.models import Article, Category, Tag
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

BOTH = ("sample.Category", "sample.Tag")


@contextmanager
def in_thread(work):
    def run():
        try:
            return work()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(run)


@pytest.fixture
def busy_tag(other_connection):
    """`busy_tag()` gives a writer with an open transaction on the table of tags."""

    def hold():
        writer = other_connection()
        sql("BEGIN; INSERT INTO sample_tag (name) VALUES ('slow')", on=writer)
        return writer

    return hold


@pytest.fixture
def waiting(monkeypatch):
    """An event that is set once an edit has found a table busy, and begun to wait for it."""
    event, wait_out = threading.Event(), altering._wait_out
    monkeypatch.setattr(altering, "_wait_out", lambda *arguments: event.set() or wait_out(*arguments))
    return event


def categories_are_free():
    return not sql("SELECT 1 FROM pg_locks WHERE relation = 'sample_category'::regclass")


@pytest.fixture(params=["admin", "file"])
def save_both(request, cluster, admin_client, tmp_path):
    if request.param == "admin":
        return lambda: admin_client.post(url(Bus, "add"), bus_form(cluster, *({"model": m} for m in BOTH), topic="a.*"))
    path = tmp_path / "buses.json"
    buses = [{"name": "both", "cluster": cluster.name, "topic": "a.*"}]
    path.write_text(json.dumps({"version": 1, "buses": buses, "sources": [{"bus": "both", "model": m} for m in BOTH]}))
    return lambda: apply_file(path)


def test_an_edit_holds_no_table_while_it_waits_for_another(save_both, busy_tag, waiting):
    writer = busy_tag()
    with in_thread(save_both) as saving:
        assert waiting.wait(30)
        assert categories_are_free()
        sql("INSERT INTO sample_category (name) VALUES ('no deadlock'); COMMIT", on=writer)
        saving.result()
    assert (Source.objects.count(), triggers.problems()) == (2, [])


def test_a_deletion_holds_no_table_while_it_waits_for_another(make_bus, busy_tag, waiting):
    bus, writer = make_bus(Category, Tag).bus, busy_tag()
    with in_thread(bus.delete) as deleting:
        assert waiting.wait(30)
        assert categories_are_free()
        sql("COMMIT", on=writer)
        deleting.result()
    assert (db.triggers().installed(), Registration.objects.count()) == (set(), 0)


def test_a_transaction_that_has_locked_one_table_does_not_wait_out_another(make_bus, busy_tag):
    def save():
        with transaction.atomic():
            for model in BOTH:
                bus.sources.create(model=model)

    bus, writer = make_bus().bus, busy_tag()
    with in_thread(save) as saving:
        wait_until(lambda: saving.done() or not categories_are_free())
        # If the edit went on waiting, this writer would be the victim of a deadlock.
        sql("INSERT INTO sample_category (name) VALUES ('no deadlock')", on=writer)
        with pytest.raises(TableBusy, match="sample_tag"):
            saving.result(5)
    assert not Source.objects.exists()


@pytest.mark.parametrize("own_transaction", [False, True])
def test_a_key_changes_under_a_strict_role(make_bus, other_connection, waiting, own_transaction):
    def save():
        sql("SET default_transaction_isolation = serializable; SET statement_timeout = 200")
        source.key_fields = ["sku"]
        with transaction.atomic() if own_transaction else nullcontext():
            source.save()
            return sql("SHOW statement_timeout")

    source, writer = make_bus(Article).bus.sources.get(), other_connection()
    Article.objects.create(pk=1, sku="early")
    sql("BEGIN; UPDATE sample_article SET id = 2", on=writer)
    with in_thread(save) as saving:
        assert waiting.wait(30)
        sql("COMMIT", on=writer)
        assert saving.result() == [("200ms",)]
    Article.objects.update(title="new")
    assert set(Registration.objects.values_list("via", "key")) == {("<id", "1"), ("<id", "2"), ("", "early")}
