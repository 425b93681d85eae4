"""The preview of a source that is not saved, and the form's inputs for its settings."""

import html
import json

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection, connections
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from exchange.admin.outgoing import source_preview
from exchange.db.time_limit import brief_reading
from exchange.models import Bus, Source
from tests.admin.pages import bus_form, text, url
from tests.documents.models import Item, Person

HIDING = {"filter": {"name__startswith": "a"}, "mask": {"name": "redact"}, "rename": {"name": "title"}}


def draft(client, model, **settings):
    data = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in settings.items()}
    response = client.post(url(Bus, "draft"), {"model": model, "preview": "", **data})
    return " ".join(html.unescape(strip_tags(response.json()["html"])).split())


def test_it_shows_no_hidden_value_and_writes_nothing(admin_client):
    Item.objects.create(text="private", author=Person.objects.create(email="ann@example.org", text="Ann"))

    with CaptureQueriesContext(connection) as queries:
        shown = draft(admin_client, "documents.Item", exclude="text", related="author", mask={"author.email": "redact"})

    assert '"text": "Ann"' in shown
    assert [word for word in ("private", "ann@", "secret") if word in shown] == []
    assert not any(query["sql"].lstrip().startswith(("INSERT", "UPDATE", "CREATE")) for query in queries)


def test_objects_are_counted_up_to_a_cap(admin_client, monkeypatch):
    monkeypatch.setattr(source_preview, "COUNTED", 2)
    first, *_ = Item.objects.bulk_create(Item(rank=rank) for rank in (1, 1, 2))

    assert "Matching objects: 2+" in draft(admin_client, "documents.Item")
    assert "Matching objects: 2 " in draft(admin_client, "documents.Item", key_fields="rank")
    assert "No object with the key" in draft(admin_client, "documents.Item", filter={"rank": 2}, key=first.pk)


def test_an_endless_query_is_given_up(db):
    endless = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t) SELECT count(*) FROM t"

    with pytest.raises(TimeoutError), brief_reading(0.05):
        connection.cursor().execute(endless)

    assert Group.objects.create(name="written afterwards")


@pytest.mark.postgres
def test_it_does_not_wait_for_a_locked_table(admin_client, monkeypatch):
    monkeypatch.setattr(source_preview, "SECONDS", 0.2)
    migration = connections.create_connection(connection.alias)
    try:
        migration.cursor().execute("BEGIN; LOCK documents_item")
        shown = draft(admin_client, "documents.Item")
    finally:
        migration.close()

    assert "too slow to count" in shown
    assert "the preview gave up" in shown


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"fields": "txet"}, 'Did you mean "text"?'),
        ({"filter": "{"}, "valid JSON"),
        ({"filter": "[" * 100_000}, "valid JSON"),
        ({"filter": '{"rank": NaN}'}, "valid JSON"),
        ({"rename": '{"text": "\\ud800"}'}, "valid JSON"),
        ({"filter": "0"}, "must be a JSON object"),
        ({"filter": {"any": 1}}, "takes a list of filters"),
        ({"mask": {"text": []}}, "a text for each path"),
        ({"fields": "<b>"}, 'has no "<b>"'),
        ({"key": "x\0"}, "is not a key"),
    ],
    ids=range(10),
)
def test_bad_input_is_explained(admin_client, settings, fault):
    assert fault in draft(admin_client, "documents.Item", **settings)


def test_rows_need_the_rights_to_edit_and_to_see_bodies(staff, admin_user):
    Group.objects.create(name="editors")
    forged = Client(enforce_csrf_checks=True)
    forged.force_login(admin_user)

    assert "editors" in draft(staff("add_bus", "view_bodies"), "auth.Group")
    assert draft(staff("change_bus"), "auth.Group").endswith("needs the permission to see messages' bodies.")
    assert staff("view_bodies").post(url(Bus, "draft"), {"model": "auth.Group"}).status_code == 403
    assert forged.post(url(Bus, "draft"), {"model": "auth.Group"}).status_code == 403
    assert forged.get(url(Bus, "draft"), {"model": "auth.Group"}).status_code == 405


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("auth.User", {"fields": "password"}),
        ("auth.User", {"key_fields": "password"}),
        ("auth.User", {"filter": {"password__isnull": False}}),
        ("auth.Group", {"fields": "user_set.password"}),
    ],
)
def test_only_a_superuser_previews_credentials(staff, admin_client, model, settings):
    client = staff("change_bus", "view_bodies")
    User.objects.update_or_create(username="last", password="hunter2")[0].groups.create(name="editors")

    assert draft(client, model, **settings).startswith("Only a superuser may preview")
    assert "Matching objects" in draft(admin_client, model, **settings)


def test_a_model_is_described_only_if_it_may_be_watched(admin_client):
    described = admin_client.get(url(Bus, "fields"), {"model": "admin.LogEntry"}).json()
    fields = {field["attname"]: field for field in described["fields"]}

    assert [fields[name]["kind"] for name in ("action_time", "user_id", "object_id")] == ["datetime", "number", "text"]
    assert fields["action_flag"]["choices"][0] == [1, "Addition"]
    assert admin_client.get(url(Bus, "fields"), {"model": "sessions.Session"}).json()["fields"] == []


def test_a_table_without_a_model_is_described_and_previewed(admin_client, settings):
    label = f"table:{'public' if connection.vendor == 'postgresql' else 'main'}.documents_item"
    settings.EXCHANGE = {"ALLOWED_TABLES": ["*.documents_*"]}
    Item.objects.create(text="tea")

    relations = admin_client.get(url(Bus, "fields"), {"model": label}).json()["relations"]

    assert {one["name"]: one["model"] for one in relations}["author"] == label.replace("item", "person")
    assert '"text": "tea"' in draft(admin_client, label)
    assert f'<option value="{label}">' in admin_client.get(url(Bus, "add")).text


def test_a_post_without_the_newer_settings_keeps_them(admin_client, bus):
    Source.objects.update(**HIDING)
    stored = {"id": bus.sources.get().pk, "batch_size": 7}

    admin_client.post(url(bus, "change"), bus_form(bus.cluster, stored))

    assert Source.objects.values("batch_size", *HIDING).get() == HIDING | {"batch_size": 7}
    # Or the next save, from the page that a refused one gives, would drop them.
    refused = admin_client.post(url(bus, "change"), bus_form(bus.cluster, stored, topic="no spaces"))
    assert '{"name": "redact"}' in text(refused)


def test_a_viewer_reads_the_settings(staff, bus):
    Source.objects.update(**HIDING)

    response = staff().get(url(bus, "change"))

    assert '"name__startswith": "a" } Mask name → redact Rename name → title' in text(response)
    assert "data-setting" not in response.text


def test_the_first_releases_hints_still_answer(admin_client):
    query = {"model": "auth.Permission", "related": "content_type"}

    names = admin_client.get(url(Bus, "hints"), query).json()["names"]

    assert (names["fields"], names["related"]) == (["id", "name", "content_type", "codename"], ["content_type"])
    assert "content_type.app_label" in names["exclude"]
    assert admin_client.get(url(Bus, "hints"), {"model": "sessions.Session"}).json()["names"] == {}
