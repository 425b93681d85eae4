"""Getting OAuth tokens, and protecting the credentials for them. test_listeners.py tries the tokens on a broker."""

import os
import socket
import sys
import time
from base64 import urlsafe_b64decode

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.views.debug import ExceptionReporter

from exchange.errors import KafkaUnavailable, details
from exchange.kafka.config import client_config
from exchange.models import Cluster
from exchange.tokens import Token, token_provider
from tests.admin.pages import press, text, url
from tests.security.authority import Authority
from tests.security.conftest import PASSWORD, errors
from tests.security.issuer import Issuer
from tests.security.test_rights import REFUSAL, member_of, upload

pytestmark = pytest.mark.once


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server


def token_of(**fields):
    return client_config(Cluster(**fields))["oauth_cb"](None)


def test_clients_share_a_token_until_the_settings_change(issuer):
    cluster = Cluster(**issuer.form(oauth_scope="read write", oauth_extensions="pool=a, cluster=b"))
    for _ in range(2):
        assert client_config(cluster)["oauth_cb"](None)[3] == {"pool": "a", "cluster": "b"}
    assert [request.body for request in issuer.requests] == ["grant_type=client_credentials&scope=read+write"]

    cluster.oauth_client_secret = "wrong"
    with pytest.raises(KafkaUnavailable, match="refused the client ID or the client secret"):
        client_config(cluster)


def test_the_test_asks_the_issuer_anew(issuer, admin_client):
    cluster = Cluster.objects.create(**issuer.form())
    client_config(cluster)
    issuer.secret = "rotated"

    assert "refused the client ID or the client secret" in press(admin_client, cluster, "test")


def test_the_expiry_may_be_only_in_the_token(issuer):
    issuer.answer = lambda request: (200, {"access_token": issuer.token(exp=4_000_000_000)})

    assert token_of(**issuer.form())[1] == 4_000_000_000


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {"error": "invalid_scope", "error_description": "internal"}), "refused the scope"),
        ((400, {"error": "internal"}), "HTTP 400"),
        ((200, b"<p>internal</p>"), "gave no token"),
        ((302, b"internal"), "Redirects are not followed"),
        ((0, b"internal\r\n"), "The connection failed"),
        ((200, {"access_token": "internal"}), "does not say when"),
        ((200, {"access_token": "internal", "expires_in": -1}), "expired already"),
        ((200, {"access_token": "internal text", "expires_in": 60}), "characters"),
    ],
)
def test_a_wrong_answer_is_explained_and_never_quoted(issuer, answer, cause):
    issuer.answer = lambda request: answer
    with pytest.raises(KafkaUnavailable, match=cause) as raised:
        client_config(Cluster(**issuer.form()))

    assert "internal" not in details(raised.value)
    assert PASSWORD not in ExceptionReporter(None, raised.type, raised.value, raised.tb).get_traceback_html()
    assert len(issuer.requests) == 1


def test_the_issuers_certificate_is_checked():
    authority = Authority()
    with Issuer(authority) as issuer:
        with pytest.raises(KafkaUnavailable, match="certificate is not trusted"):
            token_of(**issuer.form())
        assert token_of(**issuer.form(ssl_ca=authority.certificate))


@pytest.mark.parametrize(
    "edit",
    [
        {"oauth_token_url": "http://127.0.0.1:1/token"},
        {"oauth_scope": "admin"},
        {"bootstrap_servers": "127.0.0.1:2"},
        {"security_protocol": "SASL_PLAINTEXT"},
    ],
    ids=str,
)
def test_neither_the_secret_nor_its_tokens_follow_an_edit(issuer, admin_client, edit):
    page = url(Cluster.objects.create(**issuer.form()), "change")
    kept = issuer.form(oauth_client_secret="")

    assert not errors(admin_client, page, kept | {"registry_url": "http://127.0.0.1:1"})
    assert "Type this again" in errors(admin_client, page, kept | edit)["oauth_client_secret"][0]
    assert not errors(admin_client, page, issuer.form(**edit))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("oauth_token_url", "file:///token", "begins with https://"),
        ("oauth_client_id", "", "A login needs this"),
        ("oauth_client_secret", "", "required"),
        ("oauth_extensions", "auth=x", "name=value"),
        ("token_provider", "nobody", "There are: aws-msk-iam"),
        ("aws_region", "eu/west", "region's code"),
    ],
)
def test_wrong_input_is_explained(issuer, admin_client, field, value, cause):
    assert cause in errors(admin_client, url(Cluster, "add"), issuer.form(**{field: value}))[field][0]


@pytest.mark.django_db
def test_only_a_superuser_says_where_a_providers_tokens_go(issuer, admin_client):
    manager, asked = member_of("Exchange administrator"), []
    token_provider("host")(asked.append)
    data = issuer.form(token_provider="host", oauth_client_secret="")

    assert REFUSAL in text(manager.post(url(Cluster, "add"), data | {"_test": "1"}))
    assert REFUSAL in upload(manager, Cluster, [data])
    assert not errors(admin_client, url(Cluster, "add"), data)
    assert manager.post(url(Cluster.objects.get(), "change"), data).status_code == 403
    assert REFUSAL in upload(manager, Cluster, [{"name": "main", "bootstrap_servers": "127.0.0.1:2"}])
    assert not asked


@pytest.mark.parametrize(
    ("provider", "cause"),
    [
        (lambda cluster: 1 / 0, "ZeroDivisionError"),
        (lambda cluster: ("abc", 1), "must return"),
        (lambda cluster: Token("abc", time.time() + 60, {"no_1": "x"}), "name=value"),
    ],
)
def test_a_broken_provider_is_explained(issuer, provider, cause):
    token_provider("own")(provider)

    with pytest.raises(KafkaUnavailable, match=cause):
        token_of(**issuer.form(token_provider="own"))
    with pytest.raises(ImproperlyConfigured, match="Two token providers"):
        token_provider("own")(print)


@pytest.fixture
def msk(monkeypatch):
    """Gives a token that is signed with dummy credentials. Any use of the network fails the test."""
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *args, **kwargs: pytest.fail("The signer used the network."))
    login = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER", "token_provider": "aws-msk-iam"}
    return lambda **fields: token_of(**login, **fields)


@pytest.mark.parametrize(
    ("servers", "typed", "region"),
    [
        ("b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", "", "eu-west-1"),
        ("boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098", "", "us-east-2"),
        ("kafka.example.org:9098", "ap-south-1", "ap-south-1"),
    ],
)
def test_amazons_signer(msk, servers, typed, region):
    value, expires_at, *_ = msk(bootstrap_servers=servers, aws_region=typed)

    signed = urlsafe_b64decode(value + "==").decode()
    assert signed.startswith(f"https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect")
    assert "X-Amz-Credential=DUMMY" in signed
    assert time.time() < expires_at <= time.time() + 900


def test_what_amazons_signer_lacks_is_named(msk, monkeypatch):
    with pytest.raises(KafkaUnavailable, match="do not tell the AWS region"):
        msk(bootstrap_servers="kafka.example.org")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(KafkaUnavailable, match="No AWS credentials"):
        msk(aws_region="eu-west-1")
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(KafkaUnavailable, match="pip install aws-msk"):
        msk(aws_region="eu-west-1")
