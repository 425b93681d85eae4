"""An OAuth issuer of signed tokens, for the one client "shop"."""

import json
import math
import time
from base64 import urlsafe_b64encode
from urllib.parse import unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.security.conftest import PASSWORD
from tests.security.web import Web


def _encoded(part):
    return urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode()).decode().rstrip("=")


class Issuer(Web):
    secret = PASSWORD
    life = 600

    def __init__(self, authority=None):
        super().__init__(self._answer, authority)
        self._key = rsa.generate_private_key(65537, 2048)

    def form(self, **fields):
        """The form data of a cluster that gets its tokens from this issuer."""
        return {
            "name": "main",
            "bootstrap_servers": "127.0.0.1:1",
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": f"{self.url}/token",
            "oauth_client_id": "shop",
            "oauth_client_secret": PASSWORD,
        } | fields

    def token(self, **claims):
        now = time.time()
        claims = {
            "iss": "test",
            "aud": "kafka",
            "sub": "shop",
            "iat": int(now),
            "exp": math.ceil(now + self.life),
        } | claims
        signed = f"{_encoded({'alg': 'RS256', 'kid': 'only'})}.{_encoded(claims)}"
        return f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def _answer(self, request):
        if request.path == "/jwks":
            modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
            return 200, {"keys": [{"kty": "RSA", "kid": "only", "alg": "RS256", "e": "AQAB", "n": modulus}]}
        if unquote_plus(request.login) != f"shop:{self.secret}":
            return 401, {"error": "invalid_client"}
        return 200, {"access_token": self.token(), "token_type": "Bearer", "expires_in": self.life}
