"""OAuth's client credentials grant (RFC 6749, section 4.4).

librdkafka has one too. It reports a refused secret only as a log line, in which it quotes any server's answer.
"""

import base64
import json
import ssl
import time
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib import request
from urllib.parse import quote_plus, urlencode

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from exchange.errors import KafkaUnavailable
from exchange.kafka.http import TIMEOUT, connection_problem, trust
from exchange.models.cluster import Cluster, validate_url
from exchange.tokens import Token

_LONGEST_ANSWER = 2**20


@sensitive_variables()
def request_token(cluster: Cluster) -> Token:
    """Raises KafkaUnavailable with the cause."""
    asked_at = time.time()
    try:
        # Validate again, since a cluster can be saved without its form.
        validate_url(cluster.oauth_token_url)
        status, answer = _post(cluster)
    except ValidationError as error:
        cause = error.messages[0]
    except (OSError, HTTPException) as error:
        cause = connection_problem(error)
    else:
        if status == HTTPStatus.OK and isinstance(answer.get("access_token"), str):
            return Token(answer["access_token"], _expiry(answer, asked_at))
        raise KafkaUnavailable(_refusal(status, answer.get("error")))
    raise KafkaUnavailable(_("The token URL cannot be used. %(cause)s") % {"cause": cause})


@sensitive_variables()
def _post(cluster: Cluster) -> tuple[int, dict[str, Any]]:
    # Without urllib's other handlers, it follows no redirect and raises for no status.
    opener = request.OpenerDirector()
    context = trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cluster)
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler(context=context)):
        opener.add_handler(handler)
    login = f"{quote_plus(cluster.oauth_client_id)}:{quote_plus(cluster.oauth_client_secret.reveal())}"
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}", "Accept": "application/json"}
    form = {"grant_type": "client_credentials"} | ({"scope": cluster.oauth_scope} if cluster.oauth_scope else {})
    asking = request.Request(cluster.oauth_token_url, urlencode(form).encode(), headers)
    with opener.open(asking, timeout=TIMEOUT) as response:
        try:
            answer = json.loads(response.read(_LONGEST_ANSWER))
        except ValueError:
            answer = None
        return response.status, answer if isinstance(answer, dict) else {}


@sensitive_variables()
def _expiry(answer: dict[str, Any], asked_at: float) -> float:
    try:
        if "expires_in" in answer:
            return asked_at + float(answer["expires_in"])
        claims = answer["access_token"].split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (LookupError, TypeError, ValueError):
        raise KafkaUnavailable(_("The issuer does not say when its token expires.")) from None


def _refusal(status: int, code: object) -> str:
    if code == "invalid_scope":
        return _("The issuer refused the scope. Check it, and that this client may ask for it.")
    if code in ("unauthorized_client", "unsupported_grant_type"):
        return _("The issuer does not allow this client the client credentials grant. Check the client ID.")
    if code == "invalid_client" or status == HTTPStatus.UNAUTHORIZED:
        return _("The issuer refused the client ID or the client secret. Check both, and that the secret is current.")
    text = _("The token URL gave no token (HTTP %(status)d). Check it and the scope. Redirects are not followed.")
    return text % {"status": status}
