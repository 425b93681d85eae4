import base64

import pytest
from django.contrib.auth.models import Permission, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.urls import reverse

from exchange import handlers
from exchange.models import Bus, Cluster, Handler, Subscription
from tests.admin.pages import url


class Keyed(handlers.ExportHandler):
    def message_key(self, change):
        return f"{change.source.model.__name__}-{change.key}"


class Plain(handlers.ExportHandler):
    pass


class Receiving(handlers.ImportHandler):
    def handle(self, message):
        pass


@pytest.fixture
def configured(db, monkeypatch):
    """A configuration with every kind of object, and with a password and pauses, which files must leave out.

    Nothing connects to the cluster.
    """
    for cls in (Keyed, Plain, Receiving):
        monkeypatch.setitem(handlers.registry.classes, cls.__name__, cls)
    cluster = Cluster.objects.create(
        name="main",
        bootstrap_servers="127.0.0.1:9093,127.0.0.1:9094",
        security_protocol="SASL_SSL",
        sasl_mechanism="PLAIN",
        sasl_username="-shop",
        sasl_password="hunter2",
        kafka_options={"linger.ms": 5},
        paused=True,
    )
    keyed = Handler.objects.create(name="=1+1", implementation="Keyed", parameters={"валюта": 'a;b,"c"\n', "n": 1.5})
    receiving = Handler.objects.create(name="007", implementation="Receiving")
    bus = Bus.objects.create(
        name="Каталог, весь", cluster=cluster, topic="shop", handler=keyed, schedule_minutes=None, enabled=False
    )
    Bus.objects.update(paused=True)
    bus.sources.create(model="sample.Category")
    bus.sources.create(model="sample.Product", order=2, exclude=["price"], related=["category"])
    Subscription.objects.create(name="stock", cluster=cluster, topic="stock", handler=receiving).muted_buses.add(bus)
    Subscription.objects.create(name="mail", handler=receiving, group_id="chosen", receiving_paused=True)
    return bus


@pytest.fixture
def user_with(db):
    def log_in(*codenames):
        user = User.objects.create(username=f"staff{User.objects.count()}", is_staff=True)
        user.user_permissions.add(*Permission.objects.filter(codename__in=codenames))
        client = Client()
        client.force_login(user)
        return client

    return log_in


def wipe():
    for model in (Subscription, Bus, Handler, Cluster):
        model.objects.all().delete()


def download(client, model, extension="csv", **query):
    return client.get(reverse(f"admin:exchange_{model._meta.model_name}_export_file", args=[extension]), query)


def preview(client, model, content, name="file.csv", **data):
    file = SimpleUploadedFile(name, content.encode() if isinstance(content, str) else content)
    return client.post(url(model, "import_file"), {"import_file": file, **data})


def confirm(client, previewed, **data):
    return client.post(previewed.wsgi_request.path, previewed.context["upload"].confirmation() | data, follow=True)


def upload(client, model, content, name="file.csv", **data):
    """Posts the confirmation without a preview, so that any refusal has to come from the step that stores."""
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
    data |= {"confirmed_name": name, "confirmed_content": encoded}
    return client.post(url(model, "import_file"), data, follow=True)
