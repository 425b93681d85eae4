"""A quick answer to "can this cluster be used?", with the cause where it cannot."""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import ClusterMetadata
from django.utils.translation import gettext as _

from exchange.errors import KafkaUnavailable
from exchange.kafka.config import client_config
from exchange.models import Cluster

TIMEOUT = 5.0
_FIRST_WAIT = 0.25
_SILENT = 0


@dataclass(frozen=True)
class Reached:
    brokers: int
    topics: int


def probe(cluster: Cluster, timeout: float = TIMEOUT) -> Reached:
    """Block for about `timeout` seconds at most. Raises KafkaUnavailable with the cause and the remedy."""
    deadline = time.monotonic() + timeout
    metadata = cluster_metadata(cluster, deadline)
    # A bootstrap server can answer while the addresses that it hands out lead nowhere, as often with Docker.
    addresses = [(broker.host, broker.port) for broker in metadata.brokers.values()]
    wait = max(deadline - time.monotonic(), 1)
    with ThreadPoolExecutor(max_workers=32) as pool:
        failures = list(filter(None, pool.map(lambda address: _failure(address, wait), addresses)))
    if failures:
        raise KafkaUnavailable(
            _(
                "The cluster answered, but sends its clients to addresses that cannot be reached from here: "
                "%(failures)s. Check advertised.listeners on the brokers."
            )
            % {"failures": "; ".join(failures)}
        )
    return Reached(len(addresses), sum(not name.startswith("__") for name in metadata.topics))


def cluster_metadata(cluster: Cluster, deadline: float) -> ClusterMetadata:
    """Raises KafkaUnavailable with the cause, by `deadline` (monotonic) and at once after a refusal."""
    errors: list[KafkaError] = []
    started = time.monotonic()
    try:
        client = Producer(client_config(cluster) | {"error_cb": errors.append, "log_level": _SILENT})
    except KafkaException as error:
        raise KafkaUnavailable(
            _('The Kafka client refused its settings. Check EXCHANGE["KAFKA"]. (%(detail)s)')
            % {"detail": error.args[0].str()}
        ) from None
    deadline += time.monotonic() - started  # The wait for an OAuth token is not the brokers' fault.
    with client:
        # list_topics() sits out its whole time-out after a refusal, so ask briefly first.
        wait = _FIRST_WAIT
        while (left := deadline - time.monotonic()) > 0:
            try:
                return client.list_topics(timeout=min(wait, left))
            except KafkaException:
                client.poll(0)
            if len(errors) > 1 and any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors):
                break
            wait *= 2
    raise KafkaUnavailable(_cause(errors, oauth=cluster.uses_oauth))


def _cause(errors: list[KafkaError], *, oauth: bool = False) -> str:
    error = next((error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN), None)
    if error is None:
        # librdkafka reports nothing when a secured port just hangs up.
        return _(
            "No broker answered in time. Check the address, any firewall on the way, "
            "and if the port expects TLS, a login or a client certificate."
        )
    if error.code() == KafkaError._RESOLVE:
        cause = _("The host name is unknown. Check its spelling.")
    elif error.code() == KafkaError._AUTHENTICATION and oauth:
        cause = _(
            "The broker refused the OAuth token. Check the scope and the extensions, "
            "and that this port takes OAuth and trusts the token's issuer."
        )
    elif error.code() == KafkaError._AUTHENTICATION:
        cause = _("The broker refused the login. Check the user name, password and mechanism.")
    elif "certificate verify failed" in error.str():
        cause = _(
            "The broker's certificate is not trusted. Check the CA certificates, and that it names this host "
            "and has not expired."
        )
    elif re.search("alert (certificate|bad certificate|unknown ca)", error.str()):
        cause = _("The broker wants a client certificate that it trusts. Check the client certificate and key.")
    elif error.code() == KafkaError._SSL:
        cause = _("TLS failed. Check the certificates, and that this port expects TLS.")
    elif "refused" in error.str():
        cause = _("Nothing listens at that address. Check the port, and that Kafka is running.")
    elif "Connect to" in error.str():
        cause = _("The host cannot be reached. Check the address, and any firewall on the way.")
    else:
        cause = _(
            "The server did not answer as Kafka does. Check the port, "
            "and if it expects TLS, a login or a client certificate."
        )
    return f"{cause} ({error.str()})"


def _failure(address: tuple[str, int], timeout: float) -> str:
    try:
        socket.create_connection(address, timeout).close()
    except OSError as error:
        return f"{address[0]}:{address[1]} ({error.strerror or error})"
    return ""
