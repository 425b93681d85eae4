import datetime as dt

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from exchange.capture import triggers
from exchange.leases.holder import Holder, Role
from exchange.models import Bus, ExportRun, Heartbeat
from exchange.monitoring.examination import examine_triggers
from exchange.outgoing import backfill
from tests.admin.pages import history, press, text, url


def test_export_now_queues_one_run(admin_client, bus):
    press(admin_client, bus, "export")
    page = press(admin_client, bus, "export")

    run = ExportRun.objects.get()
    assert (run.status, run.started_by) == ("queued", "admin")
    assert "No worker is running" in page
    assert history()[0] == f"Requested run #{run.pk}."


def test_a_run_that_stays_queued_is_explained_despite_a_heartbeat(admin_client, bus):
    Heartbeat.beat(Heartbeat.QCLUSTER)
    assert "No worker" not in press(admin_client, bus, "export")

    ExportRun.objects.update(created_at=timezone.now() - dt.timedelta(seconds=11))

    assert "No worker has picked this run up" in text(admin_client.get(url(bus, "status")))


def test_a_run_that_waits_its_turn_blames_no_worker(admin_client, bus, monkeypatch):
    monkeypatch.setattr("exchange.admin.outgoing.bus.notice_dead_runs", lambda: None)
    bus.runs.create(status="running", total=4000, exported=1500)

    page = press(admin_client, bus, "export")

    assert "1,500 of 4,000" in page
    assert "Another run holds the bus" in page
    assert "No worker" not in page


def test_a_schedule_without_a_worker_is_pointed_out(admin_client, bus):
    Bus.objects.update(schedule_minutes=1)

    assert "the schedule does not fire" in text(admin_client.get(url(bus, "change")))


@pytest.mark.parametrize(("state", "reason"), [({"enabled": False}, "disabled"), ({"paused": True}, "paused")])
def test_a_held_bus_says_why_it_does_not_run(admin_client, bus, state, reason):
    Bus.objects.update(**state)

    assert f'"groups" is {reason}' in press(admin_client, bus, "export")
    assert not ExportRun.objects.exists()
    assert history() == []


def test_cancel(admin_client, bus):
    run = bus.runs.create()

    assert "cancelled by admin" in press(admin_client, run, "cancel")
    assert "had already ended" in press(admin_client, run, "cancel")
    assert ExportRun.objects.get().status == "cancelled"
    assert len(history()) == 1


@pytest.mark.parametrize("page", ["bus", "run", "buses", "runs"])
def test_a_run_that_died_shows_as_in_doubt(admin_client, bus, page):
    run = bus.runs.create(status="running", started_at=timezone.now())
    pages = {"bus": url(bus, "change"), "run": url(run, "change"), "buses": url(Bus), "runs": url(ExportRun)}

    assert b">In doubt</span>" in admin_client.get(pages[page]).content


def test_a_later_run_does_not_hide_one_in_doubt(admin_client, bus):
    doubtful = bus.runs.create(status="in_doubt")
    bus.runs.create(status="failed")

    assert f"Run #{doubtful.pk} is in doubt" in text(admin_client.get(url(bus, "status")))


def test_a_runs_page_has_its_log_and_whole_error(admin_client, bus):
    run = bus.runs.create(status="failed", log="auth.Group: started", error="Cause\n\nTraceback: line 7")

    page = text(admin_client.get(url(run, "change")))

    assert "auth.Group: started" in page
    assert "Traceback: line 7" in page


def test_backfill_counts_what_was_sent(admin_client, bus):
    Group.objects.bulk_create(Group(name=name) for name in "abc")

    assert "0 of about" in press(admin_client, bus, "backfill")
    assert ExportRun.objects.get().status == "queued"
    with Holder() as holder, holder.lease(Role.EXPORT, bus) as lease:
        backfill.register_next(lease, bus)
    bus.sources.get().registrations.filter(forced=True).first().delete()

    assert "auth.Group 1 of about" in text(admin_client.get(url(bus, "status")))


def test_a_backfill_waits_for_a_disabled_bus(admin_client, bus):
    Bus.objects.update(enabled=False)

    page = press(admin_client, bus, "backfill")

    assert "Started a backfill" in page
    assert "is disabled" in page


def test_missing_triggers_are_shown_and_mended(admin_client, bus):
    Bus.objects.update(topic="auth.*")
    Bus.objects.get().sources.create(model="auth.User", children=["groups"])
    triggers.remove_all()
    assert text(admin_client.get(url(bus, "change"))).count("Triggers on auth_group are missing") == 1
    examine_triggers(bus)

    page = press(admin_client, bus, "mend")

    assert "are missing" not in page
    assert triggers.problems(bus) == []
    assert history()[0].startswith("Repaired the triggers of auth.Group, auth.User.")
