"""What psycopg's cursors do for us, and what a query sent past them would lose."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection

from exchange import db
from exchange.db import connections
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from tests.export.test_runs import categories
from tests.faults.scenes import start_run
from tests.sample.models import Category
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

SLEEPING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"


def test_a_snapshot_is_not_closed_under_a_thread_that_reads_it(transactional_db):
    """An interrupted run can leave such a thread. Freeing its connection would crash the process."""
    with closing(connections.another()) as other, ThreadPoolExecutor(1) as threads:
        snapshot = db.database().take_snapshot(other, lease_id=1)
        reading = threads.submit(snapshot.query, ("SELECT 'read' FROM pg_sleep(1)", ()))
        wait_until(lambda: reading.done() or sql(SLEEPING))

        snapshot.close()

        assert reading.result() == [[("read",)]]


def test_a_hook_s_prepared_query_survives_a_migration_between_batches(make_bus, other_connection, monkeypatch):
    class Handler(ExportHandler):
        def message_value(self, change):
            return {"name": Category.objects.get(pk=change.key).name}

    rig = make_bus((Category, {"batch_size": 1}), handler=Handler)
    other, send, sent = other_connection(), Producer.send, []
    categories(12)

    def send_and_migrate(producer, records, *arguments):
        send(producer, records, *arguments)
        sent.extend(records)
        if len(sent) == 10:
            sql("ALTER TABLE sample_category ALTER name TYPE varchar(200)", on=other)

    monkeypatch.setattr(Producer, "send", send_and_migrate)
    preparing = {"server_side_binding": True, "prepare_threshold": 5}
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", connection.settings_dict["OPTIONS"] | preparing)
    try:
        run = start_run(rig).result()
    finally:
        sql("ALTER TABLE sample_category ALTER name TYPE varchar(100)")

    assert (run.error, run.exported) == ("", 12)
