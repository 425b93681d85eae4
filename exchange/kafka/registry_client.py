"""confluent-kafka's client for a cluster's schema registry."""

import ssl
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from exchange.errors import RegistryUnavailable
from exchange.models.cluster import Cluster, validate_url

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import SchemaRegistryClient

TIMEOUT = 5
_PATIENCE = {"timeout": TIMEOUT, "max.retries": 1, "retries.wait.ms": 100, "retries.max.wait.ms": 200}


@sensitive_variables()
def registry_client(cluster: Cluster) -> "SchemaRegistryClient":
    """Connects on first use, and follows no redirect.

    The client raises SchemaRegistryError only for a registry's own answer about a schema or subject.
    Every other failure, here or there, is RegistryUnavailable.
    """
    try:
        from confluent_kafka.schema_registry import SchemaRegistryClient
    except ImportError as error:
        text = _("The client for schema registries is not installed. Run: %(command)s")
        raise RegistryUnavailable(text % {"command": 'pip install "confluent-kafka[schemaregistry]"'}) from error
    client = SchemaRegistryClient(_config(cluster))
    # It has no options for these: it takes authorities only from a file, and quotes any server's answer.
    rest: Any = client._rest_client
    rest.verify.load_default_certs()
    if cluster.ssl_ca:
        rest.verify.load_verify_locations(cadata=cluster.ssl_ca.encode("ascii", "ignore").decode())
    rest.send_http_request = partial(_checked, cluster, rest.send_http_request)
    return client


@sensitive_variables()
def _config(cluster: Cluster) -> dict[str, Any]:
    if not cluster.registry_url:
        text = _('The cluster "%(cluster)s" has no schema registry. Type its address in the cluster\'s form.')
        raise RegistryUnavailable(text % {"cluster": cluster})
    # Rows get into the database without a form too.
    try:
        validate_url(cluster.registry_url)
    except ValidationError as error:
        raise _unavailable(cluster, error.messages[0]) from None
    config = {"url": cluster.registry_url, **_PATIENCE}
    if cluster.registry_username:
        if problem := cluster.secret_problem(["registry_password"]):
            raise RegistryUnavailable(problem)
        config["basic.auth.user.info"] = f"{cluster.registry_username}:{cluster.registry_password.reveal()}"
    return config


@sensitive_variables()
def _checked(cluster: Cluster, send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The address may be any server's that this host can reach, so only a registry's words get any further."""
    try:
        response = send(*args, **kwargs)
    except Exception as error:
        cause = connection_problem(error)
    else:
        if not (cause := _answer_problem(response)):
            return response
    raise _unavailable(cluster, cause)


def connection_problem(error: BaseException | None) -> str:
    """The cause and remedy of a failed HTTP request. The error's own text may quote the server."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return _("Its certificate is not trusted. Check the CA certificates, and that it names this host.")
        if isinstance(error, ssl.SSLError):
            return _("TLS failed. Check that this port expects https.")
        if isinstance(error, ConnectionRefusedError):
            return _("Nothing listens at that address. Check the port, and that the server is running.")
        if isinstance(error, TimeoutError):
            return _("It did not answer in time. Check the address, and any firewall on the way.")
        error = error.__cause__ or error.__context__
    return _("The connection failed. Check the host name, the port, and whether it expects http or https.")


def _answer_problem(response: Any) -> str:
    status = response.status_code
    if status == HTTPStatus.UNAUTHORIZED:
        return _("It refused the login. Check the registry's user name and password.")
    if status == HTTPStatus.FORBIDDEN:
        return _("It does not let this user do that. Ask whoever runs it for the rights to the subjects.")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
        return _("It is failing or overloaded (HTTP %(status)d). Ask whoever runs it.") % {"status": status}
    try:
        body = response.json()
    except ValueError:
        body = None
    if response.is_success and body is not None:
        return ""
    if response.is_client_error and isinstance(body, dict) and isinstance(body.get("error_code"), int):
        return ""
    return not_a_registry(status)


def not_a_registry(status: int) -> str:
    return _(
        "It does not answer as a schema registry does (HTTP %(status)d). Check the address and its path, "
        "such as /apis/ccompat/v7 for Apicurio. Redirects are not followed."
    ) % {"status": status}


def _unavailable(cluster: Cluster, cause: str) -> RegistryUnavailable:
    text = _('The schema registry of the cluster "%(cluster)s" cannot be used.') % {"cluster": cluster}
    return RegistryUnavailable(f"{text} {cause}")
