"""Secrets are stored encrypted, and never shown."""

import io

import pytest
from django.core import serializers
from django.core.management import CommandError, call_command
from django.forms import model_to_dict
from django.views.debug import ExceptionReporter

from exchange.admin.setup.cluster import ClusterAdmin
from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
from exchange.models import Cluster
from tests.admin.pages import history, text, url
from tests.security.authority import Authority
from tests.security.conftest import LOGIN, PASSWORD, errors
from tests.support.buses import sql

pytestmark = pytest.mark.once

CA = Authority()
CERTIFICATE, KEY = CA.issue()
MUTUAL = {"name": "mutual", "bootstrap_servers": "127.0.0.1:9094", "security_protocol": "SSL"}


def password():
    return client_config(Cluster.objects.get())["sasl.password"]


def test_neither_the_database_nor_a_repr_holds_the_text(secured):
    assert PASSWORD not in str(sql("SELECT * FROM exchange_cluster"))
    assert PASSWORD not in repr([vars(secured), client_config(secured)])
    assert password() == PASSWORD


def test_an_update_is_encrypted_too(secured):
    Cluster.objects.update(sasl_password="another one")

    assert "another" not in str(sql("SELECT * FROM exchange_cluster"))
    assert password() == "another one"


def test_a_dump_stays_encrypted_and_loads(secured):
    dump = serializers.serialize("json", [secured])
    secured.delete()
    next(serializers.deserialize("json", dump)).save()

    assert PASSWORD not in dump
    assert password() == PASSWORD


def test_rows_compare_equal_until_the_secret_changes(secured):
    before = model_to_dict(Cluster.objects.get())
    Cluster.objects.get().save()
    assert model_to_dict(Cluster.objects.get()) == before

    Cluster.objects.update(sasl_password="another one")
    assert model_to_dict(Cluster.objects.get()) != before


def test_no_page_shows_a_secret(admin_client):
    data = LOGIN | {"sasl_password": PASSWORD, "ssl_certificate": CERTIFICATE, "ssl_key": KEY}
    pages = [admin_client.post(url(Cluster, "add"), data | {"name": ""})]
    admin_client.post(url(Cluster, "add"), data)
    cluster = Cluster.objects.get()
    pages += [admin_client.get(page) for page in (url(Cluster), url(cluster, "change"), url(cluster, "history"))]

    assert "Type them again" in text(pages[0])
    for secret in (PASSWORD, KEY.splitlines()[1], cluster.sasl_password.token):
        assert not any(secret in page.content.decode() for page in pages)


@pytest.mark.parametrize("debug", [True, False])
def test_an_error_report_holds_no_secret(admin_client, settings, monkeypatch, debug):
    settings.DEBUG = debug
    monkeypatch.setattr(ClusterAdmin, "save_model", lambda *_: 1 / 0)
    admin_client.raise_request_exception = False
    data = LOGIN | {"sasl_password": PASSWORD, "ssl_certificate": CERTIFICATE, "ssl_key": KEY}

    response = admin_client.post(url(Cluster, "add"), data)

    if not debug:
        response.content = ExceptionReporter(response.wsgi_request, *response.exc_info).get_traceback_html()
    report = response.content.decode()
    assert "ZeroDivisionError" in report
    assert PASSWORD not in report
    assert KEY.splitlines()[1] not in report


def test_an_empty_input_keeps_the_secret(admin_client, secured):
    data = LOGIN | {"name": "renamed", "bootstrap_servers": " 127.0.0.1:9093, 127.0.0.1:9093", "kafka_options": "{}"}

    assert not errors(admin_client, url(secured, "change"), data)
    assert password() == PASSWORD
    assert "assword" not in history()[0]


