"""confluent-kafka's client for a cluster's schema registry."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from exchange.errors import RegistryUnavailable
from exchange.kafka.http import TIMEOUT, connection_problem, trust
from exchange.models.cluster import Cluster, validate_url

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import SchemaRegistryClient

_PATIENCE = {"timeout": TIMEOUT, "max.retries": 1, "retries.wait.ms": 100, "retries.max.wait.ms": 200}
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
_NOT_FOUND = range(40401, 40500)


class NoSuchPath(RegistryUnavailable):
    """The address is wrong, or this registry lacks that part of the API."""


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
    # The client reads CAs only from a file and quotes any server's answer in errors. No option changes that.
    rest: Any = client._rest_client
    trust(rest.verify, cluster)
    rest.send_http_request = partial(_checked, cluster, rest.send_http_request)
    return client


def probe_registry(cluster: Cluster) -> int:
    """The number of subjects that the cluster's user may see. Raises RegistryUnavailable with the cause."""
    with registry_client(cluster) as client:
        from confluent_kafka.schema_registry import SchemaRegistryError

        try:
            subjects: object = client.get_subjects()
        except SchemaRegistryError as error:
            raise _unavailable(cluster, _not_a_registry(error.http_status_code)) from None
    if not isinstance(subjects, list) or not all(isinstance(subject, str) for subject in subjects):
        raise _unavailable(cluster, _not_a_registry(HTTPStatus.OK))
    return len(subjects)


@sensitive_variables()
def _config(cluster: Cluster) -> dict[str, Any]:
    if not cluster.registry_url:
        text = _('The cluster "%(cluster)s" has no schema registry. Type its address in the cluster\'s form.')
        raise RegistryUnavailable(text % {"cluster": cluster})
    # Validate again, since a cluster can be saved without its form.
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
    """Send a request, and raise RegistryUnavailable unless the answer looks like a schema registry's."""
    try:
        response = send(*args, **kwargs)
    except Exception as error:
        cause = connection_problem(error)
    else:
        if not (cause := _answer_problem(response)):
            return response
        if response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            raise NoSuchPath(*_unavailable(cluster, cause).args)
    raise _unavailable(cluster, cause)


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
    code = body.get("error_code") if isinstance(body, dict) else None
    # A wrong path gives a 404 too, which must not pass for a schema that does not exist.
    if (status in _REFUSALS and isinstance(code, int)) or (status == HTTPStatus.NOT_FOUND and code in _NOT_FOUND):
        return ""
    return _not_a_registry(status)


def _not_a_registry(status: int) -> str:
    return _(
        "It does not answer as a schema registry does (HTTP %(status)d). Check the address and its path, "
        "such as /apis/ccompat/v7 for Apicurio. Redirects are not followed."
    ) % {"status": status}


def _unavailable(cluster: Cluster, cause: str) -> RegistryUnavailable:
    text = _('The schema registry of the cluster "%(cluster)s" cannot be used. %(cause)s')
    return RegistryUnavailable(text % {"cluster": cluster, "cause": cause})
