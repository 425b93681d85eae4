import pytest
from django.contrib.auth.models import Group
from django.db import connection, connections

from exchange import handlers
from exchange.capture import triggers
from exchange.errors import TableBusy
from exchange.models import Bus, Handler, Registration, Source
from tests.admin.pages import act, bus_form, history, press, text, url

GROUP = {"model": "auth.Group"}


@pytest.fixture
def busy_tables(monkeypatch, bus):
    def refuse(source_ids):
        raise TableBusy("A long transaction holds a table.")

    monkeypatch.setattr(triggers, "synchronise", refuse)


def test_a_saved_bus_captures_changes(admin_client, cluster):
    response = admin_client.post(url(Bus, "add"), bus_form(cluster, GROUP))

    assert response.status_code == 302
    group = Group.objects.create(name="new")
    assert Registration.objects.get().key == str(group.pk)


@pytest.mark.parametrize("typed", ["name, id", " name,,id, name ", "name id", '["name", "id"]'])
def test_names_are_typed_with_commas(admin_client, cluster, typed):
    admin_client.post(url(Bus, "add"), bus_form(cluster, GROUP | {"fields": typed}))

    assert Source.objects.get().fields == ["name", "id"]
    assert b'value="name, id"' in admin_client.get(url(Bus.objects.get(), "change")).content


@pytest.mark.parametrize(
    ("sources", "fields", "error"),
    [
        ([GROUP], {"topic": "no spaces"}, "A topic name has"),
        ([GROUP], {"handler": "999"}, "Select a valid choice"),
        ([GROUP], {"key_serde": "thrift"}, 'There is no serde "thrift"'),
        ([GROUP], {"value_serde": "ignore"}, "for incoming messages only"),
        ([GROUP], {"value_serde": "long"}, 'The value serde "long" cannot write'),
        ([GROUP], {"schedule_cron": "often"}, "not a usable cron expression"),
        ([{"model": "auth.Nothing"}], {}, 'There is no model "auth.Nothing"'),
        ([{"model": "sessions.Session"}], {}, "holds login sessions"),
        ([{"model": "exchange.Bus"}], {}, "own tables"),
        ([{"fields": "name"}], {}, "This field is required"),
        ([GROUP | {"fields": "nmae"}], {}, 'has no "nmae" to use here. It has: id, name'),
        ([GROUP | {"batch_size": 0}], {}, "greater than or equal to 1"),
        ([GROUP, GROUP], {}, "duplicate"),
        ([GROUP, {"model": "auth.User"}], {}, "would share a topic"),
    ],
)
def test_bad_input_is_a_form_error(admin_client, cluster, sources, fields, error):
    response = admin_client.post(url(Bus, "add"), bus_form(cluster, *sources, **fields))

    assert error in text(response)
    assert not Bus.objects.exists()


def test_only_watchable_models_are_offered(admin_client, cluster, settings):
    settings.EXCHANGE = {"ALLOWED_MODELS": ["auth.Group", "sessions.*"]}

    form = admin_client.get(url(Bus, "add")).context["inline_admin_formsets"][0].formset.forms[0]

    assert [value for value, _ in form.fields["model"].widget.choices] == ["", "auth.Group"]


def test_the_form_says_what_setting_aside_costs(admin_client, cluster):
    assert "lets a child pass its failed parent" in admin_client.get(url(Bus, "add")).text


def test_a_new_topic_is_checked_against_the_stored_sources(staff, bus):
    Bus.objects.update(topic="auth.*")
    bus.sources.create(model="auth.User")
    stored = [{"id": source.pk} for source in bus.sources.all()]

    response = staff("change_bus").post(url(bus, "change"), bus_form(bus.cluster, *stored))

    assert "would share a topic" in text(response)


def test_a_source_can_be_replaced_in_one_save(admin_client, bus):
    old = {"id": bus.sources.get().pk, "DELETE": "on"}

    admin_client.post(url(bus, "change"), bus_form(bus.cluster, old, {"model": "auth.User"}))

    assert bus.sources.get().model == "auth.User"


