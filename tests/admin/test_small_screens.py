"""Users with few rights, phones, keyboards and the demo's broker."""

import re

import pytest
from playwright.sync_api import expect

from exchange.kafka.builtin import builtin_broker
from exchange.models import Bus, Cluster, Installation, Overview, Subscription, SubscriptionState
from tests.admin.pages import text, url
from tests.admin.test_browser import page  # noqa: F401

pytestmark = pytest.mark.once


@pytest.mark.parametrize("rights", [("view_bus", "change_bus", "add_bus"), ("view_subscription",), ("view_overview",)])
def test_no_link_leads_to_a_403(staff, bus, subscription, rights):
    bus.runs.create(status="failed")
    bus.sources.first().registrations.create(key="1")
    client, seen, pending = staff(*rights, view=False), set(), ["/admin/"]
    while pending:
        seen.add(address := pending.pop())
        response = client.get(address)
        assert response.status_code < 400, address
        pending += set(re.findall(r'<a [^>]*href="(/admin/exchange/[^"?]*)', response.text)) - seen
    assert len(seen) > 2


@pytest.mark.parametrize(
    ("right", "landing"), [("view_overview", "/admin/exchange/overview/"), ("view_bus", "/admin/")]
)
def test_the_front_page_leads_to_a_page_that_the_user_may_see(staff, right, landing):
    assert staff(right, view=False).get("/", follow=True).redirect_chain == [(landing, 302)]


def test_staff_without_rights_can_log_out(staff):
    refusal = staff(view=False).get(url(Overview))
    assert refusal.status_code == 403
    assert 'action="/admin/logout/"' in refusal.text


def test_the_built_in_broker_makes_and_lists_a_topic(admin_client):
    with builtin_broker() as address:
        cluster = Cluster.objects.create(name="demo", bootstrap_servers=address)
        shown = text(admin_client.post(url(cluster, "new_topic"), {"name": "fresh", "compacted": "on"}, follow=True))
    assert "compacts nothing" in shown
    assert re.search(r"Bus fresh \d", shown)


def test_on_a_phone(page, bus, subscription):  # noqa: F811
    page.set_viewport_size({"width": 360, "height": 700})
    page.clock.install()
    lag = [{"topic": "a.long.name.of.a.topic", "partition": 0, "offset": 10**12, "end": 10**12, "lag": 0}]
    SubscriptionState.objects.update_or_create(subscription=subscription, defaults={"lag": lag})
    page.goto(url(subscription, "change"))
    table = page.locator(".exchange-partitions")
    table.evaluate("table => table.scrollTo(40, 0)")
    Subscription.objects.update(processing_paused=True)
    page.clock.run_for(6000)
    expect(page.get_by_role("button", name="Resume processing")).to_be_visible()
    assert table.evaluate("table => table.scrollLeft") == 40

    Cluster.objects.update(name="production")
    page.goto(url(Overview))
    assert page.get_by_role("link", name="production", exact=True).bounding_box()["height"] < 30

    page.goto(url(Bus))
    page.get_by_text("Export file").click()
    expect(page.get_by_role("button", name="CSV")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="CSV")).to_be_hidden()


def test_a_status_card_is_as_wide_as_the_form_and_the_tools_show_once(page, bus):  # noqa: F811
    page.goto(url(bus, "change"))
    card, form = (page.locator(selector).bounding_box() for selector in ("#exchange-status", "#bus_form"))
    assert (card["x"], card["width"]) == (form["x"], form["width"])

    page.goto(url(Installation))
    expect(page.get_by_role("link", name="History")).to_have_count(1)
