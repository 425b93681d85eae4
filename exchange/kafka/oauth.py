"""The tokens of a cluster that logs in by OAuth."""

import logging
import re
import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from exchange.errors import KafkaUnavailable, summary
from exchange.kafka.client_credentials import request_token
from exchange.models.cluster import Cluster, parse_extensions, validate_provider
from exchange.models.secrets import Revealed
from exchange.tokens import Token, providers

logger = logging.getLogger("exchange.kafka")

# One run makes several clients, and issuers limit how often they may be asked.
_LONGEST_REUSE = 300
# The syntax of RFC 6750. The client would refuse any other token silently, and then wait for ten seconds.
_BEARER = re.compile(r"[a-zA-Z0-9._~+/-]+=*")

#: By cluster name: the settings that the token was fetched with, the time until which it is reused, and the token.
_recent: dict[str, tuple[object, float, Token]] = {}


class TokenCallback:
    """A client's `oauth_cb`, which librdkafka calls from its own thread at 80% of each token's life."""

    def __init__(self, cluster: Cluster) -> None:
        """Fetch a first token. Raises KafkaUnavailable with the cause, where the client would only time out."""
        self._cluster = cluster
        #: Why the last token could not be renewed.
        self.problem = ""
        _token(cluster)

    def __call__(self, _config: str | None) -> tuple[str, float, str, dict[str, str]]:
        try:
            token = _token(self._cluster)
        except KafkaUnavailable as error:
            # The client drops the exception, and asks again in ten seconds.
            self.problem = str(error)
            logger.warning("%s", self.problem)
            raise
        self.problem = ""
        return token.value, token.expires_at, "", dict(token.extensions)


def explained(error: KafkaError, config: Mapping[str, Any]) -> str:
    """The text of a client's error or, if a token could not be renewed, the cause of that."""
    callback = config.get("oauth_cb")
    return (callback.problem if isinstance(callback, TokenCallback) else "") or error.str()


def forget_token(cluster: Cluster) -> None:
    _recent.pop(cluster.name, None)


def _token(cluster: Cluster) -> Token:
    settings = [field.value_from_object(cluster) for field in Cluster._meta.concrete_fields]
    now = time.time()
    if (recent := _recent.get(cluster.name)) and recent[0] == settings and now < recent[1]:
        return recent[2]
    try:
        token = _new_token(cluster)
    except Exception as error:
        cause = " ".join(error.messages) if isinstance(error, ValidationError) else summary(error)
        text = _('The cluster "%(cluster)s" got no OAuth token. %(cause)s')
        raise KafkaUnavailable(text % {"cluster": cluster, "cause": cause}) from error
    # Reuse it for less than 80% of its life, so that a client which asks for a renewal gets a new token.
    _recent[cluster.name] = settings, now + min((token.expires_at - now) / 2, _LONGEST_REUSE), token
    return token


def _new_token(cluster: Cluster) -> Token:
    if cluster.token_provider:
        validate_provider(cluster.token_provider)
    token: object = (providers[cluster.token_provider] if cluster.token_provider else request_token)(cluster)
    if not isinstance(token, Token):
        raise KafkaUnavailable(_("A token provider must return an exchange.tokens.Token."))
    if not _BEARER.fullmatch(token.value):
        raise KafkaUnavailable(_("The token is empty, or has characters that a bearer token cannot have."))
    if not token.expires_at > time.time():
        raise KafkaUnavailable(_("The token has expired already. Check this machine's clock."))
    pairs = [cluster.oauth_extensions, *(f"{name}={value}" for name, value in token.extensions.items())]
    return Token(Revealed(token.value), float(token.expires_at), parse_extensions(",".join(pairs)))
