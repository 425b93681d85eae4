"""Reads a document's rows as model instances. The ORM compiles each statement once; only the keys change.

A key's "place" is its index in the list of keys. A "tag" is a link value as text, which pairs embedded rows with their
owner.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.models import F, Func, Model, QuerySet
from django.db.models.expressions import RawSQL
from django.utils.translation import gettext_noop

from exchange.db.compiled import Statement, outer_joined
from exchange.errors import MessageError
from exchange.formats import jsontext
from exchange.formats.json_nulls import Path
from exchange.mapping.document import Document
from exchange.mapping.embeds import Embed, Links
from exchange.mapping.fields import AnyField, holds_json
from exchange.mapping.keys import Key
from exchange.mapping.relations import Join
from exchange.mapping.rows import JSON_NULLS, Row, unreadable
from exchange.mapping.tables.models import is_keyless

#: Which parts of a key are NULL. `=` cannot find those, so each pattern has statements of its own.
Nulls: TypeAlias = tuple[bool, ...]
#: A common table expression `exchange_wanted (place, part0, part1, …)` for the keys with one pattern.
Wanted: TypeAlias = tuple[Nulls, Statement]

#: About what Python needs for an instance, and for each of its values, beside their own bytes.
_ROW_BYTES, _VALUE_BYTES = 300, 60
_PLACE = "exchange_wanted.place"
_EQUAL: dict[str, Any] = {"template": "%(expressions)s", "arg_joiner": " = ", "output_field": models.BooleanField()}
#: The most rows that one object embeds by one relation.
MAX_EMBEDDED_ROWS = 250_000


class ObjectReader(ABC):
    """Threads may share a reader. Call it inside a transaction, which stays usable after a statement has failed."""

    #: How many times larger a JSON value or an array is in Python than as text.
    PARSED = 4

    def __init__(self, document: Document) -> None:
        self.model, self.key, self.embeds, self.is_set = document.model, document.key, document.embeds, document.is_set
        self._row, self._matching = document.row, document.matching()
        self._paths = {path[-1]: path for path in document.embedded}
        self._selects: dict[tuple[Nulls, Embed | None], _Select] = {}

    @classmethod
    @abstractmethod
    def key_texts(cls, rows: QuerySet[Any], *keys: Key) -> Iterator[tuple[str | None, ...]]:
        """For each row, the canonical text of each key. None where a single field is NULL."""

    @classmethod
    @abstractmethod
    def after(cls, rows: QuerySet[Any], primary: Key, text: str) -> QuerySet[Any]:
        """The rows whose primary key is greater than `text`. All rows if `text` is not a valid key."""

    @abstractmethod
    def fitting(self, keys: Sequence[str], limit: int) -> int:
        """How many of the first keys have objects of at most `limit` bytes together."""

    def is_impossible(self, key: str) -> bool:
        """Whether the key's columns cannot hold this text, so that no such object exists."""
        return False

    def uncertainty(self) -> str:
        """Why an object that was not found may exist all the same. Empty if it cannot."""
        return ""

    def rows(self, keys: Sequence[str]) -> Iterator[tuple[str, Any, Sequence[Any]]]:
        """Yield each row with its object's key and a tag for each embed. An unreadable row is yielded as its error."""
        for nulls, wanted in self._wanted(keys):
            for row, (place, *tags) in self._select(nulls, None).run(wanted, self._fetch):
                yield keys[place], row, tags

    def embedded(self, embed: Embed, keys: Sequence[str]) -> dict[Any, list[tuple[Any, Sequence[Any]]]]:
        """The rows of one embed for these objects, by their owner's tag.

        Each comes with the tags for its own embeds.
        """
        found: dict[Any, list[tuple[Any, Sequence[Any]]]] = {}
        for nulls, wanted in self._wanted(keys):
            rows = defaultdict(list)
            for row, (owner, *tags) in self._select(nulls, embed).run(wanted, self._fetch):
                rows[owner].append((row, tags))
            found |= rows
        return found

    @abstractmethod
    def _wanted(self, keys: Sequence[str]) -> list[Wanted]: ...

    @abstractmethod
    def _equal(self, field: AnyField, column: str, wanted: str) -> str:
        """An SQL condition that holds if both values have the same canonical text, whatever the collation."""

    @abstractmethod
    def _tag(self, link: Any) -> Func:
        """The link value as a text that is equal only for identical values."""

    @abstractmethod
    def _size(self, field: AnyField, column: str) -> str | None:
        """SQL for the size of the column's value in bytes. None if the type is always small."""

    @abstractmethod
    def _fetch(self, statement: str, parameters: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def _sides(self, join: Join) -> tuple[Any, Any]:
        """Expressions for the link and the pointer that can be compared."""

    def _is_json(self, field: AnyField, row: Row | None) -> bool:
        return row is not None and field in row.fields and holds_json(field)

    def _by_nulls(self, keys: Sequence[str]) -> dict[Nulls, list[tuple[Any, ...]]]:
        """Group the keys by which of their parts are NULL. Each key becomes its index and its parts' parameters."""
        groups = defaultdict(list)
        for place, text in enumerate(keys):
            if (stored := self.key.stored(text)) is not None:
                parts = [None if v is None else p.parameter(v) for p, v in zip(self.key.parts, stored, strict=True)]
                groups[tuple(part is None for part in parts)].append((place, *parts))
        return groups

    def _own(self, nulls: Nulls) -> QuerySet[Any]:
        """The objects' own rows, joined to `exchange_wanted`."""
        conditions = []
        for number, (field, is_null) in enumerate(zip(self.key.fields, nulls, strict=True)):
            column = f"{quoted(field.model._meta.db_table)}.{quoted(field.column)}"
            wanted = f"exchange_wanted.part{number}"
            conditions.append(f"{column} IS NULL" if is_null else self._equal(field, column, wanted))
        return self._matching.extra(tables=["exchange_wanted"], where=conditions)

    def _select(self, nulls: Nulls, embed: Embed | None) -> "_Select":
        if (nulls, embed) not in self._selects:
            if embed is None:
                rows, label, owners, row = self._own(nulls), _raw(_PLACE), list[Statement](), self._row
                order = self.model._meta.ordering if is_keyless(self.model) else None
                rows = rows.order_by(*order or ["pk"]) if self.is_set else rows
            else:
                rows, label, owners = self._reach(nulls, embed, by_place=False)
                rows, row = embed.in_order(rows), embed.row  # type: ignore[assignment]
            extra = [label, *(self._tag(one.joins[0].link_value()) for one in (row.embeds if row else ()))]
            is_json = partial(self._is_json, row=row)
            self._selects[nulls, embed] = _Select(rows, extra, is_json, row, owners)
        return self._selects[nulls, embed]

    def _reach(self, nulls: Nulls, embed: Embed, *, by_place: bool) -> tuple[QuerySet[Any], RawSQL, list[Statement]]:
        """The embed's rows, an expression that labels them, and a common table expression for each join on the way.

        The label is the owner's tag, and a row comes once for each owner. With `by_place` the label is the object's
        index instead, and a row comes as often as it appears in the messages.
        """
        rows, label, owners = self._own(nulls), _raw(_PLACE), list[Statement]()
        for step in self._paths[embed]:
            for join in step.joins:
                name, (link, pointer) = f"exchange_owner{len(owners)}", self._sides(join)
                is_owner = join is step.joins[0] and not by_place
                links = rows.values(
                    exchange_link=link, exchange_label=self._tag(join.link_value()) if is_owner else label
                )
                query, parameters = _compile(links if by_place else links.distinct())
                owners.append((f"{name} AS ({query})", parameters))
                equal = Func(pointer, _raw(f"{name}.exchange_link"), **_EQUAL)
                rows = (step.rows() if join is step.joins[-1] else join.rows()).extra(tables=[name]).filter(equal)
                label = _raw(f"{name}.exchange_label")
        return rows, label, owners

    def _sized(self, nulls: Nulls) -> Iterator[tuple[Statement, str]]:
        """For each table: a query of its rows with their objects' `exchange_place`, and SQL for the size of a row."""
        yield self._measured(self._own(nulls), _raw(_PLACE), self.model._meta.concrete_fields)
        for embed in self._paths:
            rows, place, owners = self._reach(nulls, embed, by_place=True)
            fields = [embed.far] if isinstance(embed, Links) else embed.model._meta.concrete_fields
            (query, parameters), size = self._measured(rows, place, fields)
            listed, values = _listed(owners)
            yield (f"WITH {listed} {query}", (*values, *parameters)), size

    def _measured(self, rows: QuerySet[Any], place: RawSQL, fields: Sequence[AnyField]) -> tuple[Statement, str]:
        sizes = [str(_ROW_BYTES + _VALUE_BYTES * len(fields))]
        columns = {}
        for number, field in enumerate(fields):
            if size := self._size(field, f"exchange_value{number}"):
                columns[f"exchange_value{number}"] = F(field.attname)
                sizes.append(f"coalesce({size}, 0)")
        return _compile(rows.values(exchange_place=place, **columns)), " + ".join(sizes)


class _Select:
    """A compiled queryset that builds its instances one by one, so that a bad row does not fail the others."""

    def __init__(
        self,
        rows: QuerySet[Any],
        extra: Sequence[Any],
        is_json: Callable[[AnyField], bool],
        row: Row | None,
        owners: Sequence[Statement],
    ) -> None:
        self.model: type[Model] | None = rows.model if rows.query.default_cols else None
        compiler = outer_joined(rows.annotate(**{f"exchange_extra{n}": one for n, one in enumerate(extra)}))
        self.sql, self.parameters = compiler.as_sql()
        self.is_embedded = bool(owners)
        if owners:
            listed, values = _listed(owners)
            self.sql, self.parameters = (
                f", {listed} {self.sql} LIMIT {MAX_EMBEDDED_ROWS + 1}",
                (*values, *self.parameters),
            )
        json_fields, hidden = (row.json_fields, row.hidden) if row else ((), ())
        columns = [column for column, *_ in compiler.select[: -len(extra)]]
        self.width, self.end = len(columns), len(columns) + len(extra)
        self.names = [column.target.attname for column in columns]
        self.json_columns = [n for n, column in enumerate(columns) if self.model and column.target in json_fields]
        converters = compiler.get_converters(columns)
        converters |= {n: ([parse_json], column) for n, column in enumerate(columns) if is_json(column.target)}
        self.converters = [(n, one, column) for n, (some, column) in converters.items() for one in some]
        self.hidden = {n for n, column in enumerate(columns) if column.target in hidden}
        parents = self.model._meta.concrete_model._meta.get_parent_list() if self.model else []
        self.parents = [(self.names.index(parent._meta.pk.attname), parent) for parent in parents]

    def run(self, wanted: Statement, fetch: Callable[[str, Sequence[Any]], list[Any]]) -> Iterator[tuple[Any, Any]]:
        """Each row, or the error that it raised, and its extra values."""
        database = connections[DEFAULT_DB_ALIAS]
        found = fetch(f"WITH {wanted[0]} {self.sql}", (*wanted[1], *self.parameters))
        if self.is_embedded and len(found) > MAX_EMBEDDED_ROWS:
            text = gettext_noop(
                "The object embeds more than %(limit)s rows by one relation. Narrow that list with a "
                "filter, or give its model a source of its own."
            )
            raise MessageError(text % {"limit": MAX_EMBEDDED_ROWS})
        for values in found:
            try:
                row = self._build(values[: self.width], database)
            except Exception as error:
                row = error
            yield row, values[self.width : self.end]

    def _build(self, values: Any, database: Any) -> Any:
        for position, parent in self.parents:
            if values[position] is None:
                text = gettext_noop("The row lacks its part in %(table)s. Restore that parent row, or delete this row.")
                raise MessageError(text % {"table": parent._meta.db_table})
        stored = values
        if self.converters:
            values = list(values)
            for position, convert, column in self.converters:
                try:
                    values[position] = convert(values[position], column, database)
                except Exception as error:
                    if position in self.hidden:
                        raise unreadable(column.target, error) from None
                    raise
        row = self.model.from_db(DEFAULT_DB_ALIAS, self.names, values) if self.model else values
        if self.json_columns:
            paths = [path for n in self.json_columns for path in json_nulls(stored[n], (self.names[n],))]
            if paths:
                setattr(row, JSON_NULLS, paths)
        return row


def quoted(name: str | None) -> str:
    """For a statement with parameters."""
    assert name
    return connection.ops.quote_name(name).replace("%", "%%")


def _raw(column: str) -> RawSQL:
    return RawSQL(column, (), models.Field())


def _listed(statements: Sequence[Statement]) -> Statement:
    return ", ".join(sql for sql, _ in statements), tuple(value for _, values in statements for value in values)


def _compile(rows: QuerySet[Any]) -> Statement:
    statement: Statement = outer_joined(rows).as_sql()
    return statement


def json_nulls(stored: Any, path: Path) -> Iterator[Path]:
    """The paths of JSON nulls, found in the column's text, since Python has None for both JSON null and SQL NULL."""
    if isinstance(stored, list):
        for place, item in enumerate(stored):
            yield from json_nulls(item, (*path, place))
    elif isinstance(stored, str) and stored.strip() == "null":
        yield path


def parse_json(value: Any, *_: Any) -> Any:
    if isinstance(value, list):
        return [parse_json(item) for item in value]
    return jsontext.loads(value) if isinstance(value, str) else value
