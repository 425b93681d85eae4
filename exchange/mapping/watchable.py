"""Which models, and which tables without one, a bus may watch."""

from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.catalog.base import RelationKind
from exchange.conf import options
from exchange.mapping.tables.finding import allowed_kinds, is_allowed, table_models
from exchange.mapping.tables.models import TableModel, bare_name, is_keyless, is_table, keyed
from exchange.mapping.topics import TABLE_PREFIX

# SQLite's triggers read it. It has no model.
_MUTED = "exchange_muted"


def watchable_models() -> list[type[Model]]:
    """Django's models, and then the allowed tables."""
    installed = sorted(apps.get_models(), key=lambda model: model._meta.label)
    return [model for model in (*installed, *table_models().values()) if not refusal(model)]


def find_model(label: str) -> type[Model] | None:
    """The model with this label or None, whether or not it may be watched. A table must be in ALLOWED_TABLES."""
    if label.startswith(TABLE_PREFIX):
        return table_models().get(label)
    with suppress(LookupError, ValueError):
        return apps.get_model(label)
    return None


def watchable_model(label: str, key_fields: Sequence[str] = ()) -> type[Model]:
    """`key_fields` matter only for a table that has no key of its own."""
    if (model := find_model(label)) is None:
        raise ValidationError({"model": _absence(label)})
    if reason := refusal(model):
        raise ValidationError({"model": reason})
    return keyed(model, key_fields) if key_fields and is_keyless(model) else model


def refusal(model: type[Model]) -> str:
    """Why the model's rows may not be exported, or ""."""
    names = {"model": model._meta.label, "database": router.db_for_write(model)}
    # Compare tables, so that neither a proxy nor an unmanaged copy of a model gets past the rule.
    private = {bare_name(own) for own in apps.get_app_config("exchange").get_models(include_auto_created=True)}
    if bare_name(model) in {*private, _MUTED}:
        return _("%(model)s is one of kafkabus's own tables: exporting it would never end.") % names
    if bare_name(model) == "django_session" or _is_session(model):
        return _("%(model)s holds login sessions: whoever read them could act as your users.") % names
    if is_table(model):
        return _table_refusal(model)
    if not _is_listed(model):
        return _('%(model)s is not in the setting EXCHANGE["ALLOWED_MODELS"].') % names
    if names["database"] != DEFAULT_DB_ALIAS:
        return (
            _(
                '%(model)s is routed to the database "%(database)s". A change and its registration must '
                "commit together, so only models of the default database can be watched."
            )
            % names
        )
    return ""


def _table_refusal(model: type[TableModel]) -> str:
    table, names = model._table, {"model": model._meta.label}
    if not is_allowed(table.name):
        return _unlisted(model._meta.label)
    caches = (cache for cache in settings.CACHES.values() if cache["BACKEND"].endswith("DatabaseCache"))
    if any(str(cache.get("LOCATION")).lower() == bare_name(model) for cache in caches):
        return _("%(model)s is Django's cache: it can hold sessions, and a write to it could run code.") % names
    if any(not _is_listed(twin) for twin in _twins(model) if not twin._meta.proxy):
        return _('%(model)s is the table of a model that EXCHANGE["ALLOWED_MODELS"] leaves out.') % names
    if {'"', "%"} & set(str(table.name)) or any('"' in column.name for column in table.columns):
        return (
            _(
                "%(model)s has a double quote or a percent sign in its name, or a double quote in a column's name. "
                "Rename the table or the column."
            )
            % names
        )
    return ""


def _twins(model: type[TableModel]) -> list[type[Model]]:
    """The installed models of this table."""
    name = model._table.name
    spellings = {str(name).lower(), *([name.table.lower()] if model._table.is_visible else [])}
    installed = apps.get_models(include_auto_created=True)
    return [other for other in installed if other._meta.db_table.replace('"', "").lower() in spellings]


def _is_listed(model: type[Model]) -> bool:
    return any(fnmatchcase(model._meta.label_lower, allowed.lower()) for allowed in options().ALLOWED_MODELS)


def _is_session(model: type[Model]) -> bool:
    if is_table(model):
        return any(map(_is_session, _twins(model)))
    return any(base.__module__ == "django.contrib.sessions.base_session" for base in model.__mro__)


def _absence(label: str) -> str:
    names = {"label": label}
    if not label.startswith(TABLE_PREFIX):
        return _('There is no model "%(label)s". Write it as app.Model.') % names
    name = label.removeprefix(TABLE_PREFIX)
    match {str(one): kind for one, kind in allowed_kinds().items()}.get(name):
        case RelationKind.VIEW:
            return _("%(label)s is a view or a foreign table, which no trigger can watch. Name its tables.") % names
        case RelationKind.PARTITION:
            return _("%(label)s is a partition. Name the table that it is a part of.") % names
        case RelationKind.SYSTEM:
            return _("%(label)s is one of the database's own catalogues.") % names
        case RelationKind.DENIED:
            return _("%(label)s is in a schema that this database role may not use. Grant it USAGE.") % names
    # A table outside ALLOWED_TABLES gets the same answer whether or not it exists.
    text = _('There is no table "%(label)s". Write it as table:schema.name.') % names
    text = text if is_allowed(name) or "." not in name else _unlisted(label)
    usable = [one.removeprefix(TABLE_PREFIX) for one, model in table_models().items() if not refusal(model)]
    spellings = {spelling.lower(): one for one in usable for spelling in (one.partition(".")[2], one)}
    for nearest in get_close_matches(name.lower(), spellings, n=1):
        text += " " + _('The nearest allowed table is "%(name)s".') % {"name": TABLE_PREFIX + spellings[nearest]}
    return text


def _unlisted(label: str) -> str:
    return _('%(model)s is not in the setting EXCHANGE["ALLOWED_TABLES"].') % {"model": label}
