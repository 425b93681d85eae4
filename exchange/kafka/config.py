"""librdkafka settings that every client of a cluster shares."""

import logging
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from exchange.conf import options
from exchange.errors import KafkaUnavailable
from exchange.kafka.oauth import TokenCallback
from exchange.models import Cluster
from exchange.models.client_options import RESERVED, validate_client_options, without_conflicts

logger = logging.getLogger("exchange.kafka")
# A cluster's options go to its producers and consumers alike, and each would warn of the other's.
logger.addFilter(lambda record: "property and will be ignored by this" not in record.getMessage())
# The order of events relies on this option, and our tests cover it, so its warning is dropped.
logger.addFilter(lambda record: "enable.gapless.guarantee is experimental" not in record.getMessage())

_LOGIN_OPTIONS = ("sasl.", "enable.sasl.", "oauth_cb")


def client_config(cluster: Cluster, flow_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Django's settings, then the cluster's options, then the flow's.

    Raises KafkaUnavailable for a secret that is missing or unreadable, and for an option that is not allowed.
    With OAuth it may block to get a token, and raises that too if there is none.
    """
    config = {
        "client.id": "kafkabus",
        "logger": logger,
        **_from_settings(cluster),
        **_allowed(cluster.kafka_options, cluster),
        **_allowed(flow_options),
        **_security(cluster),
        "bootstrap.servers": "".join(cluster.bootstrap_servers.split()),
    }
    return without_conflicts(config)


def _from_settings(cluster: Cluster) -> dict[str, Any]:
    given = {name: value for name, value in options().KAFKA.items() if name not in RESERVED}
    if cluster.security_protocol != Cluster.Protocol.PLAINTEXT:
        return {name: value for name, value in given.items() if not name.startswith(_LOGIN_OPTIONS)}
    mechanism = given.get("sasl.mechanism", given.get("sasl.mechanisms"))
    if mechanism != "OAUTHBEARER" or not str(given.get("security.protocol")).upper().startswith("SASL"):
        # With a callback set, the client waits for a token even if it never uses OAuth.
        given.pop("oauth_cb", None)
    return given


def _allowed(given: Mapping[str, Any] | None, cluster: Cluster | None = None) -> Mapping[str, Any]:
    """The options of `cluster`, or else of a flow, if all of them are allowed."""
    # Validate again, since a cluster or a flow can be saved without its form.
    try:
        validate_client_options(given)
    except ValidationError as error:
        if cluster:
            text = _('The librdkafka options of the cluster "%(cluster)s" are refused. %(cause)s')
        else:
            text = _("The librdkafka options of the flow are refused. %(cause)s")
        raise KafkaUnavailable(text % {"cluster": cluster, "cause": " ".join(error.messages)}) from None
    return given or {}


def _security(cluster: Cluster) -> dict[str, Any]:
    if problem := cluster.secret_problem(Cluster.BROKER_SECRETS):
        raise KafkaUnavailable(problem)
    # A PLAINTEXT cluster leaves the protocol to EXCHANGE["KAFKA"], which may set up OAuth, for example.
    if cluster.security_protocol == Cluster.Protocol.PLAINTEXT:
        return {}
    config: dict[str, Any] = {"security.protocol": str(cluster.security_protocol)}
    if cluster.uses_sasl:
        config["sasl.mechanism"] = str(cluster.sasl_mechanism)
    if cluster.uses_oauth:
        config["oauth_cb"] = TokenCallback(cluster)
    elif cluster.uses_sasl:
        config["sasl.username"] = cluster.sasl_username
        config["sasl.password"] = cluster.sasl_password.reveal()
    if cluster.uses_tls and cluster.ssl_ca:
        config["ssl.ca.pem"] = cluster.ssl_ca
    if cluster.uses_tls and cluster.ssl_certificate:
        config["ssl.certificate.pem"] = cluster.ssl_certificate
        config["ssl.key.pem"] = cluster.ssl_key.reveal()
    return config
