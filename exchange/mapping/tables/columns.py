"""A Django field for each column."""

from copy import copy
from functools import cache
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import connection, models
from django.db.models.expressions import Col, ColPairs, RawSQL  # type: ignore[attr-defined]

from exchange.catalog.base import Column

_FIELDS: dict[str, Any] = {
    "boolean": models.BooleanField,
    "smallint": models.SmallIntegerField,
    "integer": models.IntegerField,
    "bigint": models.BigIntegerField,
    "real": models.FloatField,
    "double precision": models.FloatField,
    "numeric": models.DecimalField,
    "character varying": models.CharField,
    "text": models.TextField,
    "timestamp with time zone": models.DateTimeField,
    "timestamp without time zone": models.DateTimeField,
    "date": models.DateField,
    "time with time zone": models.TimeField,
    "time without time zone": models.TimeField,
    "interval": models.DurationField,
    "uuid": models.UUIDField,
    "bytea": models.BinaryField,
    "json": models.JSONField,
    "jsonb": models.JSONField,
}
_SERIALS = {"smallint": models.SmallAutoField, "integer": models.AutoField, "bigint": models.BigAutoField}
# Built-in types that are not in the list above, and still have an order.
_SORTABLE = ("character", "inet", "cidr", "macaddr", "money", "bit", "bit varying")


class ColumnField(models.Field):
    """A mixin for Django's field classes. Values are converted as usual; only names and SQL differ."""

    empty_strings_allowed = False
    described: Column
    _attribute: str

    def get_attname(self) -> str:
        return self._attribute

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        column = super().get_col(alias, output_field)
        return _EscapedCol(alias, self, column.output_field) if "%" in self.described.name else column

    def db_type(self, connection: Any) -> str | None:
        if self.described.type == "numeric" and not self.described.modifiers:
            return "numeric[]" if self.described.is_array else "numeric"
        return super().db_type(connection)

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        """The driver cannot take apart an array of an enum or a domain."""
        column = self.described
        if column.is_array:
            is_known = column.is_built_in and (column.type in _FIELDS or column.type.endswith("range"))
            return f"{sql}::{column.type if is_known else 'text'}[]", params
        return super().select_format(compiler, sql, params)


class _EscapedCol(Col):
    """Django leaves a % in a name as it is, and the driver would take it for a parameter."""

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        sql, parameters = super().as_sql(compiler, connection)
        return sql.replace("%", "%%"), parameters


class CompositeKey(models.CompositePrimaryKey):
    """Django's CompositePrimaryKey does not call its fields' get_col(), so a % in a name would go unescaped."""

    def get_col(self, alias: str, output_field: Any = None) -> Any:
        return _Cols(alias, self.fields, self.fields, output_field or self)


class _Cols(ColPairs):  # type: ignore[misc]
    def get_cols(self) -> list[Col]:
        return [target.get_col(self.alias) for target in self.targets]


def value_field(column: Column, attribute: str, *, primary_key: bool) -> Any:
    kind, options = _kind(column)
    if column.is_array:
        kind, options = ArrayField, {"base_field": kind(null=True, **options)}
    elif primary_key and column.is_serial:
        kind = _SERIALS.get(column.type, kind)
    field = column_field(kind, column, attribute, primary_key=primary_key, **options)
    if column.is_generated:
        field.output_field = value_field(column._replace(is_generated=False), attribute, primary_key=False)
    return field


def column_field(kind: Any, column: Column, attribute: str, **options: Any) -> Any:
    default = RawSQL(column.default.replace("%", "%%"), ())
    field = _mixed(kind)(db_column=column.name, null=column.null, db_default=default, **options)
    field.described, field._attribute, field.generated = column, attribute, column.is_generated
    return field


def wire_name(field: Any) -> str:
    """In a message, a table's column has its own name, even one that Python cannot use."""
    return field.described.name if isinstance(field, ColumnField) else field.attname


def is_fixed(field: Any) -> bool:
    return isinstance(field, ColumnField) and field.described.is_fixed


def for_writing(field: Any) -> Any:
    """Django's INSERT and UPDATE take the column's name as it is, and the driver would take a % for a parameter."""
    if isinstance(field, ColumnField) and "%" in field.described.name:
        field = copy(field)
        field.column = field.described.name.replace("%", "%%")
    return field


def is_sortable(column: Column) -> bool:
    return column.is_built_in and column.type in (*_FIELDS, *_SORTABLE) and column.type != "json"


def _kind(column: Column) -> tuple[Any, dict[str, Any]]:
    """A type that Django does not know is read and written as text."""
    kind = _FIELDS.get(column.type, models.TextField) if column.is_built_in else models.TextField
    if kind is models.CharField and column.modifiers:
        return kind, {"max_length": column.modifiers[0]}
    if kind is models.DecimalField and column.modifiers:
        digits, places, *_ = (*column.modifiers, 0)
        return kind, {"max_digits": digits, "decimal_places": places}
    if kind is models.DecimalField and connection.vendor == "sqlite":
        return models.FloatField, {}  # That is what it stores, and there are no places to round it to.
    return kind, {}


@cache
def _mixed(kind: Any) -> Any:
    # The class claims Django's module, so that is_djangos() accepts it and the fast paths apply.
    return type(kind.__name__, (ColumnField, kind), {"__module__": kind.__module__})
