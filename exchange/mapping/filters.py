"""A filter: Django's lookups, written as JSON."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeAlias

from django.conf import settings
from django.core.exceptions import EmptyResultSet, FieldDoesNotExist, FieldError, FullResultSet, ValidationError
from django.db import DEFAULT_DB_ALIAS, models
from django.db.models import Exists, ExpressionWrapper, Model, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.sql import Query
from django.utils import timezone
from django.utils.translation import gettext as _

from exchange.mapping.credentials import is_secret
from exchange.mapping.fields import AnyField, form_of, is_djangos, stored_as
from exchange.mapping.names import nearest, split, unknown
from exchange.mapping.relations import Relation, relation
from exchange.mapping.rows import all_rows
from exchange.mapping.tables.models import is_keyless
from exchange.mapping.watchable import refusal

ANY, NOT = "any", "not"
#: The most relations in one path or lookup, and the deepest nesting of `any` and `not`.
MAX_DEPTH = 10
MAX_LOOKUPS, MAX_VALUES = 100, 10_000
_COMPARISONS = {"exact", "gt", "gte", "lt", "lte", "in", "range"}

#: Keys and values, joined by "and".
Terms: TypeAlias = Sequence[tuple[str, Any]]


class Lookup(NamedTuple):
    """What a `__` name leads to."""

    relations: tuple[Relation, ...]
    field: AnyField
    #: Transforms, and the comparison.
    rest: list[str]


class _InDefaultZone(ExpressionWrapper):
    """Django takes a time's date or hour in the active zone, which in a request may be the visitor's."""

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        with timezone.override(timezone.get_default_timezone()):
            return super().as_sql(compiler, connection)


class Filter:
    """A filter on one model. Raises ValidationError, keyed "filter"."""

    def __init__(self, model: type[Model], terms: Terms = ()) -> None:
        self.model = model
        self.lookups: list[Lookup] = []
        #: The filter's regular expressions, which only the database can validate.
        self.patterns: list[str] = []
        self._q = self._all(terms)
        if is_keyless(model) and any(one.is_many for lookup in self.lookups for one in lookup.relations):
            text = _("%(model)s has no primary key, so its filter can cross only relations that lead to one object.")
            _refuse(text % {"model": model._meta.label})

    def __bool__(self) -> bool:
        return bool(self.lookups)

    @property
    def crosses_relations(self) -> bool:
        return any(lookup.relations for lookup in self.lookups)

    def apply(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        """The rows that match, each once."""
        return rows.filter(self._condition) if self else rows

    def as_sql(self) -> tuple[str, tuple[Any, ...]]:
        """The condition with bare column names, as in a check constraint. The filter must not cross a relation."""
        query = Query(self.model, alias_cols=False)
        try:
            sql, parameters = query.get_compiler(DEFAULT_DB_ALIAS).compile(query.build_where(Q(self._condition)))
        except FullResultSet:
            return "1 = 1", ()
        return sql, tuple(parameters)

    @cached_property
    def _condition(self) -> Any:
        matching = all_rows(self.model).filter(self._q)
        try:
            matching.query.get_compiler(DEFAULT_DB_ALIAS).as_sql()
        except EmptyResultSet:  # Django would write no statement at all, and the readers need one.
            return RawSQL("1 = 0", (), models.BooleanField())
        condition: Any = self._q
        if self.crosses_relations and not is_keyless(self.model):
            same = {pk.attname: OuterRef(pk.attname) for pk in self.model._meta.pk_fields}
            condition = Exists(matching.filter(**same))
        if any(map(_depends_on_zone, self.lookups)):
            return _InDefaultZone(condition, models.BooleanField())
        return condition

    def _all(self, terms: Terms) -> Q:
        return Q(*(self._term(key, value) for key, value in terms))

    def _term(self, key: str, value: Any) -> Q:
        if key == NOT:
            return ~self._all(value.items())
        if key == ANY:
            return Q(*(self._all(one.items()) for one in value), _connector=Q.OR)
        lookup = follow(self.model, key)
        _check_rights(key, lookup)
        self.lookups.append(lookup)
        self.patterns += [str(value)] if lookup.rest[-1:] in (["regex"], ["iregex"]) else []
        try:
            term = Q((key, _prepared(lookup, value)))
            all_rows(self.model).filter(term)
        except FieldError:
            _refuse(_unknown_lookup(key, lookup))
        except (ValidationError, ValueError, TypeError, ArithmeticError, AttributeError) as error:
            cause = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
            _refuse(_('"%(key)s" cannot take this value. %(cause)s') % {"key": key, "cause": cause})
        return term


def by_level(given: Any) -> dict[str, list[tuple[str, Any]]]:
    """A source's filter as the terms for each prefix. Raises ValidationError for one of the wrong form."""
    if not isinstance(given, dict):
        _refuse(_('A filter is an object such as {"status": "paid"}.'))
    try:
        json.dumps(given, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        _refuse(_("A filter can hold only JSON. Write a date or a decimal as text. %(cause)s") % {"cause": error})
    levels: dict[str, list[tuple[str, Any]]] = {}
    count = 0
    for key, value in given.items():
        prefixes = list(_prefixes(key, value, 0))
        if len(set(prefixes)) > 1:
            _refuse(
                _('The lookups under one "%(key)s" must all be about the object, or about one list.') % {"key": key}
            )
        if (count := count + len(prefixes)) > MAX_LOOKUPS:
            _refuse(_("A filter can have %(most)d lookups at most.") % {"most": MAX_LOOKUPS})
        levels.setdefault(prefixes[0], []).append(_undotted(key, value))
    return levels


def follow(model: type[Model], key: str) -> Lookup:
    """Resolve a `__` lookup as the ORM does: leading names are fields, and the rest are transforms and a comparison."""
    names = key.split("__")
    path: list[Relation] = []
    while names and (field := _field(model, names[0])):
        name = names.pop(0)
        if not field.is_relation:
            return _trimmed(path, field, names)
        if not (crossed := relation(model, field)):
            _refuse(_('"%(name)s" is a kind of relation that cannot be followed.') % {"name": name})
        if len(path) == MAX_DEPTH:
            _refuse(too_deep(key))
        path.append(crossed)
        model = crossed.model
    if not path or (names and names[0] not in models.ForeignObject.get_lookups()):
        known = [one.name for one in model._meta.get_fields() if not one.is_relation or relation(model, one)]
        _refuse(unknown(model._meta.label, names[0], known))
    last = path[-1]
    is_forward = last.field.concrete or last.field.many_to_many
    return _trimmed(path, last.joins[-1].pointer if is_forward else model._meta.pk_fields[0], names)


def too_deep(path: str) -> str:
    return _('"%(path)s" crosses more than %(most)d relations.') % {"path": path[:200], "most": MAX_DEPTH}


def _field(model: type[Model], name: str) -> Any:
    try:
        field = model._meta.pk if name == "pk" else model._meta.get_field(name)
    except FieldDoesNotExist:
        return None
    return None if isinstance(field, models.CompositePrimaryKey) else field


def _trimmed(path: list[Relation], field: AnyField, rest: list[str]) -> Lookup:
    """Drop the last join if a foreign key already holds the value, as the ORM does."""
    if path and (join := path[-1].joins[-1]).pointer == field and isinstance(join.link, models.ForeignKey):
        if path[-1].field.many_to_many:
            return Lookup((*path[:-1], path[-1].to_through()), join.link, rest)
        if path[-1].field is join.link:
            return Lookup(tuple(path[:-1]), join.link, rest)
    return Lookup(tuple(path), field, rest)


def _depends_on_zone(lookup: Lookup) -> bool:
    is_transformed = not set(lookup.rest) <= {*_COMPARISONS, "isnull"}
    return is_transformed and isinstance(stored_as(lookup.field), models.DateTimeField)


def _check_rights(key: str, lookup: Lookup) -> None:
    """Refuse a lookup that reads protected data: whether an object is sent would reveal something about it."""
    for crossed in lookup.relations:
        # A through model is allowed: its links reveal no more than the list of ids in a message.
        if crossed.model is crossed.field.related_model and (reason := refusal(crossed.model)):
            _refuse(reason)
    if is_secret(lookup.field) and lookup.rest != ["isnull"]:
        _refuse(_('"%(key)s" reads a password or a token, which no filter may.') % {"key": key})


def _prepared(lookup: Lookup, value: Any) -> Any:
    """The value to give the ORM. Raises ValueError for a value that Django would silently misread."""
    comparison, kind = lookup.rest[-1] if lookup.rest else "exact", stored_as(lookup.field)
    if "\\u0000" in json.dumps(value).replace("\\\\", ""):
        raise ValueError(_("The character NUL cannot be stored."))
    if comparison == "isnull":
        if not isinstance(value, bool):
            raise ValueError(_("Give true or false."))
        return value
    if comparison == "in" and not (isinstance(value, list) and len(value) <= MAX_VALUES):
        raise ValueError(_("Give a list of at most %(most)d values.") % {"most": MAX_VALUES})
    if comparison == "range" and not (isinstance(value, list) and len(value) == 2):
        raise ValueError(_("Give a list of two values."))
    is_list = comparison in ("in", "range")
    values = value if is_list else [value]
    if form_of(kind) and not hasattr(kind, "base_field") and any(isinstance(one, list | dict) for one in values):
        raise ValueError(_('Give one value, or use "in" for a list.'))
    if set(lookup.rest) <= _COMPARISONS:
        values = [None if one is None else _typed(kind, one) for one in values]
    return values if is_list else values[0]


def _typed(kind: AnyField, value: Any) -> Any:
    """Convert a JSON value to the field's type, for datetimes, durations and the host's own fields."""
    if isinstance(kind, models.DateTimeField) and settings.USE_TZ:
        # Django would take the same time zone, but warn at each run.
        parsed = kind.to_python(str(value))
        return parsed if parsed.tzinfo else timezone.make_aware(parsed, timezone.get_default_timezone())
    if isinstance(kind, models.DurationField):
        return kind.to_python(str(value))
    return value if is_djangos(kind) else kind.to_python(value)


def _unknown_lookup(key: str, lookup: Lookup) -> str:
    known = list(lookup.field.get_lookups())
    name = next((name for name in lookup.rest if name not in known), key)
    text = _('"%(key)s" has the unknown lookup "%(name)s".') % {"key": key, "name": name}
    return " ".join([text, *nearest(name, known)])


def _prefixes(key: Any, value: Any, depth: int) -> Iterator[str]:
    """The dotted prefix of each lookup in a term."""
    prefix, name = split(str(key))
    if name not in (ANY, NOT):
        yield prefix
        return
    inner = value if name == ANY else [value]
    if not (isinstance(inner, list) and inner and all(isinstance(one, dict) and one for one in inner)):
        _refuse(_('"any" takes a list of filters and "not" takes one filter. None of them can be empty.'))
    if depth == MAX_DEPTH:
        _refuse(_('"any" and "not" can be nested %(most)d deep at most.') % {"most": MAX_DEPTH})
    for one in inner:
        yield from (prefix + below for name, part in one.items() for below in _prefixes(name, part, depth + 1))


def _undotted(key: Any, value: Any) -> tuple[str, Any]:
    name = split(str(key))[1]
    if name == ANY:
        return name, [dict(_undotted(*term) for term in one.items()) for one in value]
    return name, dict(_undotted(*term) for term in value.items()) if name == NOT else value


def _refuse(text: str) -> NoReturn:
    raise ValidationError({"filter": text}) from None
