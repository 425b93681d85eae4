"""No role short of superuser gains rights, runs code or reads credentials."""

import json
import logging
from base64 import b64encode

import pytest
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import models
from django.test import Client, RequestFactory
from django.test.utils import isolate_apps
from django.views.debug import ExceptionReporter

from exchange.api import enqueue
from exchange.error_reports import WithoutSecrets
from exchange.incoming.drain import consume
from exchange.mapping import credentials
from exchange.models import (
    Bus,
    Cluster,
    ExportRun,
    Handler,
    IncomingMessage,
    JournalRow,
    OutgoingMessage,
    Overview,
    Registration,
    Source,
    Subscription,
    Verification,
)
from exchange.operations.privileged import carrying_credentials
from tests.admin.pages import bus_form, choose, press, text, url

REFUSAL = "Only a superuser may"


def member_of(group):
    user = User.objects.create(username=group, is_staff=True)
    user.groups.add(Group.objects.get(name=group))
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def manager(db):
    return member_of("Exchange administrator")


@pytest.fixture
def cluster(db):
    return Cluster.objects.create(name="main", bootstrap_servers="127.0.0.1:1")


@pytest.fixture
def users(db):
    """A replica of users that a superuser has set up."""
    handler = Handler.objects.create(name="users", implementation="models", parameters=mapping("auth.User"))
    return Subscription.objects.create(name="users", handler=handler)


def mapping(model):
    return {"topics": {"*": {"model": model} if "." in model else {"app": model}}}


def handler_form(model):
    return {"name": "mine", "implementation": "models", "parameters": json.dumps(mapping(model))}


def upload(client, model, rows):
    return text(
        client.post(url(model, "import_file"), {"import_file": SimpleUploadedFile("f.json", json.dumps(rows).encode())})
    )


@pytest.mark.parametrize(
    "model", ["auth.User", "auth.Group", "auth.Permission", "contenttypes.ContentType", "django_q.Schedule", "django_q"]
)
def test_only_a_superuser_maps_a_topic_to_rights(manager, admin_client, model):
    assert REFUSAL in text(manager.post(url(Handler, "add"), handler_form(model)))
    assert REFUSAL in upload(manager, Handler, [handler_form(model)])
    assert manager.post(url(Handler, "add"), handler_form("sample.Tag")).status_code == 302
    assert REFUSAL in text(manager.post(url(Handler.objects.get(), "change"), handler_form(model)))
    assert Handler.objects.get().parameters == mapping("sample.Tag")
    assert admin_client.post(url(Handler.objects.get(), "change"), handler_form(model)).status_code == 302


@pytest.mark.parametrize(
    "source",
    [
        {"model": "auth.User", "fields": "password"},
        {"model": "auth.User", "key_fields": "password"},
        {"model": "django_q.OrmQ"},
    ],
    ids=str,
)
def test_only_a_superuser_sends_credentials(manager, cluster, source):
    assert REFUSAL in text(manager.post(url(Bus, "add"), bus_form(cluster, source)))
    assert not Bus.objects.exists()
    assert manager.post(url(Bus, "add"), bus_form(cluster, {"model": "auth.User"})).status_code == 302
    assert REFUSAL in upload(manager, Source, [{"bus": Bus.objects.get().name, **source}])


def test_a_replica_of_users_keeps_working_and_nobody_else_can_feed_it(manager, cluster, users):
    enqueue("users", {"id": 900, "username": "ann", "password": "HASH"})
    enqueue("users", "unfit")
    consume(users)
    assert User.objects.get(pk=900).username == "ann"
    processed, dead = users.messages.order_by("pk")
    Subscription.objects.update(cluster=cluster, topic="people.*")

    for row in (users, users.handler, cluster):
        assert REFUSAL in text(manager.get(url(row, "change")))
        assert manager.post(url(row, "change"), {}).status_code == 403
        assert manager.post(url(row, "delete"), {"post": "yes"}).status_code == 403
    assert REFUSAL in upload(manager, Cluster, [{"name": "main", "bootstrap_servers": "127.0.0.1:2"}])
    assert REFUSAL in upload(manager, Subscription, [{"name": "mine", "handler": "users"}])
    assert REFUSAL in text(manager.post(url(Bus, "add"), bus_form(cluster, {"model": "sample.Tag"}, topic="people.x")))
    assert manager.get(url(users, "rewind")).status_code == manager.get(url(dead, "correct")).status_code == 403
    assert REFUSAL in press(manager, processed, "process_again")
    assert REFUSAL in text(choose(manager, "process_again", processed))
    assert list(users.messages.order_by("pk").values_list("status", flat=True)) == ["processed", "dead"]
    assert "HASH" not in text(manager.get(url(processed, "change")))


def test_nobody_else_reads_what_a_bus_of_passwords_sends(manager, admin_client, cluster):
    bus = Bus.objects.create(name="users", cluster=cluster, topic="people")
    bus.sources.create(model="auth.User", fields=["password"])
    Handler.objects.create(name="tags", implementation="models", parameters=mapping("sample.Tag"))
    assert manager.post(url(bus, "preview"), {"model": "auth.User"}).status_code == 403
    assert "password" in text(admin_client.post(url(bus, "preview"), {"model": "auth.User"}))
    assert REFUSAL in upload(
        manager, Subscription, [{"name": "s", "handler": "tags", "cluster": "main", "topic": "peo*"}]
    )


