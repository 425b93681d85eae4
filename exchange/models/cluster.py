"""A Kafka cluster and how to reach it."""

import re
from collections.abc import Collection
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

from exchange.models.certificates import check_pair, validate_certificates
from exchange.models.client_options import validate_client_options
from exchange.models.configuration import Named
from exchange.models.secrets import Secret, SecretField, SecretUnreadable
from exchange.tokens import providers

_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[a-zA-Z0-9._-]+)(:(?P<port>[0-9]{1,5}))?")
_URL = re.compile(rf"https?://{_SERVER.pattern}(/[a-zA-Z0-9._~%/:+=-]*)?")

# A SASL extension by RFC 7628, which reserves the name "auth" for the token.
_EXTENSION = re.compile(r"(?!auth=)([a-zA-Z]+)=([!-~][ -~]*)")


def validate_servers(servers: str) -> None:
    for server in servers.split(","):
        found = _SERVER.fullmatch(server.strip())
        if not found or not 0 < int(found["port"] or 9092) < 65536:
            raise ValidationError(
                _('"%(server)s" is not a broker address. Write host:port, and commas between several.'),
                params={"server": server.strip()},
            )


def validate_url(url: str) -> None:
    """Never quotes the address, which may hold a password."""
    found = _URL.fullmatch(url)
    if not found or not 0 < int(found["port"] or 80) < 65536:
        raise ValidationError(
            _("Write one address that begins with https:// or http://, with no user name, password or query in it.")
        )


def validate_provider(name: str) -> None:
    if name not in providers:
        raise ValidationError(
            _('No token provider is named "%(name)s". There are: %(known)s.'),
            params={"name": name, "known": ", ".join(sorted(providers))},
        )


def parse_extensions(text: str) -> dict[str, str]:
    pairs = [_EXTENSION.fullmatch(pair.strip()) for pair in text.split(",") if pair.strip()]
    if not all(pairs):
        raise ValidationError(
            _('Write extensions as name=value, with commas. A name is Latin letters, and not "auth".')
        )
    return {pair[1]: pair[2] for pair in pairs if pair}


def validate_extensions(text: str) -> None:
    parse_extensions(text)


def _optional(label: Any, max_length: int, **options: Any) -> "models.CharField[str, str]":
    return models.CharField(label, max_length=max_length, blank=True, default="", db_default="", **options)


def _certificates(label: Any, help_text: Any) -> "models.TextField[str, str]":
    return models.TextField(label, blank=True, default="", validators=[validate_certificates], help_text=help_text)


