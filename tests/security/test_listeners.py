"""Logging in to a private Apache Kafka that has a listener for each kind of security."""

import logging
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from django.contrib.auth.models import Group
from django.core.management import call_command

from exchange.errors import KafkaUnavailable
from exchange.handlers import ImportHandler
from exchange.kafka.consumer import GroupConsumer
from exchange.kafka.fetch import fetch
from exchange.kafka.probe import probe
from exchange.kafka.producer import Producer, Record
from exchange.kafka.reader import TopicReader
from exchange.kafka.topics import cleanup_policies, create_topic
from exchange.models import Bus, Cluster, IncomingMessage, Subscription
from exchange.outgoing.exporter import export
from exchange.tokens import Token, token_provider
from scripts.servers import Kafka
from tests.admin.pages import text, url
from tests.security.authority import Authority
from tests.security.conftest import PASSWORD
from tests.security.issuer import Issuer
from tests.support import wait_until
from tests.support.reading import read_to_end

# pytest-django sorts tests by their use of the database, and would start the broker for each group.
pytestmark = [pytest.mark.once, pytest.mark.kafka, pytest.mark.django_db(transaction=True)]

CA = Authority()
CERTIFICATE, KEY = CA.issue()
STRANGER = Authority("Stranger")
PATIENCE = 30


class Ignoring(ImportHandler):
    def handle(self, message):
        pass


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as server:
        yield server


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, issuer):
    folder = tmp_path_factory.mktemp("tls")
    (folder / "ca.pem").write_text(CA.certificate)
    (folder / "broker.pem").write_text("\n".join(CA.issue()))
    (folder / "misnamed.pem").write_text("\n".join(CA.issue("127.0.0.2")))
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.misnamed.ssl.keystore.location": folder / "misnamed.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:shop",
        "ssl.principal.mapping.rules": "RULE:^.*$/shop/",
    }
    users = " ".join(f'user_{name}="{PASSWORD}"' for name in ("shop", "creator", "exporter", "reader", "subscriber"))
    package = "org.apache.kafka.common.security"
    for listener in ("login", "both"):
        jaas = f"listener.name.{listener}.{{}}.sasl.jaas.config".format
        settings[jaas("plain")] = f"{package}.plain.PlainLoginModule required {users};"
        for bits in (256, 512):
            settings[jaas(f"scram-sha-{bits}")] = f"{package}.scram.ScramLoginModule required;"
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "MISNAMED": "SSL", "LOGIN": "SASL_PLAINTEXT", "BOTH": "SASL_SSL"}
    listeners["OAUTH"] = "SASL_SSL"
    bearer = "listener.name.oauth.oauthbearer"
    settings |= {
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{bearer}.sasl.jaas.config": f"{package}.oauthbearer.OAuthBearerLoginModule required;",
        f"{bearer}.sasl.server.callback.handler.class": f"{package}.oauthbearer.OAuthBearerValidatorCallbackHandler",
        # Without this setting, a connection outlives its token.
        f"{bearer}.connections.max.reauth.ms": 3_600_000,
        "sasl.oauthbearer.jwks.endpoint.url": f"{issuer.url}/jwks",
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "test",
        "sasl.oauthbearer.clock.skew.seconds": 0,
    }
    jvm = [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.url}/jwks"]
    with Kafka(settings, heap="256m", listeners=listeners, scram={"shop": PASSWORD}, jvm=jvm) as server:
        yield server


def tls(**fields):
    return {"security_protocol": "SSL", "ssl_ca": CA.certificate} | fields


def login(mechanism, protocol="SASL_SSL", **fields):
    user = {"sasl_mechanism": mechanism, "sasl_username": "shop", "sasl_password": PASSWORD}
    return tls(security_protocol=protocol) | user | fields


def client(certificate, key):
    return tls(ssl_certificate=certificate, ssl_key=key)


@pytest.mark.parametrize(
    ("listener", "fields"),
    [
        ("TLS", tls()),
        ("MUTUAL", client(CERTIFICATE, KEY)),
        ("LOGIN", login("PLAIN", "SASL_PLAINTEXT")),
        ("BOTH", login("PLAIN")),
        ("BOTH", login("SCRAM-SHA-256")),
        ("BOTH", login("SCRAM-SHA-512")),
    ],
)
def test_a_cluster_from_the_form_exports_and_reads(kafka, admin_client, listener, fields):
    admin_client.post(url(Cluster, "add"), {"name": "main", "bootstrap_servers": kafka.addresses[listener], **fields})
    cluster = Cluster.objects.get()
    topic = f"{listener}.{cluster.sasl_mechanism}"
    probe(cluster, PATIENCE)
    create_topic(cluster, topic, compacted=True)
    bus = Bus.objects.create(name="groups", cluster=cluster, topic=topic)
    bus.sources.create(model="auth.Group")
    group = Group.objects.create(name="staff")

    assert export(bus, started_by="test").exported == 1
    assert [record.key for record in read_to_end(cluster, topic)] == [str(group.pk).encode()]


