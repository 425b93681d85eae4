import datetime as dt

import pytest
from django.urls import reverse
from django.utils import timezone
from django_q.models import OrmQ

from exchange.flows import holds
from exchange.models import Bus, Event, Heartbeat, Installation, Overview, Sample, Subscription, SubscriptionState
from exchange.monitoring import backlog
from exchange.monitoring.rollups import this_minute
from tests.admin.pages import history, text, url


def switch(verb, name, target):
    return reverse(f"admin:exchange_overview_{verb}", args=[name, target.pk])


def test_it_is_one_click_from_the_front_page(admin_client):
    assert f'href="{reverse("admin:exchange_overview")}"' in admin_client.get("/admin/").content.decode()


def test_an_empty_installation_shows_the_first_steps(admin_client):
    assert "Send your first changes to Kafka" in text(admin_client.get(url(Overview)))


def test_flows_show_their_state_backlog_age_errors_and_lag(admin_client, bus, subscription, monkeypatch):
    monkeypatch.setattr("exchange.kafka.config.options", pytest.fail)  # No Kafka client is made.
    bus.events.create(created_at=timezone.now() - dt.timedelta(hours=3, minutes=5))
    for status in ("dead", "dead", "retrying"):
        subscription.messages.create(status=status)
    SubscriptionState.objects.create(subscription=subscription, lag=[{"lag": 1200}, {"lag": 34}], lag_at=timezone.now())

    page = text(admin_client.get(url(Overview)))

    assert "groups · test Late 1 3 h 5 min 0" in page
    assert "2 dead 1 retrying 1,234" in page
    assert "stock: Dead letters: 2. Correct the cause" in page


def test_a_backlog_beyond_the_cap_is_the_last_estimate(admin_client, bus, monkeypatch):
    monkeypatch.setattr(backlog, "COUNT_CAP", 1)
    for _ in range(3):
        bus.events.create()
    assert "On request 1+" in text(admin_client.get(url(Overview)))

    Sample.objects.update(waiting=3)
    assert "On request ≈ 3" in text(admin_client.get(url(Overview)))


def test_charts_cover_their_period_and_flow(admin_client, bus, subscription):
    for kind, flow, minutes, messages in (
        ("bus", bus, 5, 70),
        ("bus", bus, 600, 5),
        ("subscription", subscription, 5, 9),
    ):
        minute = this_minute() - dt.timedelta(minutes=minutes)
        Sample.objects.create(kind=kind, flow_id=flow.pk, minute=minute, messages=messages, delay=minutes)

    def traffic(**query):
        return admin_client.get(url(Overview, "live"), query).context["traffic"]

    assert traffic().totals == traffic(period="x", flow="bus-0").totals == {"bus": 70, "subscription": 9}
    assert traffic(period="day", flow=f"bus-{bus.pk}").totals == {"bus": 75}
    assert traffic().throughput.scale == ["80", "40", "0"]
    assert any(tip.endswith("Export 70 · Import 9") for tip in traffic().throughput.tips)
    assert traffic(period="day").delay.scale == ["10 min", "5 min", "0"]
    # Nothing was measured between the two samples, and no line pretends otherwise.
    assert traffic().delay.paths["bus"].count("M") == 2


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("bus", {"export"}),
        ("receiving", {"receiving"}),
        ("processing", {"processing"}),
        ("cluster", {"export", "receiving"}),
        ("everything", {"export", "receiving", "processing"}),
    ],
)
def test_pause_and_resume(staff, bus, subscription, name, held):
    target = {"bus": bus, "cluster": bus.cluster, "everything": Installation.get()}.get(name, subscription)
    operator, viewer = staff("pause_flows"), staff("change_bus", "change_cluster", "export_bus")

    def holding():
        flows = {"export": bus, "receiving": subscription, "processing": subscription}
        return {k for k, flow in flows.items() if getattr(holds, f"{k}_hold")(type(flow).objects.get())}

    assert viewer.post(switch("pause", name, target)).status_code == 403
    assert operator.get(switch("pause", name, target)).status_code == 405
    assert b"formaction" not in viewer.get(url(Overview)).content
    assert holding() == set()

    operator.post(switch("pause", name, target))
    again = operator.post(switch("pause", name, target), follow=True)
    assert "paused already" in text(again)
    assert switch("resume", name, target) in again.content.decode()
    assert holding() == held

    operator.post(switch("resume", name, target))
    assert holding() == set()
    assert len(history()) == 2
    assert history()[0] in text(viewer.get(url(Overview)))


def test_a_switch_of_nothing(admin_client, bus):
    assert admin_client.post(switch("pause", "enabled", bus)).status_code == 404
    assert admin_client.post(switch("pause", "bus", Bus(pk=10**30))).status_code == 404


def test_check_now_is_left_to_a_worker(admin_client):
    assert "No worker is running" in text(admin_client.post(url(Overview, "check"), follow=True))

    Heartbeat.beat(Heartbeat.QCLUSTER)
    admin_client.post(url(Overview, "check"))
    assert OrmQ.objects.get().task["func"] == "exchange.monitoring.tasks.watch"


def test_the_map_joins_a_subscription_to_the_bus_whose_topic_it_reads(admin_client, bus, subscription):
    def map_lines():
        found = admin_client.get(url(Overview)).context["map_lines"]
        return [(line.topic, len(line.buses), len(line.subscriptions)) for line in found]

    assert map_lines() == [("groups", 1, 0), ("stock", 0, 1)]
    subscription.topic = "gro*"
    subscription.handler.implementation = "models"
    subscription.handler.parameters = {"topics": {"groups": {"model": "auth.Group"}}}
    subscription.handler.save()
    subscription.save()

    assert map_lines() == [("groups", 1, 1)]
    page = text(admin_client.get(url(Overview)))
    assert "auth.Group 0/min 0 waiting groups On request 0/min groups test 0/min stock" in page
    assert "gro* 0/min 0 waiting auth.Group" in page


def test_the_outer_arrows_count_what_the_backlog_has_gained_or_lost(admin_client, bus, subscription):
    def rates():
        outgoing, incoming = admin_client.get(url(Overview)).context["map_lines"]
        return [(one.rate, one.database_rate) for one in (*outgoing.buses, *incoming.subscriptions)]

    Event.objects.bulk_create(Event(bus=bus, value=b"1") for _ in range(6))
    assert rates() == [("0", ""), ("0", "0")]

    earlier = timezone.now().replace(second=0, microsecond=0) - dt.timedelta(minutes=6)
    Sample.objects.create(minute=earlier, kind="bus", flow_id=bus.pk, waiting=3)
    Sample.objects.create(minute=earlier, kind="subscription", flow_id=subscription.pk, waiting=30)
    (sent, written), (received, processed) = rates()
    assert (sent, received) == ("0", "0")
    # The window is five whole minutes and the one that has begun.
    assert 0.5 <= float(written) <= 0.6
    assert 5 <= float(processed) <= 6


def test_the_map_wraps_names_between_words_and_marks_dead_letters(admin_client, subscription):
    Subscription.objects.update(name="<b>_stock.copy")
    red_arrow = 'class="exchange-arrow exchange-bad"'
    page = admin_client.get(url(Overview)).text
    assert "&lt;b&gt;_<wbr>stock.<wbr>copy" in page
    assert red_arrow not in page

    subscription.messages.create(status="dead", topic="stock")
    assert admin_client.get(url(Overview)).text.count(red_arrow) == 1