class Cluster(Named):
    class Protocol(models.TextChoices):
        PLAINTEXT = "PLAINTEXT", _("None (PLAINTEXT)")
        SSL = "SSL", _("TLS (SSL)")
        SASL_SSL = "SASL_SSL", _("TLS and a login (SASL_SSL)")
        SASL_PLAINTEXT = "SASL_PLAINTEXT", _("A login, not encrypted (SASL_PLAINTEXT)")

    class Mechanism(models.TextChoices):
        SCRAM_SHA_512 = "SCRAM-SHA-512", "SCRAM-SHA-512"
        SCRAM_SHA_256 = "SCRAM-SHA-256", "SCRAM-SHA-256"
        PLAIN = "PLAIN", "PLAIN"
        OAUTHBEARER = "OAUTHBEARER", "OAuth (OAUTHBEARER)"

    BROKER_SECRETS = ("sasl_password", "oauth_client_secret", "ssl_key")
    SECRETS = (*BROKER_SECRETS, "registry_password")

    bootstrap_servers = models.CharField(
        _("bootstrap servers"),
        max_length=1000,
        validators=[validate_servers],
        help_text=_("host:port of one or more brokers, separated by commas."),
    )
    security_protocol = models.CharField(_("security"), max_length=20, choices=Protocol, default=Protocol.PLAINTEXT)
    sasl_mechanism = models.CharField(_("mechanism"), max_length=20, choices=Mechanism, blank=True, default="")
    sasl_username = models.CharField(_("user name"), max_length=255, blank=True, default="")
    sasl_password = SecretField(_("password"), blank=True, default="")
    token_provider = _optional(
        _("token provider"),
        100,
        validators=[validate_provider],
        help_text=_("A provider logs in with this server's own identity, so only a superuser may choose one."),
    )
    oauth_token_url = _optional(_("token URL"), 1000, validators=[validate_url])
    oauth_client_id = _optional(_("client ID"), 255)
    oauth_client_secret = SecretField(_("client secret"), blank=True, default="", db_default="")
    oauth_scope = _optional(_("scope"), 1000, help_text=_("If the issuer wants one. Put spaces between several."))
    oauth_extensions = _optional(
        _("SASL extensions"),
        1000,
        validators=[validate_extensions],
        help_text=_("If the brokers want them, such as logicalCluster=lkc-abc123,identityPoolId=pool-abc."),
    )
    aws_region = _optional(
        _("AWS region"),
        40,
        validators=[RegexValidator(r"\A[a-z]+(-[a-z0-9]+)+\Z", _("Write a region's code, such as eu-west-1."))],
        help_text=_("Empty: the region in the brokers' names."),
    )
    ssl_ca = _certificates(
        _("CA certificates"),
        _(
            "PEM certificates of the authorities that signed the brokers' certificates. Empty: the system's trusted "
            "authorities."
        ),
    )
    ssl_certificate = _certificates(_("client certificate"), _("PEM text. Only where the brokers ask for mutual TLS."))
    ssl_key = SecretField(_("client key"), blank=True, default="")
    registry_url = _optional(
        _("schema registry"),
        1000,
        validators=[validate_url],
        help_text=_("The address of a registry with Confluent's API. Avro, Protobuf and JSON Schema need one."),
    )
    registry_username = _optional(_("registry user name"), 255)
    registry_password = SecretField(_("registry password"), blank=True, default="", db_default="")
    kafka_options = models.JSONField(
        _("librdkafka options"),
        default=dict,
        blank=True,
        validators=[validate_client_options],
        help_text=_('A JSON object, such as {"compression.type": "zstd"}, for every flow of this cluster.'),
    )
    paused = models.BooleanField(_("paused"), default=False, editable=False)

    class Meta:
        ordering = ("name",)
        verbose_name = _("cluster")
        verbose_name_plural = _("clusters")
        permissions = (("create_topic", _("Can create topics")),)

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol in (self.Protocol.SSL, self.Protocol.SASL_SSL)

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol in (self.Protocol.SASL_PLAINTEXT, self.Protocol.SASL_SSL)

    @property
    def uses_oauth(self) -> bool:
        return self.uses_sasl and self.sasl_mechanism == self.Mechanism.OAUTHBEARER

    def needed_secrets(self) -> list[str]:
        needed = {
            "sasl_password": self.uses_sasl and not self.uses_oauth,
            "oauth_client_secret": self.uses_oauth and not self.token_provider,
            "ssl_key": self.uses_tls and self.ssl_certificate,
            "registry_password": self.registry_url and self.registry_username,
        }
        return [name for name in self.SECRETS if needed[name]]

    def missing_secrets(self) -> list[str]:
        """The needed secrets that are not stored.

        A cluster from a file lacks them, and cannot connect until they are typed in.
        """
        return [name for name in self.needed_secrets() if not getattr(self, name)]

    def stale_secrets(self) -> list[str]:
        """Stored secrets that this unsaved edit would offer to another server, or with less protection."""
        stored = Cluster.objects.filter(pk=self.pk).first()
        if stored is None:
            return []
        kept = [name for name in self.SECRETS if getattr(self, name) and getattr(self, name) == getattr(stored, name)]
        return [name for name in kept if stored._destination(name) != self._destination(name)]

    def secret_problem(self, among: Collection[str] = SECRETS) -> str:
        """Why the secrets cannot be used, and the remedy. Empty if they can."""
        for name in (name for name in self.needed_secrets() if name in among):
            names = {"secret": getattr(Cluster, name).field.verbose_name, "cluster": self}
            try:
                if not getattr(self, name).reveal():
                    return _('The cluster "%(cluster)s" has no %(secret)s yet. Type it in the cluster\'s form.') % names
            except SecretUnreadable as error:
                text = _('The %(secret)s of the cluster "%(cluster)s" cannot be decrypted. %(cause)s')
                return text % (names | {"cause": error})
        return ""

    def clean(self) -> None:
        self.kafka_options = self.kafka_options or {}
        if not self.uses_oauth:
            self.token_provider = ""
        for name in set(self.SECRETS) - set(self.needed_secrets()):
            setattr(self, name, Secret())
        errors: dict[str, Any] = dict.fromkeys(
            self.stale_secrets(), _("Type this again: the address, or how the connection is secured, has changed.")
        )
        errors |= {name: _("A login needs this.") for name in self._login_fields() if not getattr(self, name)}
        if ":" in self.registry_username:
            errors["registry_username"] = _(
                "Write only the user name, without a colon. The password has its own field."
            )
        if self.ssl_key and "ssl_key" not in errors:
            try:
                check_pair(self.ssl_certificate, self.ssl_key.reveal())
            except ValidationError as error:
                errors["ssl_key"] = error
            except SecretUnreadable as error:
                errors["ssl_key"] = str(error)
        if errors:
            raise ValidationError(errors)

    def _login_fields(self) -> tuple[str, ...]:
        if self.uses_oauth:
            return () if self.token_provider else ("oauth_token_url", "oauth_client_id")
        return ("sasl_mechanism", "sasl_username") if self.uses_sasl else ()

    def _destination(self, secret: str) -> object:
        """The settings that decide who receives this secret. If they change, the secret must be typed again."""
        # The CA certificates count, because another authority could vouch for an impostor.
        authorities = "".join(self.ssl_ca.split())
        if secret == "registry_password":
            return self.registry_url.rstrip("/"), self.registry_url.startswith("https:") and authorities
        servers = {server.strip().lower() for server in self.bootstrap_servers.split(",")}
        # The mechanism counts, because PLAIN sends the password itself, and SCRAM does not.
        brokers = servers, self.security_protocol, self.sasl_mechanism, authorities
        # Both count: the issuer gets the client secret, and the brokers get tokens that give the same access.
        return (brokers, self.oauth_token_url, self.oauth_scope) if secret == "oauth_client_secret" else brokers
