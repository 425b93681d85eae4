"""Looks up the names in a source's settings, and says what a wrong one may have meant."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.mapping.tables.columns import wire_name

T = TypeVar("T")


def by_name(*fields: Any) -> dict[str, Any]:
    return {name: field for field in fields for name in names_of(field)}


def names_of(field: Any) -> list[str]:
    """The names that a setting may use for the field: its name, its attname and its name in messages."""
    return [name for name in dict.fromkeys((field.name, field.attname, wire_name(field))) if "." not in name]


def split(path: str) -> tuple[str, str]:
    """The prefix, which is empty or ends in a dot, and the last name."""
    start, dot, name = path.rpartition(".")
    return start + dot, name


def pick(setting: str, model: type[Model], name: str, known: Mapping[str, T]) -> T:
    """Raises ValidationError, keyed by the setting."""
    if name not in known:
        raise ValidationError({setting: unknown(model._meta.label, name, known)})
    return known[name]


def unknown(owner: str, name: str, known: Collection[str]) -> str:
    names = {"model": owner, "name": name, "known": ", ".join(known) or "—"}
    return " ".join([_('%(model)s has no "%(name)s" to use here. It has: %(known)s.') % names, *nearest(name, known)])


def nearest(name: str, known: Collection[str]) -> list[str]:
    """A list with the sentence "Did you mean ...?", or an empty list if no known name is close."""
    return [_('Did you mean "%(name)s"?') % {"name": match} for match in get_close_matches(name[:200], known, 1)]
