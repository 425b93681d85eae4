"""Downloading and uploading configuration in the admin."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_q.models import Schedule

from exchange.capture import triggers
from exchange.models import Bus, Cluster, Handler, Registration, Source, Subscription
from exchange.transfer.resources import RESOURCES
from exchange.transfer.whole import configuration_text
from tests.admin.pages import history, press, text, url
from tests.sample.models import Product, Tag
from tests.transfer.conftest import confirm, download, preview, upload, wipe


@pytest.mark.parametrize("extension", ["csv", "xlsx", "json"])
def test_everything_moves_to_an_empty_environment(admin_client, configured, extension):
    before, group = configuration_text(), Subscription.objects.get(name="stock").group_id
    files = {model: download(admin_client, model, extension).content for model in RESOURCES}
    wipe()

    for model, content in files.items():
        assert "The file was imported" in text(upload(admin_client, model, content, f"file.{extension}"))

    assert configuration_text() == before
    bus, cluster = Bus.objects.get(), Cluster.objects.get()
    assert (bus.handler.name, bus.schedule_minutes, bus.enabled) == ("=1+1", None, False)
    assert list(Subscription.objects.get(name="stock").muted_buses.all()) == [bus]
    assert not any([bus.paused, cluster.paused, cluster.sasl_password])
    assert bus.uid != configured.uid
    assert Subscription.objects.get(name="stock").group_id != group
    Product.objects.create(name="captured")
    assert Registration.objects.exists()


def test_a_file_from_here_changes_nothing_here(admin_client, configured):
    for model in RESOURCES:
        assert "New: 0. Changed: 0." in text(upload(admin_client, model, download(admin_client, model).content))
    assert history() == []


@pytest.mark.once
def test_an_export_follows_the_search(admin_client, configured):
    assert [row["name"] for row in download(admin_client, Handler, "json", q="007").json()] == ["007"]


@pytest.mark.once
def test_confirming_applies_only_what_the_preview_has_shown(admin_client, configured):
    previewed = preview(admin_client, Subscription, "name,max_attempts,enabled\nstock,5,выкл")
    Subscription.objects.update(max_attempts=9)

    again = confirm(admin_client, previewed)
    assert "Nothing was imported" in text(again)
    assert "max_attempts 9 → 5" in text(again)
    assert Subscription.objects.filter(enabled=True, max_attempts=9).count() == 2

    confirm(admin_client, again)
    assert Subscription.objects.get(enabled=False).max_attempts == 5


@pytest.mark.once
@pytest.mark.parametrize("name", ["02-Jan", "1.23457E+11", "мар.26"])
def test_a_name_that_a_spreadsheet_has_converted_is_refused_unless_it_exists(admin_client, name):
    content = f"name,implementation\n{name},models"
    assert "a spreadsheet has turned" in text(preview(admin_client, Handler, content))
    Handler.objects.create(name=name, implementation="models", parameters={"topics": {"t": {"model": "sample.Tag"}}})
    assert "Unchanged: 1" in text(preview(admin_client, Handler, content))


def test_a_preview_shows_the_difference_and_confirming_records_it(admin_client, configured):
    previewed = preview(admin_client, Subscription, "name,max_attempts,group_id\nstock,7,\nmail,5,")
    group = Subscription.objects.get(name="stock").group_id

    assert "Changed stock max_attempts 5 → 7 Unchanged mail" in text(previewed)
    assert not Subscription.objects.filter(max_attempts=7).exists()
    confirm(admin_client, previewed)
    assert Subscription.objects.get(max_attempts=7).group_id == group
    assert history() == ['Imported "stock" from file.csv: max_attempts.']


def test_a_preview_leaves_no_schedule_and_touches_no_trigger(admin_client, configured):
    schedules = Schedule.objects.count()

    assert "New: 1." in text(preview(admin_client, Bus, "name,cluster,topic\nnew,main,new"))
    with CaptureQueriesContext(connection) as queries:
        assert "New: 1." in text(preview(admin_client, Source, f'bus,model\n"{configured}",sample.Tag'))

    assert not any("TRIGGER" in query["sql"] for query in queries)
    assert (Bus.objects.count(), Source.objects.count(), Schedule.objects.count()) == (1, 2, schedules)


def test_one_bad_row_stops_all(admin_client, configured):
    page = text(upload(admin_client, Source, f'bus,model\n"{configured}",sample.Tag\n\n"{configured}",sample.Nope'))
    Tag.objects.create(name="not captured")

    assert "Nothing was imported" in page
    assert "Row 4" in page
    assert Source.objects.count() == 2
    assert not Registration.objects.exists()
    assert not triggers.problems(configured)


@pytest.mark.once
@pytest.mark.parametrize(
    ("model", "content", "cause"),
    [
        (Bus, "name,cluster,topic\nb,other,t", 'cluster: There is no cluster named "other"'),
        (Bus, 'name,cluster,topic\n"a\nb",main,t', "name: This holds a line break"),
        (Bus, "name,topic\nb,t", "cluster: This field cannot be null"),
        (Bus, "name,cluster,topic\n,main,t", "name: This field cannot be blank"),
        (Bus, "name,cluster,topic,threads\nb,main,t,99", "threads: Ensure this value is less"),
        (Bus, "name,cluster,topic,timeout\nb,main,t,1.000", "not a plain whole number"),
        (Bus, "name,cluster,topic,enabled\nb,main,t,maybe", "neither true nor false"),
        (Bus, "name,cluster,topic,on_error\nb,main,t,ignore", "none of: stop, set_aside"),
        (Bus, "name,cluster,topic,treads\nb,main,t,2", "name it one of: threads"),
        (Bus, "name,cluster,topic,paused\nb,main,t,true", 'unknown column "paused"'),
        (Bus, "name,cluster,topic\nb,main,t\nb,main,u", "Row 2 has the same name"),
        (Bus, 'name,handler\n"Каталог, весь",', "would share a topic"),
        (Handler, "name,implementation\n=1+1,Plain", "would share a topic"),
        (Handler, "name,implementation\n007,Plain", "need an import handler"),
        (Handler, "name,parameters\n007,{oops}", "not valid JSON"),
        (Handler, 'name,parameters\n007,"{""a"": ""\\u0000""}"', "cannot store"),
        (Source, "bus,model\nnone,sample.Tag", 'no bus named "none"'),
        (Source, 'bus,model,fields\n"Каталог, весь",sample.tag,nope', "nope"),
        (Subscription, "name,muted_buses\nstock,none", 'no bus named "none"'),
        (Cluster, 'name,kafka_options\nmain,"{""acks"": 0}"', "guarantees rest on it"),
        (Cluster, "name,sasl_password\nmain,x", "Secrets do not travel"),
    ],
)
def test_a_bad_row_is_explained(admin_client, configured, model, content, cause):
    before = configuration_text()

    assert cause in text(upload(admin_client, model, content))
    assert configuration_text() == before


@pytest.mark.once
def test_a_name_that_only_looks_different_makes_no_twin(admin_client, configured):
    upload(admin_client, Bus, "name;threads\nКаталог,\N{NO-BREAK SPACE}весь;2")

    assert Bus.objects.get().threads == 2


def test_a_source_is_found_in_any_letter_case_and_takes_plain_lists(admin_client, configured):
    upload(admin_client, Source, f'bus,model,exclude\n"{configured}",sample.product,"price, tags"')

    assert Source.objects.get(model="sample.Product").exclude == ["price", "tags"]


@pytest.mark.parametrize("edit", ["bootstrap_servers\nmain,127.0.0.1:9999", "security_protocol\nmain,sasl_plaintext"])
@pytest.mark.once
def test_a_secret_does_not_follow_an_imported_address(admin_client, configured, edit):
    previewed = preview(admin_client, Cluster, f"name,{edit}")

    assert "the stored password is dropped" in text(previewed)
    assert "has no password yet" in text(confirm(admin_client, previewed))
    assert not Cluster.objects.get().sasl_password


@pytest.mark.once
def test_other_edits_keep_the_secret_and_the_pause(admin_client, configured):
    upload(admin_client, Cluster, "name,kafka_options\nmain,")

    cluster = Cluster.objects.get()
    assert (cluster.kafka_options, cluster.sasl_password.reveal(), cluster.paused) == ({}, "hunter2", True)


@pytest.mark.once
def test_permissions(user_with, configured):
    new, changed = "name,implementation\nnew,Plain", "name,parameters\n=1+1,{}"

    for model in RESOURCES:
        assert download(user_with(), model).status_code == 403
    assert preview(user_with("view_handler"), Handler, new).status_code == 403
    assert preview(user_with("view_bus", "add_source"), Source, new).status_code == 403
    assert "may not add" in text(upload(user_with("change_handler"), Handler, new))
    assert "may not change" in text(upload(user_with("view_handler", "add_handler"), Handler, changed))
    assert history() == []
    assert "Import file" not in text(user_with("view_handler").get(url(Handler)))
    assert "was imported" in text(upload(user_with("view_handler", "add_handler"), Handler, new))


@pytest.mark.once
def test_sources_are_deleted_with_their_bus_and_not_alone(user_with, configured):
    client = user_with("view_bus", "delete_bus", "delete_source")

    assert client.post(url(Source.objects.first(), "delete"), {"post": "yes"}).status_code == 403
    client.post(url(configured, "delete"), {"post": "yes"})
    assert not Source.objects.exists()


@pytest.mark.once
def test_read_only_configuration(admin_client, configured, settings):
    settings.EXCHANGE = {"READ_ONLY_CONFIGURATION": True}
    before = configuration_text()

    for model in RESOURCES:
        row = model.objects.first()
        admin_client.post(url(model), {"action": "delete_selected", "_selected_action": row.pk, "post": "yes"})
        for page in (url(model, "add"), url(model, "import_file"), url(row, "delete")):
            assert admin_client.post(page, {"post": "yes"}).status_code == 403
        if model is not Cluster:
            assert admin_client.post(url(row, "change")).status_code == 403
            assert b'name="_save"' not in admin_client.get(url(row, "change")).content
        assert download(admin_client, model).status_code == 200
    assert "read-only here" in press(admin_client, configured, "exclude_auto_now")
    assert configuration_text() == before


@pytest.mark.once
def test_read_only_configuration_leaves_secrets_and_buttons(admin_client, configured, settings):
    settings.EXCHANGE = {"READ_ONLY_CONFIGURATION": True}
    Bus.objects.update(enabled=True, paused=False)
    Cluster.objects.update(paused=False)
    before = configuration_text()

    press(admin_client, configured.cluster, "change", bootstrap_servers="127.0.0.1:9999", sasl_password="typed")

    assert Cluster.objects.get().sasl_password.reveal() == "typed"
    assert configuration_text() == before
    assert "Requested run" in press(admin_client, configured, "export")
