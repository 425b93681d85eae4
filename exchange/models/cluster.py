"""A Kafka cluster and how to reach it."""

import re
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext_lazy as _

from exchange.certificates import check_pair, validate_certificates
from exchange.client_options import validate_client_options
from exchange.models.configuration import Named
from exchange.secrets import Secret, SecretField, SecretUnreadable

_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[a-zA-Z0-9._-]+)(:(?P<port>[0-9]{1,5}))?")
_URL = re.compile(rf"https?://{_SERVER.pattern}(/[a-zA-Z0-9._~%/:+=-]*)?")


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

    SECRETS = ("sasl_password", "ssl_key")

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
    ssl_ca = _certificates(
        _("CA certificates"), _("PEM text of who signed the brokers' certificates. Empty: whoever the system trusts.")
    )
    ssl_certificate = _certificates(_("client certificate"), _("PEM text. Only where the brokers ask for mutual TLS."))
    ssl_key = SecretField(_("client key"), blank=True, default="")
    registry_url = models.CharField(
        _("schema registry"),
        max_length=1000,
        blank=True,
        default="",
        db_default="",
        help_text=_("The address of a registry with Confluent's API. Avro, Protobuf and JSON Schema need one."),
    )
    registry_username = models.CharField(_("registry user name"), max_length=255, blank=True, default="", db_default="")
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

    def needed_secrets(self) -> list[str]:
        needed = {"sasl_password": self.uses_sasl, "ssl_key": self.uses_tls and self.ssl_certificate}
        return [name for name in self.SECRETS if needed[name]]

    def missing_secrets(self) -> list[str]:
        """A cluster may be stored without them, since files never carry any. It cannot connect, though."""
        return [name for name in self.needed_secrets() if not getattr(self, name)]

    def stale_secrets(self) -> list[str]:
        """Stored secrets that this unsaved edit would offer to another server, or with less protection."""
        stored = Cluster.objects.filter(pk=self.pk).first()
        if stored is None or stored._destination() == self._destination():
            return []
        return [name for name in self.SECRETS if getattr(self, name) and getattr(self, name) == getattr(stored, name)]

    def secret_problem(self, secrets: Iterable[str] | None = None) -> str:
        """Why the secrets cannot be used, and the remedy. Empty if they can."""
        for name in self.needed_secrets() if secrets is None else secrets:
            names = {"secret": getattr(Cluster, name).field.verbose_name, "cluster": self}
            try:
                if not getattr(self, name).reveal():
                    return _('The cluster "%(cluster)s" has no %(secret)s yet. Type it in the cluster\'s form.') % names
            except SecretUnreadable as error:
                text = _('The %(secret)s of the cluster "%(cluster)s" cannot be decrypted.') % names
                return f"{text} {error}"
        return ""

    def clean(self) -> None:
        self.kafka_options = self.kafka_options or {}
        for name in set(self.SECRETS) - set(self.needed_secrets()):
            setattr(self, name, Secret())
        errors: dict[str, Any] = dict.fromkeys(
            self.stale_secrets(), _("Type this again: the address, or how the connection is secured, has changed.")
        )
        if self.uses_sasl:
            errors |= {
                name: _("A login needs this.")
                for name in ("sasl_mechanism", "sasl_username")
                if not getattr(self, name)
            }
        if self.ssl_key and "ssl_key" not in errors:
            try:
                check_pair(self.ssl_certificate, self.ssl_key.reveal())
            except ValidationError as error:
                errors["ssl_key"] = error
            except SecretUnreadable as error:
                errors["ssl_key"] = str(error)
        if errors:
            raise ValidationError(errors)

    def _destination(self) -> object:
        servers = {server.strip().lower() for server in self.bootstrap_servers.split(",")}
        # Another authority could vouch for an impostor, and PLAIN hands over what SCRAM only proves.
        return servers, self.security_protocol, self.sasl_mechanism, "".join(self.ssl_ca.split())
