"""The rows of a deleted bus, source or subscription are deleted too, but outside the deleting transaction."""

import uuid

import pytest
from django.db import connection, transaction

from exchange.api import publish
from exchange.flows import purge
from exchange.models import (
    Attempt,
    Event,
    ExportRun,
    IncomingMessage,
    JournalRow,
    MessageHash,
    QueueRow,
    Registration,
    Subscription,
)
from exchange.operations.cleanup import clean_up
from tests.sample.models import Category
from tests.support.buses import sql

TABLES = (Registration, MessageHash, JournalRow, ExportRun, Event)


def counts():
    return [model.objects.count() for model in TABLES]


@pytest.fixture
def buses(make_bus, monkeypatch):
    """Two buses, each with five queued objects, runs, journal rows, hashes and events."""
    monkeypatch.setattr(purge, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(purge, "_IDS_AT_ONCE", 3)
    buses = [make_bus(Category).bus for _ in range(2)]
    for number in range(5):
        Category.objects.create()
        for bus in buses:
            JournalRow.objects.create(bus=bus, run=bus.runs.create(), key=number, status="exported")
            MessageHash.objects.create(source=bus.sources.get(), key=number, digest=b"")
            publish(bus.name, {"number": number})
    return buses


def test_a_deleted_bus_takes_its_own_rows_along_after_the_commit(buses):
    with transaction.atomic():
        buses[0].delete()
        assert counts() == [10] * 5
    assert counts() == [5] * 5
    assert buses[1].messages.count() == 5


@pytest.mark.postgres
def test_the_table_is_free_while_rows_are_purged(buses, other_connection):
    def look(execute, statement, *arguments):
        if statement.startswith(tuple(f'DELETE FROM "{model._meta.db_table}"' for model in (*TABLES, QueueRow))):
            locks.append(sql("SELECT 1 FROM pg_locks WHERE relation = 'sample_category'::regclass", on=observer))
        return execute(statement, *arguments)

    locks, observer = [], other_connection()
    with connection.execute_wrapper(look):
        buses[0].delete()
    assert len(locks) >= 15
    assert not any(locks)


def test_the_clean_up_removes_what_a_run_wrote_after_its_bus_was_deleted(buses):
    source_id, bus_id = buses[0].sources.get().pk, buses[0].pk
    buses[0].delete()
    QueueRow.objects.create(source_id=source_id, keys='["1"]', size=1)
    Registration.objects.create(source_id=source_id, key="2", attempts=1)
    JournalRow.objects.create(bus_id=bus_id, run_id=1, key="1", status="exported")
    clean_up()
    assert counts() == [5] * 5


def test_a_deleted_subscription_takes_its_messages_along(make_handler, transactional_db):
    handler = make_handler("stock")
    doomed, kept = (Subscription.objects.create(name=name, handler=handler) for name in "ab")
    for subscription in (doomed, kept):
        Attempt.objects.create(message=subscription.messages.create(message_id=uuid.uuid4()))
    doomed.delete()
    assert Attempt.objects.get().message == IncomingMessage.objects.get(subscription=kept)
    assert IncomingMessage.objects.count() == 1
