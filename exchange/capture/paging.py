"""Reads the keys of any number of rows in short statements, so that a migration can lock the table in between."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeAlias

from django.db.models import F, Q, QuerySet, Value
from django.db.models.lookups import Exact, GreaterThan
from more_itertools import chunked

from exchange.db.reading import reader_class
from exchange.db.snapshot import Snapshot
from exchange.mapping.keys import Key
from exchange.models.outgoing import KEYS_PER_ROW

ROWS = 20_000

#: Returns the context manager in which one statement runs.
Reading: TypeAlias = Callable[[], AbstractContextManager[Any]]


class Page(NamedTuple):
    #: The keys as canonical texts, without duplicates.
    keys: list[str]
    #: The last row's primary key.
    cursor: str | None
    rows: int


def checked(snapshot: Snapshot) -> Reading:
    """Reads in the snapshot, each of which raises Rewritten if one of its tables was rewritten."""

    @contextmanager
    def reading() -> Iterator[None]:
        with snapshot.reading():
            yield
            snapshot.check()

    return reading


def page_after(cursor: str | None, rows: QuerySet[Any], key: Key, limit: int) -> Page:
    primary, reader = Key.primary(rows.model), reader_class()
    has_nulls = any(field.null for field in primary.fields)  # Only in a table that has no primary key.
    rows = rows.order_by(*(F(name).asc(nulls_last=has_nulls or None) for name in primary.lookups))
    if cursor is not None:
        rows = (_after_with_nulls if has_nulls else reader.after)(rows, primary, cursor)
    found = list(reader.key_texts(rows[:limit], primary, key))
    keys = list(dict.fromkeys(text for _, text in found if text is not None))
    return Page(keys, next((last for last, _ in reversed(found) if last is not None), cursor), len(found))


def _after_with_nulls(rows: QuerySet[Any], primary: Key, text: str) -> QuerySet[Any]:
    """The rows after the cursor, compared column by column: a row comparison would skip rows with a NULL."""
    later, same = Q(pk__in=[]), Q()
    for name, part, value in zip(primary.lookups, primary.parts, primary.stored(text) or (), strict=False):
        if value is None:
            same &= Q((name, None))
        else:
            last = Value(part.parameter(value))
            later |= same & (Q(GreaterThan(F(name), last)) | Q((name, None)))
            same &= Q(Exact(F(name), last))
    return rows.filter(later)


def all_keys(rows: QuerySet[Any], key: Key, reading: Reading) -> Iterator[str]:
    # Try without an order first: to find a few rows in order, the planner might walk the whole table.
    with reading():
        first = [text for (text,) in reader_class().key_texts(rows[: ROWS + 1], key)]
    if len(first) <= ROWS:
        yield from dict.fromkeys(text for text in first if text is not None)
        return
    page = Page([], None, ROWS)
    while page.rows == ROWS:
        with reading():
            page = page_after(page.cursor, rows, key, ROWS)
        yield from page.keys


def matching_keys(
    rows: QuerySet[Any], key: Key, texts: Iterable[str], wanted: Key, reading: Reading, *, is_loose: bool = False
) -> Iterator[str]:
    """Yield the `wanted` key of each row whose `key` is among `texts`.

    A text that cannot be parsed selects all rows, to be safe. With `is_loose` it selects none.
    """
    for some in chunked(texts, KEYS_PER_ROW):
        values = [parsed for parsed in map(key.parse, some) if parsed is not None]
        if len(values) < len(some) and not is_loose:
            yield from all_keys(rows, wanted, reading)
            return
        for condition in key.filters(values) if values else ():
            yield from all_keys(rows.filter(condition), wanted, reading)
