"""Keeps the values that a source hides out of the errors of its handler, which sees whole rows."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from exchange.errors import MessageError, SchemaError, details
from exchange.mapping.document import Document
from exchange.mapping.masks import REDACTED
from exchange.mapping.rows import EMBEDDED, Row

# Shorter values would match by chance in any traceback. So would numbers, which are redacted only if masked.
_SHORTEST = 4


def concealed(error: Exception, document: Document, rows: Iterable[Any]) -> Exception:
    """The error itself, or a redacted MessageError if its text quotes a hidden value of these rows."""
    if isinstance(error, SchemaError) or not any(row.hidden for _prefix, row in document.rows()):
        return error
    text = details(error)
    hidden = {one for value in _hidden(document.row, rows) for one in (value, repr(value)[1:-1]) if one in text}
    if not hidden:
        return error
    return MessageError(re.sub("|".join(map(re.escape, sorted(hidden, key=len, reverse=True))), REDACTED, text))


@contextmanager
def concealing(document: Document, rows: Iterable[Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (safe := concealed(error, document, rows)) is error:
            raise
        raise safe from None


def _hidden(level: Row, rows: Iterable[Any]) -> Iterator[str]:
    for row in rows:
        for field in level.hidden:
            value = vars(row).get(field.attname)
            is_telling = isinstance(value, str | dict | list) or (field.attname in level.masks and value is not None)
            if is_telling and len(text := str(value)) >= _SHORTEST:
                yield text
        for embed in level.embeds:
            if embed.row:
                with suppress(Exception):  # If the rows cannot be read, the handler has not seen them either.
                    yield from _hidden(embed.row, getattr(row, EMBEDDED)(embed))
