"""Reads a document's rows as model instances. The ORM writes each statement once; only the keys change."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.models import F, Func, Model, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.sql.datastructures import Join

from exchange.db.compiled import Statement
from exchange.errors import MessageError
from exchange.formats import jsontext
from exchange.formats.json_nulls import Path
from exchange.mapping.document import Document
from exchange.mapping.embeds import Embed, Links
from exchange.mapping.fields import AnyField, holds_json
from exchange.mapping.keys import Key
from exchange.mapping.rows import JSON_NULLS, all_rows

#: Which parts of a key are NULL. `=` cannot find those, so each pattern has statements of its own.
Nulls: TypeAlias = tuple[bool, ...]
#: A common table expression `exchange_wanted (place, part0, part1, …)` for the keys with one pattern.
Wanted: TypeAlias = tuple[Nulls, Statement]

#: About what Python needs for an instance, and for each of its values, beside their own bytes.
_ROW_BYTES, _VALUE_BYTES = 300, 60
_PLACE = "exchange_wanted.place"


class Reader(ABC):
    """Threads share one. It needs a transaction, which stays usable after a statement has failed."""

    #: How many times its text a JSON value or an array takes, once Python has parsed it.
    PARSED = 4

    def __init__(self, document: Document) -> None:
        self.model, self.key, self.embeds, self.is_set = document.model, document.key, document.embeds, document.is_set
        self._exported = {field for _, row in document.rows() for field in row.fields}
        self._json_fields = {field for _, row in document.rows() for field in row.json_fields}
        self._selects: dict[tuple[Nulls, Embed | None], _Select] = {}

    @classmethod
    @abstractmethod
    def key_texts(cls, rows: QuerySet[Any], *keys: Key) -> Iterator[tuple[str | None, ...]]:
        """For each row, the canonical text of each key. None where a single field is NULL."""

    @classmethod
    @abstractmethod
    def after(cls, rows: QuerySet[Any], primary: Key, text: str) -> QuerySet[Any]:
        """The rows with a greater primary key, or all if no row can have this one."""

    @abstractmethod
    def fitting(self, keys: Sequence[str], limit: int) -> int:
        """How many of the first keys have objects of at most `limit` bytes together."""

    def is_impossible(self, key: str) -> bool:
        """Whether the key's columns refuse this text."""
        return False

    def uncertainty(self) -> str:
        """Why an object that is not found may exist all the same, or nothing."""
        return ""

    def rows(self, keys: Sequence[str]) -> Iterator[tuple[str, Any, Sequence[Any]]]:
        """Each row with its object's key, and a tag for each embed. In a row's place there may be an error."""
        for nulls, wanted in self._wanted(keys):
            for row, (place, *tags) in self._select(nulls, None).run(wanted, self._fetch):
                yield keys[place], row, tags

    def embedded(self, embed: Embed, keys: Sequence[str]) -> dict[Any, list[Any]]:
        """The rows that these objects embed, by their owners' tags."""
        found: dict[Any, list[Any]] = {}
        for nulls, wanted in self._wanted(keys):
            rows = defaultdict(list)
            for row, (tag,) in self._select(nulls, embed).run(wanted, self._fetch):
                rows[tag].append(row)
            found |= rows
        return found

    @abstractmethod
    def _wanted(self, keys: Sequence[str]) -> list[Wanted]: ...

    @abstractmethod
    def _equal(self, field: AnyField, column: str, wanted: str) -> str:
        """A condition that holds where both have the same canonical text, whatever the collation."""

    @abstractmethod
    def _tag(self, link: str) -> Func:
        """A text that is equal only for identical values."""

    @abstractmethod
    def _size(self, field: AnyField, column: str) -> str | None:
        """The bytes of a value. None if they are few."""

    @abstractmethod
    def _fetch(self, statement: str, parameters: Sequence[Any]) -> list[Any]: ...

    def _link(self, embed: Embed) -> F | Func:
        """The owner's side of the join to its embedded rows."""
        return F(embed.link)

    def _is_json(self, field: AnyField) -> bool:
        return field in self._exported and holds_json(field)

    def _by_nulls(self, keys: Sequence[str]) -> dict[Nulls, list[tuple[Any, ...]]]:
        """Each key's place, and the parameters for its parts."""
        groups = defaultdict(list)
        for place, text in enumerate(keys):
            if (stored := self.key.stored(text)) is not None:
                parts = [None if v is None else p.parameter(v) for p, v in zip(self.key.parts, stored, strict=True)]
                groups[tuple(part is None for part in parts)].append((place, *parts))
        return groups

    def _own(self, nulls: Nulls) -> QuerySet[Any]:
        conditions = []
        for number, (field, is_null) in enumerate(zip(self.key.fields, nulls, strict=True)):
            column = f"{quoted(field.model._meta.db_table)}.{quoted(field.column)}"
            wanted = f"exchange_wanted.part{number}"
            conditions.append(f"{column} IS NULL" if is_null else self._equal(field, column, wanted))
        return all_rows(self.model).extra(tables=["exchange_wanted"], where=conditions)

    def _select(self, nulls: Nulls, embed: Embed | None) -> "_Select":
        if (nulls, embed) not in self._selects:
            own = self._own(nulls)
            if embed is None:
                extra = [_raw(_PLACE), *(self._tag(one.link) for one in self.embeds)]
                select = _Select(own.order_by("pk") if self.is_set else own, extra, self._is_json, self._json_fields)
            else:
                owners = own.values(exchange_link=self._link(embed), exchange_tag=self._tag(embed.link)).distinct()
                rows = _joined(embed.rows(), embed)
                extra = [_raw("exchange_owner.exchange_tag")]
                select = _Select(rows, extra, self._is_json, self._json_fields, owners)
            self._selects[nulls, embed] = select
        return self._selects[nulls, embed]

    def _sized(self, nulls: Nulls) -> Iterator[tuple[Statement, str]]:
        """For each table, a query of the rows with their objects' `exchange_place`, and the size of such a row."""
        own = self._own(nulls)
        yield self._measured(own, _PLACE, self.model._meta.concrete_fields)
        for embed in self.embeds:
            links = own.values(exchange_link=self._link(embed), exchange_place=_raw(_PLACE))
            owners, owners_parameters = _compile(links)
            fields = [embed.far] if isinstance(embed, Links) else embed.model._meta.concrete_fields
            rows = _joined(all_rows(embed.model), embed)
            (query, parameters), size = self._measured(rows, "exchange_owner.exchange_place", fields)
            yield (f"WITH exchange_owner AS ({owners}) {query}", (*owners_parameters, *parameters)), size

    def _measured(self, rows: QuerySet[Any], place: str, fields: Sequence[AnyField]) -> tuple[Statement, str]:
        sizes = [str(_ROW_BYTES + _VALUE_BYTES * len(fields))]
        columns = {}
        for number, field in enumerate(fields):
            if size := self._size(field, f"exchange_value{number}"):
                columns[f"exchange_value{number}"] = F(field.attname)
                sizes.append(f"coalesce({size}, 0)")
        return _compile(rows.values(exchange_place=_raw(place), **columns)), " + ".join(sizes)