@pytest.mark.parametrize(
    "edit",
    [
        {"bootstrap_servers": "127.0.0.1:9999"},
        {"bootstrap_servers": "127.0.0.1:9093,127.0.0.1:9999"},
        {"security_protocol": "SASL_PLAINTEXT"},
        {"sasl_mechanism": "PLAIN"},
        {"ssl_ca": CA.certificate},
    ],
    ids=["address", "one more address", "no TLS", "mechanism", "authority"],
)
def test_another_destination_needs_the_secret_again(admin_client, secured, edit):
    page = url(secured, "change")

    assert "Type this again" in errors(admin_client, page, LOGIN | edit)["sasl_password"][0]
    assert not errors(admin_client, page, LOGIN | edit | {"sasl_password": PASSWORD})


def test_a_secret_cannot_be_parked_and_picked_up_at_another_address(admin_client, secured):
    moved = LOGIN | {"bootstrap_servers": "127.0.0.1:9999"}
    page = url(secured, "change")

    assert not errors(admin_client, page, moved | {"security_protocol": "PLAINTEXT"})
    assert not Cluster.objects.get().sasl_password
    assert "required" in errors(admin_client, page, moved)["sasl_password"][0]


def test_a_pasted_token_is_only_a_password(admin_client, secured):
    admin_client.post(url(secured, "change"), LOGIN | {"sasl_password": secured.sasl_password.token})

    assert password() == secured.sasl_password.token


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"ssl_ca": "/etc/ssl/ca.pem"}, "ssl_ca", "not a certificate"),
        ({"ssl_certificate": f"{CERTIFICATE}\n{KEY}"}, "ssl_certificate", "holds a private key"),
        ({"ssl_certificate": CERTIFICATE}, "ssl_key", "required"),
        ({"ssl_key": KEY}, "ssl_key", "needs its client certificate"),
        ({"ssl_certificate": CERTIFICATE, "ssl_key": CERTIFICATE}, "ssl_key", "not a private key"),
        ({"ssl_certificate": CERTIFICATE, "ssl_key": CA.issue()[1]}, "ssl_key", "does not belong"),
        ({"ssl_certificate": CERTIFICATE, "ssl_key": CA.issue(passphrase=b"x")[1]}, "ssl_key", "passphrase"),
        ({"security_protocol": "SASL_SSL"}, "sasl_username", "A login needs this"),
    ],
)
def test_a_wrong_paste_is_explained(admin_client, fields, field, cause):
    assert cause in errors(admin_client, url(Cluster, "add"), MUTUAL | fields)[field][0]


def test_rotation_lets_the_old_key_go(secured, settings):
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "new", [settings.SECRET_KEY]
    assert password() == PASSWORD

    call_command("exchange_secrets", "rotate")
    settings.SECRET_KEY_FALLBACKS = []

    assert password() == PASSWORD


def test_keys_of_its_own_free_the_secrets_from_secret_key(secured, settings):
    settings.EXCHANGE = {"SECRET_KEYS": ["k" * 32]}
    call_command("exchange_secrets", "rotate")
    settings.SECRET_KEY = "new"

    assert password() == PASSWORD


def test_a_lost_key_is_explained_and_mended_by_retyping(secured, settings, client, admin_user):
    settings.SECRET_KEY = "new"
    client.force_login(admin_user)
    cause = 'password of the cluster "main" cannot be decrypted'

    assert cause in text(client.get(url(Cluster)))
    assert cause in text(client.get(url(secured, "change")))
    with pytest.raises(KafkaUnavailable, match=cause):
        password()
    with pytest.raises(CommandError, match="left as it is"):
        call_command("exchange_secrets", "rotate")

    client.post(url(secured, "change"), LOGIN | {"sasl_password": "retyped"})
    assert password() == "retyped"


def test_the_command_stores_a_secret_from_standard_input(secured, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(" with spaces \n"))
    call_command("exchange_secrets", "set", "main", "sasl_password")

    assert password() == " with spaces "
    with pytest.raises(CommandError, match="is empty"):
        call_command("exchange_secrets", "set", "main", "sasl_password")
    with pytest.raises(CommandError, match="uses no ssl_key"):
        call_command("exchange_secrets", "set", "main", "ssl_key")