def test_a_source_whose_model_is_gone_is_shown_and_can_be_deleted(admin_client, bus):
    Source.objects.update(model="gone.Model")
    assert "gone.Model (not available)" in text(admin_client.get(url(bus, "change")))

    admin_client.post(url(bus, "change"), bus_form(bus.cluster, {"id": bus.sources.get().pk, "DELETE": "on"}))

    assert not Source.objects.exists()


def test_a_handler_that_is_gone_is_a_form_error(admin_client, bus):
    handler = Handler.objects.create(name="old", implementation="gone")
    Bus.objects.update(handler=handler)

    response = admin_client.post(url(bus, "change"), bus_form(bus.cluster, handler=handler.pk))

    assert 'No handler is registered as "gone"' in text(response)
    assert "Not in the code" in text(admin_client.get(url(Handler)))
    assert "gone (not available)" in text(admin_client.get(url(handler, "change")))


def test_only_export_handlers_are_offered(admin_client, monkeypatch):
    for name, cls in {"out": handlers.ExportHandler, "in": handlers.ImportHandler}.items():
        monkeypatch.setitem(handlers.registry.classes, name, cls)
        Handler.objects.create(name=name, implementation=name)

    field = admin_client.get(url(Bus, "add")).context["adminform"].form.fields["handler"]

    assert [label for _, label in field.choices] == ["Built-in", "out"]


def test_auto_now_is_warned_of_and_excluded_in_one_click(admin_client, cluster, auto_now):
    data = bus_form(cluster, {"model": "auth.User", "exclude": "email"}, idempotent="on")
    assert "auth.User.date_joined is exported" in text(admin_client.post(url(Bus, "add"), data, follow=True))
    bus = Bus.objects.get()
    assert "Exclude them" in text(admin_client.get(url(bus, "change")))

    page = press(admin_client, bus, "exclude_auto_now")

    assert bus.sources.get().exclude == ["email", "date_joined"]
    assert "Exclude them" not in page
    assert history()[-1] == "Excluded auth.User.date_joined."


def test_auto_now_does_not_matter_without_idempotent(admin_client, bus, auto_now):
    bus.sources.create(model="auth.User")

    assert "Exclude them" not in text(admin_client.get(url(bus, "change")))


def test_a_busy_table_keeps_what_was_typed(admin_client, bus, busy_tables):
    response = admin_client.post(url(Bus, "add"), bus_form(bus.cluster, GROUP, name="typed"))

    assert "A long transaction holds a table." in text(response)
    assert b'value="typed"' in response.content
    assert Bus.objects.count() == 1
    assert "A long transaction" not in text(admin_client.post(url(Bus, "add"), bus_form(bus.cluster)))


def test_a_busy_table_stops_a_deletion(admin_client, bus, busy_tables):
    assert "Nothing was deleted. A long transaction" in press(admin_client, bus, "delete", post="yes")
    assert "Nothing was deleted. A long transaction" in act(admin_client, "delete_selected", bus, post="yes")
    assert bus.sources.exists()
    assert history() == []


@pytest.mark.postgres
def test_a_writers_open_transaction_is_a_form_error(admin_client, cluster):
    writer = connections.create_connection(connection.alias)
    try:
        writer.cursor().execute("BEGIN; INSERT INTO auth_group (name) VALUES ('slow')")
        response = admin_client.post(url(Bus, "add"), bus_form(cluster, GROUP))
    finally:
        writer.close()

    assert "A long transaction" in text(response)
    assert not Bus.objects.exists()


def test_deleting_a_bus_warns_of_what_is_unsent(admin_client, bus):
    assert "Unsent" not in text(admin_client.get(url(bus, "delete")))
    Group.objects.bulk_create([Group(name="a"), Group(name="b")])

    assert "Unsent changes and events on “groups”: 2." in text(admin_client.get(url(bus, "delete")))
    assert "Unsent changes and events on “groups”: 2." in act(admin_client, "delete_selected", bus)
    assert "deleted successfully" in press(admin_client, bus, "delete", post="yes")
