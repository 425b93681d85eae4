"""Converts one value from Kafka Connect to the wire form, by its schema or else by the field that it goes to."""

import base64
import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.db import models
from django.utils.translation import gettext_noop

from exchange.db.postgresql.literals import bound_form
from exchange.formats import connect, jsontext, types
from exchange.formats.connect import Schema
from exchange.formats.jsontext import JSON_NULL
from exchange.mapping.fields import AnyField, form_of, stored_as
from exchange.mapping.tables.columns import ColumnField

Reader = Callable[[Schema | None, Any], Any]

#: Stands for the schema of values that a serde has already put into the wire form.
DECODED: Schema = {"type": "bytes", "name": "decoded"}
DECODED["items"] = DECODED

_TEXT = "__debezium_unavailable_value"
_BASE64 = base64.b64encode(_TEXT.encode()).decode()
_UUID = str(UUID(bytes=hashlib.md5(_TEXT.encode(), usedforsecurity=False).digest(), version=3))
#: Debezium's placeholder as it appears in text, bytes and hstore columns (as JSON or as a map), and in arrays of texts,
#: bytes, UUIDs and integers.
_PLACEHOLDERS = (
    *(_TEXT, _BASE64, jsontext.dumps({_TEXT: _TEXT}).decode(), {_TEXT: _TEXT}),
    *([_TEXT], [_BASE64], [_UUID], list(_TEXT.encode())),
)

_PLAIN_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_RANGE = re.compile(r'([\[(])"?([^",]*)"?,"?([^",]*)"?([\])])')
_MILLISECONDS_A_DAY = 86_400_000


def is_unavailable(value: Any) -> bool:
    """Whether this is Debezium's placeholder for a TOASTed value that an update left unchanged."""
    return value in _PLACEHOLDERS


def reader(field: AnyField, column: str = "") -> Reader:
    """The converter for this field. It raises one of connect.UNREADABLE, also for an ambiguous value."""
    kind: Any = stored_as(field)
    # In a table without a model, ranges and hstore have text fields.
    column = kind.described.type if isinstance(kind, ColumnField) else column
    read: Reader
    if hasattr(kind, "range_type"):
        read = partial(_range, form_of(kind.base_field) or types.TEXT)
    elif hasattr(kind, "base_field"):
        read = partial(_array, reader(kind.base_field, column))
    elif form := bound_form(column):
        read = partial(_range, form)
    elif isinstance(kind, models.JSONField) or kind.get_internal_type() == "HStoreField" or column == "hstore":
        read = _json
    else:
        read = partial(_scalar, kind, form_of(kind))
    return lambda schema, value: value if value is None or value is JSON_NULL else read(schema, value)


def _range(form: types.Form, schema: Schema | None, value: Any) -> Any:
    if not isinstance(value, str):
        return connect.read(schema, value)
    if value == "empty":
        return {"empty": True}
    if not (found := _RANGE.fullmatch(value)):
        raise ValueError(gettext_noop("the text is not a range"))
    lower, upper = (jsontext.plain(form.read(text)) if text else None for text in (found[2], found[3]))
    return {"lower": lower, "upper": upper, "bounds": found[1] + found[4]}


def _array(read_item: Reader, schema: Schema | None, value: Any) -> Any:
    return [read_item(schema and schema["items"], item) for item in value] if isinstance(value, list) else value


def _json(schema: Schema | None, value: Any) -> Any:
    if not isinstance(value, str) or (schema and schema.get("name", connect.JSON) != connect.JSON):
        return connect.read(schema, value)
    parsed = jsontext.loads(value)
    return JSON_NULL if parsed is None else parsed


def _scalar(kind: AnyField, form: types.Form | None, schema: Schema | None, value: Any) -> Any:
    if form in (types.DECIMAL, types.FLOAT) and isinstance(value, str) and value in connect.NOT_FINITE:
        return connect.NOT_FINITE[value]
    if schema is None or (schema is DECODED and isinstance(value, int)):
        return _inferred(kind, form, value)
    if form is types.BINARY:
        if schema["type"] != "bytes":
            raise ValueError(
                gettext_noop("the schema does not say how the bytes are encoded. Set binary.handling.mode=bytes")
            )
        return value
    if form is types.INTEGER and schema.get("name") == connect.BITS:
        return int(connect.read(schema, value), 2)
    # Where a database has no intervals, Django stores microseconds.
    if form is types.DURATION and schema.get("name") in (None, connect.MICRO_TIME):
        return _inferred(kind, form, value)
    return connect.read(schema, value)


def _inferred(kind: AnyField, form: types.Form | None, value: Any) -> Any:
    """Convert a value that has no schema, going by the field's type."""
    if form in (types.DECIMAL, types.FLOAT, types.INTEGER):
        return _number(kind, value)
    if isinstance(value, str):
        return _FROM_TEXT.get(form, str)(value)
    if form is types.DURATION and isinstance(value, int | float):
        return connect.read_duration(value)
    if form in _FROM_INTEGER and isinstance(value, int):
        return _FROM_INTEGER[form](value)
    return value


def _number(kind: AnyField, value: Any) -> Any:
    """Read a number without a schema. Debezium sends decimals as base64 by default, and "1234" is valid base64."""
    if isinstance(value, dict):
        return connect.read_variable_decimal(value)
    if not isinstance(value, str) or value in connect.NOT_FINITE.values():
        return value
    places, digits = getattr(kind, "decimal_places", None), getattr(kind, "max_digits", None)
    is_plain = _PLAIN_DECIMAL.fullmatch(value)
    unscaled = ""
    with suppress(ValueError):
        unscaled = connect.read_decimal(value, 0).lstrip("-")
    if not unscaled or (is_plain and digits and len(unscaled) > digits):
        return value
    if is_plain:
        raise ValueError(
            gettext_noop(
                "the text can be a number or the base64 of one. Set schemas.enable=true on the connector's converters"
            )
        )
    if places is None:
        raise ValueError(
            gettext_noop(
                "the decimal's scale is unknown. Set schemas.enable=true on the connector's converters, "
                "or decimal.handling.mode=string"
            )
        )
    return connect.read_decimal(value, places)


def _time(number: int) -> str:
    # A column of precision 3 or less is sent in milliseconds, so a small number is ambiguous.
    if 0 < number <= _MILLISECONDS_A_DAY or number > 1000 * _MILLISECONDS_A_DAY:
        _without_unit(number)
    return connect.read_time(number)


def _without_unit(_number: int) -> str:
    raise ValueError(
        gettext_noop(
            "the number's unit is unknown. Set schemas.enable=true on the connector's converters, "
            "or time.precision.mode=isostring"
        )
    )


_FROM_INTEGER: dict[types.Form | None, Callable[[int], str]] = {
    types.DATE: connect.read_date,
    types.TIME: _time,
    types.DATETIME: _without_unit,
}
_FROM_TEXT: dict[types.Form | None, Callable[[str], str]] = {
    types.DATE: connect.read_iso_datetime,
    types.DATETIME: connect.read_iso_datetime,
    types.TIME: connect.read_zoned_time,
    types.DURATION: connect.read_interval,
}
