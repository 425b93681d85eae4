"""Converts values from their wire form to PostgreSQL's input text, by the type that a column really has."""

from typing import Any

from psycopg import postgres

from exchange.formats import jsontext, types
from exchange.formats.temporal import RawValue

_FORMS = {
    **{column: form for form in types.FORMS for column in form.columns},
    **dict.fromkeys(types.INTEGERS, types.INTEGER),
    **dict.fromkeys(("numeric", "double precision", "real"), types.DECIMAL),
    **dict.fromkeys(("timestamp with time zone", "timestamp without time zone"), types.DATETIME),
    "date": types.DATE,
}
_BOUNDS = {
    "int4range": "integer",
    "int8range": "bigint",
    "numrange": "numeric",
    "daterange": "date",
    "tsrange": "timestamp without time zone",
    "tstzrange": "timestamp with time zone",
}


def member_type(column: str) -> str:
    """The type of an array's items or of a range's bounds. For any other type, the type itself."""
    column = column.removesuffix("[]")
    return _BOUNDS.get(column.replace("multirange", "range"), column)


def bound_form(column: str) -> types.Form | None:
    """The wire form of a range type's bounds. None for a type that is not a range."""
    return _FORMS[_BOUNDS[column]] if column in _BOUNDS else None


def literal(column: str, value: Any, dimensions: int = 1) -> str:
    """The value as input text for this column type. Raises ValueError, TypeError or ArithmeticError if it does not fit.

    In an array of JSON, lists nested deeper than `dimensions` are items and not further dimensions.
    """
    if column.endswith("[]"):
        if isinstance(value, str) and not postgres.types.get(column.removesuffix("[]")):
            return value  # The driver cannot take apart an array of a type that it does not know, such as an enum.
        return _array(column.removesuffix("[]"), expect(value, list), dimensions)
    if column in ("json", "jsonb"):
        return jsontext.dumps(value).decode()
    if column in _BOUNDS:
        return _range(_BOUNDS[column], expect(value, dict))
    if (single := column.replace("multirange", "range")) in _BOUNDS:
        return "{" + ",".join(literal(single, one) for one in expect(value, list)) + "}"
    if column == "hstore":
        return ",".join(f"{_quoted(name)}=>{_item('text', one)}" for name, one in expect(value, dict).items())
    text = str(expect(value, types.SCALARS))
    form = _FORMS.get(column, types.TEXT)
    read = form.read(text)
    if isinstance(read, RawValue):
        return read.literal
    # The form's own literal is for keys, and drops the zeros that a numeric keeps.
    return str(read) if form is types.DECIMAL else form.literal(read)


def expect(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} does not fit")
    return value


def _array(column: str, items: list[Any], dimensions: int) -> str:
    may_nest = dimensions > 1 or not column.endswith(("json", "jsonb", "multirange"))
    texts = (
        _array(column, one, dimensions - 1) if may_nest and isinstance(one, list) else _item(column, one)
        for one in items
    )
    return "{" + ",".join(texts) + "}"


def _item(column: str, value: Any) -> str:
    return "NULL" if value is None else _quoted(literal(column, value))


def _range(column: str, value: dict[str, Any]) -> str:
    if value.get("empty"):
        return "empty"
    if (bounds := value.get("bounds", "[)")) not in ("[)", "(]", "()", "[]"):
        raise ValueError(f"{bounds!r} are no bounds")
    lower, upper = ("" if value.get(end) is None else _item(column, value[end]) for end in ("lower", "upper"))
    return f"{bounds[0]}{lower},{upper}{bounds[1]}"


def _quoted(text: str) -> str:
    text.encode()  # Half of a surrogate pair must fail here, and not in the driver.
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
