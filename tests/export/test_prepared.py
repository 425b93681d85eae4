"""The statement that renders a few objects is prepared on a worker's connections."""

from contextlib import closing

import pytest
from django.db import transaction

from exchange.db import connections
from exchange.db.postgresql import prepared
from exchange.db.postgresql.documents import Renderer
from exchange.db.postgresql.objects import Outdated
from exchange.outgoing import reading
from tests.faults.scenes import assert_in_step, name_it, names, start_run
from tests.sample.models import Category
from tests.support.buses import sql

pytestmark = pytest.mark.postgres


@pytest.fixture
def export(pool, monkeypatch):
    monkeypatch.setattr(prepared.Expiring, "lifetime", 600)

    def run(rig, expect="finished"):
        record = start_run(rig, pool).result(60)
        assert record.status == expect, record.error
        return record

    return run


def on_every_connection(pool, statement):
    clients = [pool.connection(pool) for _ in range(8)]
    rows = [row for client in clients for row in sql(statement, on=client) or ()]
    for client in reversed(clients):  # This keeps the order in which the pool lends them.
        client.close()
    return rows


def renderers(pool):
    listing = "SELECT statement FROM pg_prepared_statements WHERE statement ~ 'row_to_json'"
    return [statement for (statement,) in on_every_connection(pool, listing)]


def warm_up(rig, export):
    """Runs often enough for both of the connections that take turns to have prepared the statement."""
    for name in "123":
        name_it(name)
        export(rig)


@pytest.mark.parametrize(("fresh_for", "gets"), [(600, 0), (-1, 1)], ids=["its own", "the latest"])
def test_a_borrower_gets_back_its_connection_unless_that_has_long_been_idle(pool, monkeypatch, fresh_for, gets):
    monkeypatch.setattr("exchange.db.pool._FRESH_FOR", fresh_for)
    clients, backend = [pool.connection(borrower) for borrower in ("one", "other")], "SELECT pg_backend_pid()"
    had = [sql(backend, on=client) for client in clients]
    for client in clients:
        client.close()
    with closing(clients[0]):
        assert sql(backend, on=clients[0]) == had[gets]


def test_percent_signs_in_the_statement_are_not_parameters(make_bus, export, pool):
    rig = make_bus((Category, {"filter": {"name__startswith": "%s 100%"}, "rename": {"name": "%s"}}))
    name_it("%s 100% sure", pk=1)
    name_it("other", pk=2)
    export(rig)
    assert rig.state() == {"1": {"id": 1, "%s": "%s 100% sure"}}
    assert renderers(pool)


def test_a_document_beyond_its_share_of_the_batch_is_sent_whole(make_bus, export, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 100)
    rig = make_bus(Category)
    for pk, name in enumerate(["", "a" * 10, "é" * 12, "a" * 16, "a" * 17, "a" * 18, "a" * 45], 1):
        for other in (100, 101):
            name_it(str(pk), pk=other)
        name_it(name, pk=pk)
        export(rig)
        assert_in_step(rig)


def test_the_statement_outlives_a_retyped_column(make_bus, export):
    rig = make_bus(Category)
    warm_up(rig, export)
    try:
        sql("ALTER TABLE sample_category ALTER name TYPE text")
        name_it("longer " * 100)
        export(rig)
    finally:
        sql("ALTER TABLE sample_category ALTER name TYPE varchar(100) USING left(name, 100)")
    assert names(rig) == ["1", "2", "3", "longer " * 100]


def test_a_statement_written_for_another_column_type_gives_no_documents(make_bus, pool):
    document = make_bus(Category).bus.sources.get().document()
    name_it("A")
    with closing(pool.connection(pool)) as pooled, connections.as_default(pooled), transaction.atomic():
        renderer = Renderer(document)
        for _ in range(10):  # PostgreSQL keeps a plan from the sixth time on.
            assert renderer.documents(["1"])[0] == {"1": b'{"id":1,"name":"A"}'}
        sql("ALTER TABLE sample_category ALTER name TYPE bytea USING name::bytea")
        with pytest.raises(Outdated):
            renderer.documents(["1"])
        transaction.set_rollback(True)


def test_a_missing_column_fails_the_run_and_not_the_connection(make_bus, export):
    rig = make_bus(Category)
    warm_up(rig, export)
    name_it("A")
    sql("ALTER TABLE sample_category RENAME name TO title")
    try:
        assert "name does not exist" in export(rig, expect="failed").error
    finally:
        sql("ALTER TABLE sample_category RENAME title TO name")
    export(rig)
    assert_in_step(rig)


def test_the_statements_of_edited_sources_do_not_pile_up(make_bus, export, pool, monkeypatch):
    monkeypatch.setattr(prepared.Expiring, "lifetime", 0)
    rig = make_bus(Category)
    for number in range(10):
        rig.bus.sources.update(rename={"name": f"name{number}"})
        name_it(str(number))
        export(rig)
    assert 1 <= len(renderers(pool)) <= 3


def test_a_bus_recovers_after_a_handler_has_deallocated_everything(make_bus, export, pool):
    rig = make_bus(Category)
    warm_up(rig, export)
    on_every_connection(pool, "DEALLOCATE ALL")
    name_it("A")
    for _ in range(8):
        start_run(rig, pool).exception(60)
    export(rig)
    assert_in_step(rig)
