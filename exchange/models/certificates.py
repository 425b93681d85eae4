"""Checks of PEM text, so that a wrong paste is a form error and not a failed handshake."""

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from exchange.models.secrets import Revealed


def validate_certificates(pem: str) -> None:
    if "PRIVATE KEY" in pem:
        raise ValidationError(_("This holds a private key, and this field is not secret. Leave only certificates."))
    try:
        x509.load_pem_x509_certificates(pem.encode())
    except ValueError:
        raise ValidationError(
            _("This is not a certificate. Paste PEM text that begins with -----BEGIN CERTIFICATE-----.")
        ) from None


@sensitive_variables()
def unlocked(key: str, passphrase: str) -> Revealed:
    """The private key as PEM text that needs no passphrase. Raises ValidationError."""
    pem = _private_key(key, passphrase).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Revealed(pem.decode())


@sensitive_variables()
def check_pair(certificate: str, key: str) -> None:
    """Raise ValidationError unless the key is that of the first certificate."""
    public = _private_key(key).public_key()
    try:
        own = x509.load_pem_x509_certificates(certificate.encode())[0]
    except ValueError:
        return  # The certificate's own validator reports this.
    if own.public_key() != public:
        raise ValidationError(_("This key does not belong to the client certificate."))


def _private_key(pem: str, passphrase: str = "") -> PrivateKeyTypes:
    locked = "ENCRYPTED" in pem
    try:
        return serialization.load_pem_private_key(pem.encode(), passphrase.encode() if locked else None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if locked:
            raise ValidationError(_("This key is encrypted, and its passphrase is missing or wrong.")) from None
        raise ValidationError(
            _("This is not a private key. Paste PEM text that begins with -----BEGIN PRIVATE KEY-----.")
        ) from None
