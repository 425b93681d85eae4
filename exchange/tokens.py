"""Token providers: code that gets the OAuth token with which a cluster logs in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from exchange.models import Cluster

__all__ = ["Token", "token_provider"]


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    #: Seconds since the epoch.
    expires_at: float
    #: SASL extensions. They override those in the cluster's form.
    extensions: Mapping[str, str] = field(default_factory=dict)


Provider = Callable[["Cluster"], Token]
_P = TypeVar("_P", bound=Provider)

providers: dict[str, Provider] = {}


def token_provider(name: str) -> Callable[[_P], _P]:
    """Offer a function on the cluster's form. It takes the cluster, and returns a Token.

    The Kafka client also calls it from a thread of its own, so it should not use the database.
    """
    if not isinstance(name, str) or not name:
        raise ImproperlyConfigured('A token provider needs a name: write @token_provider("name").')

    def register(provider: _P) -> _P:
        if providers.setdefault(name, provider) is not provider:
            raise ImproperlyConfigured(f'Two token providers are named "{name}".')
        return provider

    return register