@pytest.mark.parametrize(
    ("listener", "fields", "cause"),
    [
        ("BOTH", login("PLAIN", sasl_password="wrong"), "refused the login"),
        ("BOTH", login("SCRAM-SHA-512", sasl_password="wrong"), "refused the login"),
        ("TLS", tls(ssl_ca=STRANGER.certificate), "certificate is not trusted"),
        ("TLS", tls(ssl_ca=""), "certificate is not trusted"),
        ("MISNAMED", tls(), "names this host"),
        ("MUTUAL", tls(), "a client certificate"),
        ("MUTUAL", client(*STRANGER.issue()), "a client certificate"),
        ("PLAINTEXT", tls(), "expects TLS"),
    ],
)
def test_a_refusal_names_its_cause(kafka, listener, fields, cause):
    with pytest.raises(KafkaUnavailable, match=cause):
        probe(Cluster(name="main", bootstrap_servers=kafka.addresses[listener], **fields), PATIENCE)


@pytest.mark.parametrize("listener", ["TLS", "LOGIN"])
def test_a_secured_port_that_hangs_up(kafka, listener):
    with pytest.raises(KafkaUnavailable, match="expects TLS, a login"):
        probe(Cluster(name="main", bootstrap_servers=kafka.addresses[listener]), timeout=0.5)


def test_an_encrypted_key_is_unlocked_by_its_passphrase(kafka, admin_client):
    fields = client(*CA.issue(passphrase=b"sesame")) | {"passphrase": "sesame", "_test": "1"}
    data = {"name": "main", "bootstrap_servers": kafka.addresses["MUTUAL"], **fields}

    assert 'Connected to "main"' in text(admin_client.post(url(Cluster, "add"), data, follow=True))


def test_the_clients_own_debug_log_holds_no_secret(kafka, settings, caplog):
    settings.EXCHANGE = {"KAFKA": {"debug": "all"}}
    fields = login("PLAIN", ssl_certificate=CERTIFICATE, ssl_key=KEY)
    cluster = Cluster(name="main", bootstrap_servers=kafka.addresses["BOTH"], **fields)

    with caplog.at_level(logging.DEBUG, "exchange.kafka"):
        create_topic(cluster, "logged", compacted=False)
        list(read_to_end(cluster, "logged"))

    assert "sasl.password" in caplog.text
    assert PASSWORD not in caplog.text
    assert KEY.splitlines()[1] not in caplog.text


def test_each_feature_works_with_only_the_acls_that_the_manual_lists(kafka, admin_client, make_handler):
    on_topic, on_group = (ResourceType.TOPIC, "acl.groups"), (ResourceType.GROUP, "acl.readers")
    granted = [
        ("creator", on_topic, AclOperation.CREATE),
        ("creator", on_topic, AclOperation.DESCRIBE_CONFIGS),
        ("exporter", on_topic, AclOperation.WRITE),
        ("reader", on_topic, AclOperation.READ),
        ("subscriber", on_topic, AclOperation.READ),
        ("subscriber", on_group, AclOperation.READ),
    ]
    literal, allow = ResourcePatternType.LITERAL, AclPermissionType.ALLOW
    acls = [AclBinding(*resource, literal, f"User:{user}", "*", act, allow) for user, resource, act in granted]
    root = AdminClient({"bootstrap.servers": kafka.bootstrap_servers})
    for answer in root.create_acls(acls).values():
        answer.result()
    cluster = Cluster.objects.create(
        name="main", bootstrap_servers=kafka.addresses["LOGIN"], **login("PLAIN", "SASL_PLAINTEXT")
    )

    def log_in(user):
        Cluster.objects.update(sasl_username=user)
        cluster.refresh_from_db()
        probe(cluster, PATIENCE)

    log_in("creator")
    create_topic(cluster, "acl.groups", compacted=True)
    wait_until(lambda: cleanup_policies(cluster, ["acl.groups"]) == {"acl.groups": "compact"})

    log_in("exporter")
    Group.objects.all().delete()
    bus = Bus.objects.create(name="groups", cluster=cluster, topic="acl.groups")
    bus.sources.create(model="auth.Group")
    Group.objects.create(name="night shift")
    assert export(bus, started_by="test").exported == 1
    with pytest.raises(KafkaUnavailable, match=r"(?i)authoriz"):
        fetch(cluster, "acl.groups", 0, 0)

    log_in("reader")
    assert b"night shift" in fetch(cluster, "acl.groups", 0, 0).value
    call_command("exchange_verify", bus.name)  # The command raises on a difference or an error.

    log_in("subscriber")
    subscription = Subscription.objects.create(
        name="groups", cluster=cluster, topic="acl.groups", group_id="acl.readers", handler=make_handler(Ignoring)
    )
    call_command("exchange_consume", subscription.name)
    assert IncomingMessage.objects.get().status == "processed"


