"""The counts by minute that the charts are drawn from."""

import datetime as dt
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.utils import timezone

from exchange.models import Sample, Tally
from exchange.monitoring import rollups
from exchange.monitoring.flows import flow_reports
from exchange.monitoring.tasks import watch

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture
def send(bus):
    def journal(count, status="exported", **ago):
        for _ in range(count):
            bus.messages.create(run_id=1, status=status, created_at=timezone.now() - dt.timedelta(**ago))

    return journal


def counted(kind="bus"):
    return list(Sample.objects.filter(kind=kind, messages__gt=0).order_by("minute").values_list("messages", flat=True))


def test_each_message_is_counted_once_in_its_own_minute(bus, subscription, send, monkeypatch):
    monkeypatch.setattr(rollups, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(timezone, "now", lambda now=timezone.now(): now)  # noqa: B008
    send(1, days=2)
    send(3, minutes=30)
    send(4, "export_cancelled", minutes=20)
    send(2, minutes=10)
    subscription.messages.create(status="processed", created_at=timezone.now() - dt.timedelta(minutes=1))

    watch()
    watch()

    assert (counted(), counted("subscription")) == ([3, 2], [1])
    assert Tally.objects.get(kind="bus").totals == {str(bus.pk): 6}


def test_a_row_that_commits_after_a_later_one_is_not_missed(bus, monkeypatch):
    bus.messages.create(pk=2, run_id=1, status="exported", created_at=timezone.now() + dt.timedelta(hours=1))
    watch()
    bus.messages.create(pk=1, run_id=1, status="exported")
    monkeypatch.setattr(rollups, "COMMIT_MARGIN", dt.timedelta(hours=-2))

    watch()

    assert sum(counted()) == 2


def test_delay_is_the_age_of_the_oldest_waiting_item(bus):
    for minutes in (5, 1):
        bus.events.create(created_at=timezone.now() - dt.timedelta(minutes=minutes))

    watch()

    assert Sample.objects.get().waiting == 2
    assert 300 <= Sample.objects.get().delay < 600


def test_a_page_does_one_step_and_not_at_every_visit(send, monkeypatch):
    monkeypatch.setattr(rollups, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(rollups, "_TOP_UP_EVERY", dt.timedelta(hours=1))
    send(5, minutes=1)

    rollups.top_up(flow_reports())
    rollups.top_up(flow_reports())

    assert sum(counted()) == 2


def test_old_samples_go(db):
    Sample.objects.create(kind="bus", flow_id=1, minute=timezone.now() - dt.timedelta(days=2))

    watch()

    assert not Sample.objects.exists()


def test_watches_at_once_count_and_alert_once(transactional_db, send, signals, mailoutbox, settings):
    settings.ADMINS = [("Ann", "ann@example.com")]
    send(7, minutes=1)
    together = threading.Barrier(4)

    def run(_number):
        together.wait()
        try:
            watch()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    watch()

    assert (sum(counted()), len(signals), len(mailoutbox)) == (7, 1, 1)
