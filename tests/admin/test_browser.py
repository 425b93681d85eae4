import datetime as dt
import json

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone
from playwright.sync_api import expect

from exchange.models import ExportRun, Overview, Source
from tests.admin.pages import url


@pytest.fixture
def page(page, admin_user):
    """Logged in. A script error or a request to another site fails the test."""
    faults = []
    page.on("pageerror", faults.append)
    page.goto("/admin/login/")
    site = page.url.removesuffix("/admin/login/")
    page.on("request", lambda request: request.url.startswith(site) or faults.append(request.url))
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("password")
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("**/admin/")
    yield page
    assert faults == []


@pytest.mark.once
def test_from_an_empty_installation_to_a_traced_message(page, bootstrap_servers, topic, read_topic, manage):
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="Add a cluster").click()
    page.locator("#id_name").fill("main")
    page.locator("#id_bootstrap_servers").fill(bootstrap_servers)
    page.get_by_role("button", name="Save and test").click()
    expect(page.locator(".messagelist")).to_contain_text('Connected to "main"')

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="Add a bus").click()
    page.locator("#id_name").fill("groups")
    page.locator("#id_topic").fill(topic)
    page.locator("#id_sources-0-model").select_option("auth.Group")
    page.locator("#id_schedule_minutes").fill("")
    page.get_by_role("button", name="Save and continue editing").click()
    status = page.locator("#exchange-status")
    expect(status).to_contain_text("No runs yet")
    group = Group.objects.create(name="editors")

    page.locator(".exchange-preview summary").click()
    page.get_by_role("button", name="Preview", exact=True).click()
    expect(page.locator("#exchange-previewed")).to_contain_text('"name": "editors"')

    page.get_by_role("button", name="Export now").click()
    expect(status).to_contain_text("No worker is running")
    manage("qcluster")
    expect(status).to_contain_text("Finished", timeout=60_000)
    expect(status).to_contain_text("Exported: 1")
    (record,) = read_topic(topic)
    assert record.key == str(group.pk).encode()
    assert json.loads(record.value) == {"id": group.pk, "name": "editors", "permissions": []}

    page.get_by_role("link", name="Overview").click()
    page.get_by_label("Key or message id").fill(str(group.pk))
    page.get_by_role("button", name="Trace").click()
    expect(page.locator(".exchange-timeline")).to_contain_text(f"partition {record.partition}, offset 0")
    page.get_by_role("link", name="Exported").click()
    expect(page.locator("[data-fetch]")).to_contain_text('"name": "editors"')


@pytest.mark.once
def test_the_overview_refreshes_itself_and_its_switches_go_on_working(page, bus):
    page.clock.install()
    page.goto(url(Overview))
    row = page.locator(".exchange-flows tbody tr")
    bus.events.create(created_at=timezone.now() - dt.timedelta(hours=1))

    page.clock.fast_forward(5000)
    expect(row).to_contain_text("Late")
    row.get_by_role("button", name="Pause").click()

    expect(row).to_contain_text("Paused")


@pytest.mark.once
def test_names_are_picked_in_an_added_source(page, bus, auto_now):
    page.goto(url(bus, "change"))
    page.locator("#id_topic").fill("auth.*")
    page.get_by_text("Add another Source").click()
    source = page.locator("#sources-1")
    source.get_by_label("Model:").select_option("auth.User")
    page.get_by_label("Cancel repeats").check()

    source.get_by_role("button", name="Leave them out").click()
    expect(source.locator("[data-auto-now]")).to_be_hidden()
    source.get_by_label("Send: email").uncheck()
    page.get_by_role("button", name="Save", exact=True).click()

    expect(page.locator(".messagelist")).to_contain_text("changed successfully")
    assert Source.objects.get(model="auth.User").exclude == ["date_joined", "email"]


@pytest.mark.once
def test_a_button_asks_before_it_drops_unsaved_input(page, bus):
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.goto(url(bus, "change"))
    page.locator("#id_topic").fill("edited")

    page.get_by_role("button", name="Export now").click()

    assert "unsaved changes" in questions[0]
    expect(page.locator("#id_topic")).to_have_value("edited")
    assert not ExportRun.objects.exists()
