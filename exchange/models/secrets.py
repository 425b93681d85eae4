"""Passwords and private keys: encrypted in the database and in model instances, and masked in every repr."""

import base64
from dataclasses import dataclass
from typing import Any, Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.db import models
from django.db.models.query_utils import DeferredAttribute
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from exchange.conf import options
from exchange.errors import ExchangeError

_MASK = "••••••••"
# Fernet's version byte and the high bytes of its timestamp, in base64.
_TOKEN_START = "gAAAAA"


class SecretUnreadable(ExchangeError):
    """None of the configured keys can decrypt the secret."""


class Revealed(str):
    """A secret's text. Error reports show local variables by their repr, so that is masked."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(_MASK)


@dataclass(frozen=True, repr=False)
class Secret:
    """An encrypted secret, false if it is empty.

    The same text, encrypted twice, gives two secrets that are not equal.
    """

    token: str = ""

    @classmethod
    @sensitive_variables()
    def of(cls, text: str) -> Self:
        return cls(_cipher().encrypt(text.encode()).decode()) if text else cls()

    def __bool__(self) -> bool:
        return bool(self.token)

    def __repr__(self) -> str:
        return _MASK if self else ""

    def reveal(self) -> Revealed:
        """Raises SecretUnreadable."""
        try:
            return Revealed(_cipher().decrypt(self.token.encode()).decode() if self else "")
        except InvalidToken:
            raise SecretUnreadable(
                _(
                    "It was encrypted with a key that this site no longer has. Type it again, or put the old key "
                    'back in SECRET_KEY_FALLBACKS or EXCHANGE["SECRET_KEYS"].'
                )
            ) from None


@sensitive_variables()
def _cipher() -> MultiFernet:
    """The first key encrypts, and any of them decrypts."""
    keys = [*options().SECRET_KEYS, settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    # Stored secrets depend on this salt, so it never changes.
    digests = (salted_hmac("exchange.secrets", "", secret=key, algorithm="sha256").digest() for key in keys)
    return MultiFernet(Fernet(base64.urlsafe_b64encode(digest)) for digest in digests)


def _sealed(value: Secret | str | None) -> Secret:
    return value if isinstance(value, Secret) else Secret.of(value or "")


class _SealingAttribute(DeferredAttribute):
    def __set__(self, instance: models.Model, value: Secret | str | None) -> None:
        instance.__dict__[self.field.attname] = _sealed(value)


class SecretField(models.Field):
    """Assign text to it; read a Secret from it."""

    descriptor_class = _SealingAttribute

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_args: Any) -> Secret:
        return Secret(value or "")

    def get_prep_value(self, value: Secret | str | None) -> str:
        return _sealed(value).token

    def value_to_string(self, obj: models.Model) -> str:
        return self.get_prep_value(self.value_from_object(obj))

    def to_python(self, value: Secret | str | None) -> Secret:
        # loaddata brings back the tokens that dumpdata wrote.
        return Secret(value) if isinstance(value, str) and value.startswith(_TOKEN_START) else _sealed(value)

    def save_form_data(self, instance: models.Model, data: str) -> None:
        # A form never shows the secret, so an empty input means "as it is".
        if data:
            super().save_form_data(instance, data)
