"""Verifying and repairing a bus in the admin."""

import datetime as dt

import pytest
from django.test import Client
from django.utils import timezone
from playwright.sync_api import expect

from exchange.models import Verification
from exchange.verify.tasks import perform_verification
from tests.admin.conftest import staff  # noqa: F401
from tests.admin.pages import history, press, text, url
from tests.sample.models import Product, TextKeyed
from tests.verify.findings import check, products

pytestmark = pytest.mark.once


def test_the_buttons_through_a_real_qcluster(page, admin_client, live_server, make_bus, manage):
    products("older than the bus")
    rig = make_bus(Product, schedule_minutes=None)
    page.context.add_cookies(
        [{"name": name, "value": cookie.value, "url": live_server.url} for name, cookie in admin_client.cookies.items()]
    )
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(url(rig.bus, "change"))
    card = page.locator("#exchange-verify")

    card.get_by_role("button", name="Verify", exact=True).click()
    expect(card).to_contain_text("No worker is running", timeout=60_000)
    manage("qcluster")
    expect(card).to_contain_text("Differences found", timeout=60_000)
    assert rig.state() == {}

    card.get_by_role("button", name="Verify and repair").click()
    expect(card).to_contain_text("Repaired: 1 of 1", timeout=60_000)
    assert list(rig.state()) == ["1"]
    card.get_by_role("link", name="Missing: 1").click()
    expect(page.locator("#missing")).to_contain_text("sample.Product 1", timeout=60_000)


def test_buttons_and_reports_have_their_permissions(staff, make_bus):  # noqa: F811
    bus = make_bus(Product).bus
    operator, viewer, outsider = staff("export_bus"), staff(), staff(view=False)

    for button in ("verify", "repair"):
        assert "/login/" in Client().post(url(bus, button)).url
        assert viewer.post(url(bus, button)).status_code == 403
        assert operator.get(url(bus, button)).status_code == 405
    assert not Verification.objects.exists()

    assert operator.post(url(bus, "verify")).url == url(bus, "change")
    record = Verification.objects.get()
    for page in (url(bus, "verification"), url(record, "report"), url(record, "change"), url(Verification)):
        assert "Queued" in text(viewer.get(page))
        assert b"formaction" not in viewer.get(page).content
        assert outsider.get(page).status_code == 403


def test_a_second_press_joins_the_first_and_a_second_task_does_nothing(admin_client, make_bus):
    rig = make_bus(Product)
    press(admin_client, rig.bus, "verify")
    press(admin_client, rig.bus, "verify")
    record = Verification.objects.get()
    assert history() == [f"Requested verification {record}."] * 2

    perform_verification(record.pk)
    ended = Verification.objects.values_list("status", "finished_at").get()
    perform_verification(record.pk)

    assert ended[0] == "matched"
    assert Verification.objects.values_list("status", "finished_at").get() == ended


def test_a_paused_bus_is_not_repaired(admin_client, make_bus):
    bus = make_bus(Product, paused=True).bus

    assert "is paused" in press(admin_client, bus, "repair")
    assert not Verification.objects.exists()


def test_a_running_verification_is_listed_and_its_silence_pointed_out(admin_client, make_bus):
    bus = make_bus(Product).bus
    bus.verifications.create(status="running", stage="comparing", done=1000, total=2000)
    assert "1 verification" in text(admin_client.get(url(Verification), {"q": bus.name}))
    assert "0 verifications" in text(admin_client.get(url(Verification), {"q": "another"}))
    assert "Comparing objects 1,000 of 2,000" in text(admin_client.get(url(bus, "verification")))
    assert "has not moved" not in text(admin_client.get(url(bus, "verification")))

    bus.verifications.update(seen_at=timezone.now() - dt.timedelta(hours=1))

    assert "has not moved" in text(admin_client.get(url(bus, "verification")))


def test_keys_stay_text(admin_client, make_bus):
    TextKeyed.objects.create(pk="<script>x</script>")
    check(make_bus(TextKeyed), "different")

    page = admin_client.get(url(Verification.objects.get(), "change")).content.decode()

    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