def oauth(kafka, issuer, **fields):
    return issuer.form(bootstrap_servers=kafka.addresses["OAUTH"], ssl_ca=CA.certificate) | fields


def test_every_client_outlives_its_token_while_idle(kafka, issuer, admin_client, monkeypatch):
    monkeypatch.setattr(issuer, "life", 5)
    create_topic(Cluster(bootstrap_servers=kafka.bootstrap_servers), "idle", compacted=False)
    data = oauth(kafka, issuer, oauth_extensions="logicalCluster=lkc-1", _test="1")
    assert 'Connected to "main"' in text(admin_client.post(url(Cluster, "add"), data, follow=True))
    cluster = Cluster.objects.get()
    subscription = Subscription(name="idle", cluster=cluster, topic="idle", group_id="idle")

    with (
        closing(Producer(cluster, timeout=PATIENCE)) as producer,
        closing(GroupConsumer(subscription)) as consumer,
        TopicReader(cluster, "idle") as reader,
    ):

        def use(value):
            producer.send([Record("idle", b"key", value)], time.monotonic() + PATIENCE)
            assert [record.value for record in reader.read()] == [value]
            assert not consumer.recreated(["idle"])  # This call logs in with an admin client.
            return sum(consumer.ends(consumer.partitions()).values())

        assert use(b"first") == 1
        last_expiry = time.time() + issuer.life
        wait_until(lambda: time.time() > last_expiry)
        assert use(b"second") == 2


def test_a_revoked_secret_is_named_by_a_client_that_had_a_token(kafka, issuer, monkeypatch, caplog):
    monkeypatch.setattr(issuer, "life", 2)
    with closing(Producer(Cluster(**oauth(kafka, issuer)), timeout=1)) as producer:
        monkeypatch.setattr(issuer, "secret", "another")
        last_expiry = time.time() + issuer.life
        wait_until(lambda: time.time() > last_expiry and "refused the client ID" in caplog.text)

        with pytest.raises(KafkaUnavailable, match="refused the client ID or the client secret"):
            producer.require_topic("idle")


@pytest.mark.parametrize("claims", [{"exp": 1_000_000_000}, {"aud": "another"}], ids=str)
def test_the_broker_refuses_a_token(kafka, issuer, claims):
    token_provider("unfit")(lambda cluster: Token(issuer.token(**claims), time.time() + 60))

    with pytest.raises(KafkaUnavailable, match="refused the OAuth token"):
        probe(Cluster(**oauth(kafka, issuer, token_provider="unfit")), PATIENCE)


def test_each_cluster_logs_in_its_own_way_beside_oauth_in_the_settings(kafka, issuer, settings):
    asked = []

    def token(who):
        asked.append(who)
        return issuer.token(), time.time() + 60

    token_provider("own")(lambda cluster: Token(*token(cluster.name)))
    shared = {"security.protocol": "SASL_SSL", "sasl.mechanisms": "OAUTHBEARER", "ssl.ca.pem": CA.certificate}
    settings.EXCHANGE = {"KAFKA": shared | {"oauth_cb": lambda config: token("settings")}}

    probe(Cluster(name="old", bootstrap_servers=kafka.addresses["OAUTH"]), PATIENCE)
    probe(Cluster(**oauth(kafka, issuer, name="provided", token_provider="own")), PATIENCE)
    probe(Cluster(name="scram", bootstrap_servers=kafka.addresses["BOTH"], **login("SCRAM-SHA-512")), PATIENCE)
    probe(Cluster(name="tls", bootstrap_servers=kafka.addresses["TLS"], **tls()), PATIENCE)
    settings.EXCHANGE = {"KAFKA": {"oauth_cb": lambda config: token("settings")}}
    probe(Cluster(name="plain", bootstrap_servers=kafka.bootstrap_servers), PATIENCE)

    assert asked == ["settings", "provided"]
