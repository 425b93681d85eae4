"""A short digest of a message's value, equal for values that mean the same."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import orjson

from exchange.formats import json_nulls, kinds

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def digest(value_serde: str, value: bytes | None, headers: Mapping[str, Any] | None = None) -> bytes | None:
    """None for a tombstone. JSON is normalised first, since PostgreSQL and Python format it differently."""
    if value is None:
        return None
    if kinds.is_json(value_serde):
        with suppress(ValueError, TypeError, ArithmeticError, RecursionError):
            value = orjson.dumps(_DECODER.decode(value.decode()), option=orjson.OPT_SORT_KEYS)
    if headers and (nulls := headers.get(json_nulls.HEADER)):
        with suppress(ValueError, TypeError):  # A stored row may have its columns in another order.
            nulls = b"".join(sorted(map(orjson.dumps, orjson.loads(nulls))))
        value += nulls
    return hashlib.blake2b(value, digest_size=16).digest()


def _number(text: str) -> orjson.Fragment:
    return orjson.Fragment(str(Decimal(text).normalize(_EXACT) or 0))


_DECODER = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=orjson.Fragment)
