"""Keys and values that have a schema, for people to read and to search by."""

from contextlib import suppress
from time import monotonic
from typing import Any

from exchange.errors import ExchangeError, MessageError, SchemaError, storable, summary
from exchange.formats import kinds
from exchange.formats.schemas.keys import key_like, text_of
from exchange.formats.schemas.serdes import HEADER, RegistrySerde
from exchange.incoming import inbox
from exchange.kafka.registry import serde_of
from exchange.models import Bus, Subscription

# A registry's failure is remembered for this long, so that a page with many keys waits for it only once.
_REMEMBERED_SECONDS = 15
_failures: dict[Any, tuple[float, str]] = {}


def decode(flow: Bus | Subscription, part: str, data: bytes) -> Any:
    """Deserialize a key or a value with the flow's serde. `part` is "key" or "value". Raises ExchangeError."""
    serde = serde_of(getattr(flow, f"{part}_serde"), flow.cluster)
    if isinstance(serde, RegistrySerde):
        _fetch_schema(serde, data[:HEADER])
    try:
        return serde.deserialize(data)
    except Exception as error:
        raise MessageError(summary(error)[:500]) from None


def key_text(flow: Bus | Subscription, key: bytes, otherwise: str = "") -> str:
    """The key as readable text. If it cannot be decoded now, `otherwise` or its bytes in hexadecimal."""
    try:
        return storable(text_of(decode(flow, "key", key)))
    except (ExchangeError, TypeError):
        return otherwise or f"0x{key.hex()}"


def inbox_key(subscription: Subscription | None, stored: str) -> str:
    """The readable form of a key that the inbox has stored as text. Binary keys are stored in hexadecimal."""
    if subscription and kinds.is_binary(subscription.key_serde) and stored.startswith("0x"):
        with suppress(ValueError):
            return key_text(subscription, bytes.fromhex(stored[2:]))
    return stored


def inbox_spellings(text: str) -> set[str]:
    """The hexadecimal texts under which the inbox may have stored the binary key that reads as `text`.

    The key is encoded with each schema that is found among each subscription's latest keys.
    """
    found = set()
    for subscription in Subscription.objects.select_related("cluster"):
        for sample in _samples(subscription) if kinds.is_binary(subscription.key_serde) else ():
            with suppress(ExchangeError):
                serde = serde_of(subscription.key_serde, subscription.cluster)
                assert isinstance(serde, RegistrySerde)
                _fetch_schema(serde, sample[:HEADER])
                if key := key_like(serde, sample, text):
                    found.add(inbox.key_text(subscription, key))
    return found


def _samples(subscription: Subscription) -> list[bytes]:
    """One recent binary key for each schema id."""
    keys = subscription.messages.order_by("-pk").values_list("key", flat=True)[:1000]
    with suppress(ValueError):
        binary = (bytes.fromhex(key[2:]) for key in keys if key.startswith("0x"))
        return list({key[:HEADER]: key for key in binary}.values())[:50]
    return []


def _fetch_schema(serde: RegistrySerde, header: bytes) -> None:
    for name, (since, _cause) in list(_failures.items()):
        if monotonic() - since > _REMEMBERED_SECONDS:
            _failures.pop(name, None)
    whole, own = (serde.name, serde.registry), (serde.name, serde.registry, header)
    if failure := _failures.get(whole) or _failures.get(own):
        raise ExchangeError(failure[1])
    try:
        serde.reader(header)
    except Exception as error:
        cause = str(error)[:500]
        _failures[whole if isinstance(error, SchemaError) else own] = monotonic(), cause
        raise ExchangeError(cause) from None
