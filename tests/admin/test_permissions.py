import pytest
from django.test import Client

from exchange.models import (
    Bus,
    Event,
    Installation,
    MessageHash,
    OutgoingMessage,
    Overview,
    Registration,
    Retention,
    Trace,
)
from tests.admin.pages import history, text, url

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("target", "button", "permission"),
    [
        ("bus", "export", "export_bus"),
        ("bus", "backfill", "export_bus"),
        ("bus", "mend", "change_bus"),
        ("bus", "exclude_auto_now", "change_bus"),
        ("run", "cancel", "export_bus"),
        ("cluster", "test", "change_cluster"),
        ("installation", "claim", "change_installation"),
    ],
)
def test_a_button_is_a_post_with_its_own_permission(staff, bus, target, button, permission):
    objects = {
        "bus": bus,
        "run": bus.runs.create(),
        "cluster": bus.cluster,
        "installation": Installation.get(),
    }
    address = url(objects[target], button)
    others = {"export_bus", "change_bus", "change_cluster", "change_installation"} - {permission}
    allowed = staff(permission)
    without_token = Client(enforce_csrf_checks=True)
    without_token.cookies = allowed.cookies

    assert "/login/" in Client().post(address).url
    assert staff(*others).post(address).status_code == 403
    assert without_token.post(address).status_code == 403
    assert allowed.get(address).status_code == (200 if button == "backfill" else 405)  # That one has a form.
    assert history() == []
    assert allowed.post(address).url == url(objects[target], "change")


def test_a_viewer_sees_the_bus_but_no_buttons(staff, bus):
    bus.runs.create()
    viewer = staff()

    for page in (url(bus, "change"), url(Bus), url(bus.cluster, "change")):
        assert b"formaction" not in viewer.get(page).content
    assert "auth.Group" in text(viewer.get(url(bus, "change")))


def test_other_staff_see_nothing(staff, bus):
    outsider = staff(view=False)

    for page in (url(bus, "status"), url(bus.runs.create(), "progress"), url(Bus, "fields"), url(Retention)):
        assert outsider.get(page).status_code == 403
    for page in (url(Overview), url(Overview, "live"), url(Trace), url(Event)):
        assert outsider.get(page).status_code == 403
        assert "/login/" in Client().get(page).url


@pytest.mark.parametrize("model", [Registration, Event, OutgoingMessage, MessageHash])
def test_actions_need_a_permission(staff, model):
    assert staff().get(url(model)).context["action_form"] is None
    assert staff("export_bus").get(url(model)).context["action_form"] is not None


def test_a_button_never_leads_to_another_site(admin_client, bus):
    response = admin_client.post(url(bus, "mend"), headers={"Referer": "https://elsewhere.example/"})

    assert response.url == url(bus, "change")