class _Select:
    """A compiled queryset, which builds its rows one by one, so that one may fail alone."""

    def __init__(
        self,
        rows: QuerySet[Any],
        extra: Sequence[Any],
        is_json: Callable[[AnyField], bool],
        json_fields: Collection[AnyField],
        owners: QuerySet[Any] | None = None,
    ) -> None:
        self.model: type[Model] | None = rows.model if rows.query.default_cols else None
        compiler = _compiler(rows.annotate(**{f"exchange_extra{n}": one for n, one in enumerate(extra)}))
        self.sql, self.parameters = compiler.as_sql()
        if owners is not None:
            query, parameters = _compile(owners)
            self.sql, self.parameters = f", exchange_owner AS ({query}) {self.sql}", (*parameters, *self.parameters)
        columns = [column for column, *_ in compiler.select[: -len(extra)]]
        self.width, self.end = len(columns), len(columns) + len(extra)
        self.names = [column.target.attname for column in columns]
        self.json_columns = [n for n, column in enumerate(columns) if self.model and column.target in json_fields]
        converters = compiler.get_converters(columns)
        converters |= {n: ([_parse_json], column) for n, column in enumerate(columns) if is_json(column.target)}
        self.converters = [(n, one, column) for n, (some, column) in converters.items() for one in some]
        parents = self.model._meta.concrete_model._meta.get_parent_list() if self.model else []
        self.parents = [(self.names.index(parent._meta.pk.attname), parent) for parent in parents]

    def run(self, wanted: Statement, fetch: Callable[[str, Sequence[Any]], list[Any]]) -> Iterator[tuple[Any, Any]]:
        """Each row, or the error that it raised, and its extra values."""
        database = connections[DEFAULT_DB_ALIAS]
        for values in fetch(f"WITH {wanted[0]} {self.sql}", (*wanted[1], *self.parameters)):
            try:
                row = self._build(values[: self.width], database)
            except Exception as error:
                row = error
            yield row, values[self.width : self.end]

    def _build(self, values: Any, database: Any) -> Any:
        for position, parent in self.parents:
            if values[position] is None:
                raise MessageError(f"The row lacks its part in {parent._meta.db_table}. Restore that, or delete it.")
        stored = values
        if self.converters:
            values = list(values)
            for position, convert, column in self.converters:
                values[position] = convert(values[position], column, database)
        row = self.model.from_db(DEFAULT_DB_ALIAS, self.names, values) if self.model else values
        if self.json_columns:
            paths = [path for n in self.json_columns for path in _json_nulls(stored[n], (self.names[n],))]
            if paths:
                setattr(row, JSON_NULLS, paths)
        return row


def quoted(name: str | None) -> str:
    """For a statement with parameters."""
    assert name
    return connection.ops.quote_name(name).replace("%", "%%")


def _raw(column: str) -> RawSQL:
    return RawSQL(column, (), models.Field())


def _joined(rows: QuerySet[Any], embed: Embed) -> QuerySet[Any]:
    sides = F(embed.pointer), _raw("exchange_owner.exchange_link")
    equal = Func(*sides, template="%(expressions)s", arg_joiner=" = ", output_field=models.BooleanField())
    return rows.extra(tables=["exchange_owner"]).filter(equal)


def _compiler(rows: QuerySet[Any]) -> Any:
    """With outer joins only: an inner join to a parent's table, or for an ordering, could hide a row."""
    query = rows.query.clone()
    query.get_compiler(DEFAULT_DB_ALIAS).as_sql()  # Adds those joins.
    query.alias_map = {name: one.promote() if isinstance(one, Join) else one for name, one in query.alias_map.items()}
    return query.get_compiler(DEFAULT_DB_ALIAS)


def _compile(rows: QuerySet[Any]) -> Statement:
    statement: Statement = _compiler(rows).as_sql()
    return statement


def _json_nulls(stored: Any, path: Path) -> Iterator[Path]:
    """From the column's text, since Python has None for both nulls."""
    if isinstance(stored, list):
        for place, item in enumerate(stored):
            yield from _json_nulls(item, (*path, place))
    elif isinstance(stored, str) and stored.strip() == "null":
        yield path


def _parse_json(value: Any, *_: Any) -> Any:
    if isinstance(value, list):
        return [_parse_json(item) for item in value]
    return jsontext.loads(value) if isinstance(value, str) else value
