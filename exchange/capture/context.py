"""Who made a change, and why: values that a writer attaches to its logged changes."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from exchange import db
from exchange.errors import ExchangeError
from exchange.formats import jsontext

#: The limit for a context as JSON. It is small because every change stores and sends a copy.
MAX_BYTES = 8192

_WRITES = r"INSERT|UPDATE|DELETE|MERGE|REPLACE|TRUNCATE"
_WRITE = re.compile(
    rf"(?:\s|--[^\n]*\n|/\*.*?\*/)*+(?:(?:{_WRITES})\b|WITH\b.*\b(?:{_WRITES})\s)", re.IGNORECASE | re.DOTALL
)


def is_write(sql: object) -> bool:
    return isinstance(sql, str) and bool(_WRITE.match(sql))


def attach(values: Mapping[str, Any]) -> AbstractContextManager[None]:
    """An atomic block whose changes carry these values, merged with those of outer blocks. May raise ExchangeError."""

    def merged(outer: str) -> str:
        try:
            text = jsontext.dumps({**parse(outer), **values})
        except (TypeError, RecursionError) as error:
            raise ExchangeError(f"change_context() takes what JSON can hold: {error}") from error
        if len(text) > MAX_BYTES:
            raise ExchangeError(f"A change's context can have {MAX_BYTES} bytes as JSON, and this one has {len(text)}.")
        return text.decode()

    return db.triggers().context(merged)


def for_statement(values: Mapping[str, str]) -> AbstractContextManager[None]:
    """Attach values to one statement without changing its transaction. Values from `attach` win over these."""
    return db.triggers().statement_context(lambda given: jsontext.dumps({**values, **parse(given)}).decode())


def parse(text: str | bytes) -> dict[str, Any]:
    """Parse a stored context. A client that sets it in SQL may have stored any text, which is returned under "text"."""
    if not text:
        return {}
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(found := jsontext.loads(text), dict) and jsontext.dumps(found):
            return found
    return {"text": text if isinstance(text, str) else text.decode()}
