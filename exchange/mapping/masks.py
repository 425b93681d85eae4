"""What a masked field shows instead of its value."""

import hmac
from collections.abc import Callable
from typing import Any

from django.utils.encoding import force_bytes

from exchange.conf import options
from exchange.formats import jsontext

HASH, LAST4, REDACT = MASKS = ("hash", "last4", "redact")
REDACTED = "***"


def masker(mask: str) -> Callable[[Any], str | None]:
    """The function that masks a value in its wire form. Other types are masked as JSON, so 7 and "7" get one hash."""
    key = force_bytes(options().MASK_KEY)
    apply: Callable[[str], str] = {
        HASH: lambda text: hmac.digest(key, text.encode(), "sha256").hex(),
        LAST4: lambda text: (text[-4:] if len(text) > 4 else "").rjust(len(text), "*"),
        REDACT: lambda _text: REDACTED,
    }[mask]

    def masked(value: Any) -> str | None:
        return None if value is None else apply(value if isinstance(value, str) else jsontext.dumps(value).decode())

    return masked
