"""Derives a schema's Type from a dataclass's annotations or, failing that, from a value."""

import dataclasses
import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import chain
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from django.db import models
from django.utils.translation import gettext_noop

from exchange.formats.schemas.types import NAMESPACE, Kind, Type, legal

#: A subclass comes before its base.
_KINDS: dict[type, Kind] = {
    bool: Kind.BOOLEAN,
    int: Kind.INT64,
    float: Kind.FLOAT,
    str: Kind.STRING,
    bytes: Kind.BYTES,
    Decimal: Kind.VARIABLE_DECIMAL,
    dt.datetime: Kind.TIMESTAMP,
    dt.date: Kind.DATE,
    dt.time: Kind.TIME,
    dt.timedelta: Kind.DURATION,
    UUID: Kind.UUID,
    Mapping: Kind.JSON,
}


def declared(hint: Any, *, is_key: bool = False) -> Type:
    """Raises TypeError for a hint that no schema can express."""
    return _declared(hint, is_key)


def inferred(value: Any, name: str, *, is_key: bool = False) -> Type:
    """The type of a value. A dictionary becomes a record called `name`, without its nulls and empty lists."""
    if isinstance(value, Mapping | list | tuple):
        return _distinct(_common([value], name), {})
    return declared(type(value), is_key=is_key)


def _common(values: list[Any], name: str) -> Type:
    """A type that holds all the values, which are a list's items or one field of those items."""
    if all(isinstance(value, Mapping) for value in values):
        members = defaultdict(list)
        for field, one in chain.from_iterable(value.items() for value in values):
            if one is not None and one != []:
                members[str(field)].append(one)
        if "" in members:
            raise TypeError(gettext_noop("a field needs a name"))
        # Sorted, since another order would be another schema, and in a key another partition.
        fields = tuple((field, _common(members[field], f"{name}_{legal(field)}")) for field in sorted(members))
        return Type(Kind.RECORD, name=f"{NAMESPACE}.{name}", fields=fields)
    if all(isinstance(value, list | tuple) for value in values):
        items = [item for item in chain.from_iterable(values) if item is not None]
        return Type(Kind.ARRAY, item=_common(items or [""], name))
    found = {declared(cls) for cls in set(map(type, values))}
    if {one.kind for one in found} == {Kind.INT64, Kind.FLOAT}:
        return declared(float)
    return found.pop() if len(found) == 1 else Type(Kind.JSON)


@lru_cache(maxsize=1024)
def _declared(hint: Any, is_key: bool) -> Type:
    return _distinct(_of(hint, (), is_key=is_key), {})


def _distinct(kind: Type, seen: dict[str, Any]) -> Type:
    """Make record names unique, as the formats require. Of Order.Item and Bill.Item, the second becomes Item_."""
    name = kind.name
    while name and seen.setdefault(name, kind.fields) != kind.fields:
        name += "_"
    if not (kind.fields or kind.item or name):
        return kind
    fields = tuple((field, _distinct(one, seen)) for field, one in kind.fields)
    return dataclasses.replace(kind, name=name, fields=fields, item=kind.item and _distinct(kind.item, seen))


def _of(hint: Any, above: tuple[type, ...], *, is_key: bool = False) -> Type:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        digits = next((note for note in arguments if isinstance(note, models.DecimalField)), None)
        plain = _of(arguments[0], above)
        return decimal(digits.max_digits, digits.decimal_places, null=plain.null) if digits else plain
    if origin in (Union, UnionType):
        others = [one for one in arguments if one is not NoneType]
        return Type(Kind.JSON) if others[1:] else dataclasses.replace(_of(others[0], above), null=True)
    if origin is Literal:
        return _of(type(arguments[0]), above)
    if hint in (Any, object, list, tuple):
        return Type(Kind.JSON)
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return Type(Kind.ARRAY, null=False, item=_of(arguments[0], above))
    return _of_class(origin or hint, above, is_key)


def _of_class(cls: Any, above: tuple[type, ...], is_key: bool) -> Type:
    if cls in above:
        raise TypeError(
            gettext_noop("%(name)s holds itself, which a schema here cannot express") % {"name": cls.__name__}
        )
    if dataclasses.is_dataclass(cls) and isinstance(cls, type):
        hints = _hints(cls)
        fields = tuple((one.name, _of(hints[one.name], (*above, cls))) for one in dataclasses.fields(cls))
        name = f"{NAMESPACE}.{legal(cls.__name__)}"
        return Type(Kind.RECORD, null=False, name=name, fields=fields, is_key=is_key, is_closed=True)
    if isinstance(cls, type) and issubclass(cls, Enum):
        return _of(type(next(iter(cls)).value), above)
    for base, kind in _KINDS.items():
        if isinstance(cls, type) and issubclass(cls, base):
            return Type(kind, null=False)
    raise TypeError(gettext_noop("a schema has no type for %(name)s") % {"name": getattr(cls, "__name__", cls)})


def _hints(cls: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise TypeError(
            gettext_noop("an annotation of %(name)s cannot be resolved: %(error)s")
            % {"name": cls.__name__, "error": error}
        ) from None


def decimal(precision: int | None, scale: int | None, *, null: bool) -> Type:
    if precision is None or scale is None or not 0 <= scale <= precision:
        return Type(Kind.VARIABLE_DECIMAL, null)
    return Type(Kind.DECIMAL, null, precision=precision, scale=scale)