def test_nobody_else_repairs_a_flow_of_rights_or_has_it_delete(manager, cluster, users):
    Subscription.objects.update(cluster=cluster, topic="people")
    bus = Bus.objects.create(name="users", cluster=cluster, topic="people")
    source = bus.sources.create(model="auth.User")
    for page in (url(users, "repair"), url(bus, "repair"), url(bus, "remove_strays"), url(bus, "exclude_auto_now")):
        assert REFUSAL in text(manager.post(page, follow=True))
    keys = {"confirmed_name": "f.csv", "confirmed_content": b64encode(b"key\n900").decode(), "with_deletions": "on"}
    assert REFUSAL in text(manager.post(url(Registration, "import_file"), {"source": source.pk, **keys}))
    assert not Verification.objects.exists()
    manager.post(url(bus, "verify"))
    assert not Verification.objects.get().repair


def test_a_flow_that_a_deploy_has_broken_stays_guarded(cluster, users):
    bus = Bus.objects.create(name="users", cluster=cluster, topic="people")
    bus.sources.create(model="auth.User", fields=["password"])
    Source.objects.update(fields=["password", "gone"])
    Handler.objects.update(parameters={"topics": {"a": {"model": "auth.User"}, "b": {"model": "gone.Model"}}})
    assert carrying_credentials() == {bus, users, users.handler}


def test_the_tables_of_a_custom_user_are_found(monkeypatch):
    def model(name, *bases, **fields):
        meta = type("Meta", (), {"app_label": "account"})
        return type(name, bases or (models.Model,), {"__module__": "account.models", "Meta": meta, **fields})

    with isolate_apps() as registry:
        person, invoice = model("Person"), model("Invoice")
        login = model("Login", person, AbstractBaseUser, password=models.TextField(db_column="hash"))
        history = model("History", password=models.TextField(), last_login=models.DateTimeField())
        monkeypatch.setattr(registry, "get_models", lambda: [person, invoice, login, history])
        monkeypatch.setattr(credentials, "apps", registry)
        monkeypatch.setattr(credentials, "_tables", credentials._tables.__wrapped__)
        assert list(filter(credentials.grants_rights, registry.get_models())) == [person, login, history]
        assert all(credentials.is_credential(one._meta.get_field("password")) for one in (login, history))


def test_errors_quote_messages_only_to_those_who_may_see_them(manager, cluster):
    handler = Handler.objects.create(name="h", implementation="models", parameters=mapping("sample.Product"))
    subscription = Subscription.objects.create(name="in", handler=handler)
    enqueue("in", {"id": 5, "price": "PRIVATE"}, key="5")
    consume(subscription)
    bus = Bus.objects.create(name="out", cluster=cluster, topic="out")
    bus.sources.create(model="auth.Group")
    Group.objects.create(name="waits")
    run = ExportRun.objects.create(bus=bus, status="failed", error="auth.Group 5: ValueError: PRIVATE\n\nTraceback")
    JournalRow.objects.create(bus=bus, run=run, key="5", status="export_failed", text="ValueError: PRIVATE")
    incoming, outgoing = IncomingMessage.objects.get(), OutgoingMessage.objects.get()
    pages = [url(Overview), url(bus, "change"), url(run, "progress"), url(incoming, "status")]
    for row in (incoming, outgoing, run):
        pages += [url(type(row)), url(row, "change"), f"{url(type(row))}export.csv"]
    pages.append("/admin/exchange/trace/?q=5")
    viewer = member_of("Exchange viewer")
    assert [page for page in pages if "PRIVATE" not in manager.get(page).text] == []
    assert [page for page in pages if "can quote a message" not in viewer.get(page).text] == []
    assert [page for page in pages if "PRIVATE" in viewer.get(page).text] == []


@pytest.mark.parametrize(
    ("model", "lookup"),
    [
        (Cluster, "sasl_password__startswith"),
        (Cluster, "ssl_key__gt"),
        (Bus, "cluster__sasl_password__startswith"),
        (IncomingMessage, "text__contains"),
        (ExportRun, "error__contains"),
    ],
)
def test_no_address_filters_by_a_secret(manager, model, lookup):
    assert manager.get(url(model), {lookup: "a"}).status_code == 400


def test_a_failing_health_check_is_no_error_report(client, db, settings, caplog):
    settings.EXCHANGE = {"MONITORING_TOKEN": "t"}
    with caplog.at_level(logging.WARNING):
        assert client.get("/health", headers={"Authorization": "Bearer t"}).status_code == 503
    assert not caplog.records


def test_an_error_report_holds_no_secret_of_the_environment(settings):
    secret = "hunter" + "2"
    environment = {"DATABASE_URL": f"postgres://me:{secret}@db/x", "KAFKA": json.dumps({"sasl.password": secret})}
    request = RequestFactory().get("/", **environment)
    request.exception_reporter_filter = WithoutSecrets()

    def connect(options):
        raise ValueError

    with pytest.raises(ValueError, match=r"^$") as raised:
        connect({"sasl.password": secret})
    report = ExceptionReporter(request, raised.type, raised.value, raised.tb.tb_next)
    assert "DATABASE_URL" in report.get_traceback_text()
    assert secret not in report.get_traceback_text() + report.get_traceback_html()
