"""A cluster's schema registry: its test, and the guards on its address and password."""

import io
import logging
import sys

import pytest
from django.core.management import call_command
from django.views.debug import ExceptionReporter

from exchange.errors import RegistryUnavailable, details
from exchange.kafka.config import client_config
from exchange.kafka.registry_client import probe_registry, registry_client
from exchange.models import Cluster
from exchange.transfer.resources import ClusterResource
from tests.admin.pages import press, url
from tests.security.authority import Authority
from tests.security.conftest import LOGIN, PASSWORD, errors
from tests.security.test_rights import upload
from tests.security.web import Web

pytestmark = pytest.mark.once

CA = Authority()
REGISTRY = {"registry_url": "https://127.0.0.1:1/registry", "registry_username": "shop"}


@pytest.fixture
def both(db):
    return Cluster.objects.create(**LOGIN, **REGISTRY, sasl_password="for brokers", registry_password=PASSWORD)


def at(address, **fields):
    return Cluster(name="main", registry_url=address, registry_username="shop", registry_password=PASSWORD, **fields)


@pytest.mark.kafka
def test_the_test_covers_a_real_registry(admin_client, cluster, registry_url):
    Cluster.objects.update(registry_url=registry_url)
    assert 'Connected to the schema registry of "test"' in press(admin_client, cluster, "test")

    Cluster.objects.update(registry_url=f"{registry_url}/wrong")
    page = press(admin_client, cluster, "test")
    assert 'Connected to "test"' in page
    assert "Check the address and its path" in page
    # A wrong path means an unavailable registry. "No such schema" would blame the message.
    with pytest.raises(RegistryUnavailable):
        registry_client(Cluster.objects.get()).get_schema(1)


def test_the_login_goes_only_to_a_trusted_server():
    with Web(lambda request: (200, ["orders-value"]), CA) as web:
        with pytest.raises(RegistryUnavailable, match="certificate is not trusted"):
            probe_registry(at(web.url))
        assert probe_registry(at(web.url, ssl_ca=CA.certificate)) == 1

    assert [request.login for request in web.requests] == [f"shop:{PASSWORD}"]
    with pytest.raises(RegistryUnavailable, match="Nothing listens"):
        probe_registry(at(web.url))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, {"error_code": 401, "message": "internal"}), "refused the login"),
        ((403, b"internal"), "rights to the subjects"),
        ((503, b"internal"), "failing or overloaded"),
        ((404, {"message": "internal"}), "does not answer as"),
        ((200, b"<p>internal</p>"), "does not answer as"),
        ((200, {"internal": 1}), "does not answer as"),
        ((307, b"internal"), "Redirects are not followed"),
        ((0, b"internal\r\n\r\n"), "The connection failed"),
    ],
)
def test_a_wrong_answer_is_explained_and_never_quoted(answer, cause, caplog):
    caplog.set_level(logging.DEBUG)
    with Web(lambda request: answer) as web, pytest.raises(RegistryUnavailable, match=cause) as raised:
        probe_registry(at(web.url))

    assert "internal" not in details(raised.value)
    assert (
        PASSWORD not in caplog.text + ExceptionReporter(None, raised.type, raised.value, raised.tb).get_traceback_html()
    )
    assert all(request.path.startswith("/subjects") for request in web.requests)


@pytest.mark.parametrize(
    "address",
    [
        "mock://registry",
        "127.0.0.1:1",
        "http://shop:hunter2@127.0.0.1:1",
        "http://127.0.0.1:1/,http://127.0.0.1:1",
        "http://127.0.0.1:1/?password=hunter2",
        "http://127.0.0.1:1/#",
        "http://127.0.0.1:99999",
    ],
)
def test_a_wrong_address_is_refused_also_without_a_form(admin_client, address):
    assert (
        "one address" in errors(admin_client, url(Cluster, "add"), LOGIN | {"registry_url": address})["registry_url"][0]
    )
    with pytest.raises(RegistryUnavailable, match="one address") as raised:
        registry_client(at(address))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("edit", "demanded"),
    [
        ({"registry_url": "https://127.0.0.1:2/registry"}, {"registry_password"}),
        ({"registry_url": "https://127.0.0.1:1/another"}, {"registry_password"}),
        ({"registry_url": "http://127.0.0.1:1/registry"}, {"registry_password"}),
        ({"bootstrap_servers": "127.0.0.1:2"}, {"sasl_password"}),
        ({"ssl_ca": CA.certificate}, {"registry_password", "sasl_password"}),
    ],
)
def test_an_edit_demands_only_the_secrets_that_it_would_redirect(admin_client, both, edit, demanded):
    page, data = url(both, "change"), LOGIN | REGISTRY | edit

    assert set(errors(admin_client, page, data)) == demanded
    assert not errors(admin_client, page, data | dict.fromkeys(demanded, "typed"))


def test_a_password_without_a_user_is_not_dropped_in_silence(admin_client):
    data = LOGIN | REGISTRY | {"registry_username": "", "registry_password": PASSWORD}

    assert (
        "needs the registry's address and a user"
        in errors(admin_client, url(Cluster, "add"), data)["registry_password"][0]
    )


def test_files_carry_the_address_and_never_the_password(admin_client, both):
    row = ClusterResource().values(both)

    assert REGISTRY.items() <= row.items()
    assert {"oauth_token_url", "token_provider"} <= row.keys()
    assert not row.keys() & Cluster.SECRETS
    moved = row | {"registry_url": "https://127.0.0.1:2"}
    assert "stored registry password is dropped" in upload(admin_client, Cluster, [moved])
    assert PASSWORD not in admin_client.get(url(both, "change")).content.decode()


def test_the_command_sets_and_rotates_it_and_brokers_do_without(both, settings, monkeypatch):
    Cluster.objects.update(registry_password="")
    assert client_config(Cluster.objects.get())["sasl.password"] == "for brokers"
    with pytest.raises(RegistryUnavailable, match="has no registry password yet"):
        registry_client(Cluster.objects.get())

    monkeypatch.setattr("sys.stdin", io.StringIO("piped\n"))
    call_command("exchange_secrets", "set", "main", "registry_password")
    settings.EXCHANGE = {"SECRET_KEYS": ["k" * 32]}
    call_command("exchange_secrets", "rotate")
    settings.SECRET_KEY = "new"

    assert Cluster.objects.get().registry_password.reveal() == "piped"


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka.schema_registry", None)

    with pytest.raises(RegistryUnavailable, match="pip install"):
        registry_client(Cluster(**REGISTRY))
