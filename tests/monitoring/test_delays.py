"""The delay from a commit to Kafka."""

import datetime as dt

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from exchange.api import publish
from exchange.handlers import ExportHandler
from exchange.models import JournalRow, LeaseRow, LoggedChange, Overview, QueueRow
from exchange.monitoring import rollups
from exchange.monitoring.delays import Delays
from exchange.monitoring.metrics import Metrics
from exchange.outgoing import holding
from tests.admin.pages import text, url
from tests.support import wait_until
from tests.support.buses import sql


def test_quantiles_lie_within_their_buckets():
    delays = Delays()
    assert delays.quantile(0.5) is None
    delays.observe(0.07, 98)
    delays.observe(7, 2)
    assert (delays.quantile(0.49), delays.quantile(0.99)) == pytest.approx((0.075, 7.5))
    delays.observe(10**6, 900)
    assert delays.quantile(0.5) == 86400


@pytest.mark.parametrize("what", ["state", "changes", "events"])
def test_the_delay_reaches_the_histogram_and_the_map(make_bus, admin_client, monkeypatch, what):
    monkeypatch.setattr(rollups, "COMMIT_MARGIN", dt.timedelta())
    running = make_bus(Group, sends="changes" if what == "changes" else "state")
    for name in "ab":
        running.bus.events.create(value=b"1") if what == "events" else Group.objects.create(name=name)
    for rows in (QueueRow.objects, LoggedChange.objects, running.bus.events):
        rows.update(created_at=timezone.now() - dt.timedelta(minutes=6))

    running.export()

    [histogram] = [metric for metric in Metrics().collect() if metric.name == "exchange_export_delay_seconds"]
    buckets = {sample.labels.get("le"): sample.value for sample in histogram.samples}
    assert (buckets["300.0"], buckets["900.0"], buckets["+Inf"]) == (0, 2, 2)
    assert "/min median 10 min p99 14 min 54 s" in text(admin_client.get(url(Overview)))


def write_long_ago(connection):
    """Leaves a transaction open that looks as if it had written its row an hour ago."""
    sql("BEGIN; INSERT INTO auth_group (name) VALUES ('slow')", on=connection)
    for table in ("exchange_queue", "exchange_change"):
        sql(f"UPDATE {table} SET created_at = now() - interval '1 hour'", on=connection)


@pytest.mark.postgres
@pytest.mark.parametrize("sends", ["state", "changes"])
def test_the_delay_leaves_out_the_time_before_the_last_run(make_bus, other_connection, sends):
    running, slow = make_bus(Group, sends=sends), other_connection()
    write_long_ago(slow)
    Group.objects.create(name="first")
    running.export()
    JournalRow.objects.all().delete()
    sql("COMMIT", on=slow)
    running.export()
    assert JournalRow.objects.get().committed_ms > (timezone.now() - dt.timedelta(minutes=30)).timestamp() * 1000


@pytest.mark.postgres
def test_the_delay_leaves_out_the_time_before_the_workers_last_empty_poll(make_bus, other_connection, worker):
    running, slow = make_bus(Group), other_connection()
    worker()
    Group.objects.create(name="first")
    wait_until(lambda: running.messages() and not LeaseRow.objects.exists())
    write_long_ago(slow)
    last_run = timezone.now()
    wait_until(lambda: timezone.now() > last_run + dt.timedelta(seconds=3))
    sql("COMMIT", on=slow)
    wait_until(lambda: JournalRow.objects.count() == 2)
    assert JournalRow.objects.latest("pk").committed_ms > last_run.timestamp() * 1000


class Fussy(ExportHandler):
    def before_object(self, change):
        if change.after["name"] == "bad":
            raise ValueError("No bad names")


def last_delay():
    sent = JournalRow.objects.filter(status=JournalRow.Status.EXPORTED).latest("pk")
    return dt.timedelta(seconds=sent.created_at.timestamp() - sent.committed_ms / 1000)


@pytest.mark.postgres
def test_the_delay_includes_the_wait_behind_a_set_aside_change(make_bus):
    running = make_bus(Group, sends="changes", handler=Fussy, on_error="set_aside", retry_delay=999)
    Group.objects.create(name="bad")
    Group.objects.filter(name="bad").update(name="good")
    running.export()
    LoggedChange.objects.update(created_at=timezone.now() - dt.timedelta(hours=1))
    holding.drop(holding.set_aside())
    running.export()
    assert last_delay() > dt.timedelta(minutes=59)


@pytest.mark.postgres
def test_the_delay_includes_the_wait_behind_a_set_aside_event(make_bus):
    running = make_bus(name="orders", on_error="set_aside", retry_delay=999)
    for value in ("x" * 2_000_000, "small"):
        publish("orders", value, key="a")
    running.export()
    running.bus.events.update(created_at=timezone.now() - dt.timedelta(hours=1))
    assert running.bus.events.filter(attempts=1).delete()[0] == 1
    running.export()
    assert last_delay() > dt.timedelta(minutes=59)
