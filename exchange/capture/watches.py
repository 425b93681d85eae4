"""The triggers that a source needs."""

import hashlib

from exchange import db
from exchange.db.capture import TRIGGER_PREFIX, Watch
from exchange.mapping.fields import stored_as
from exchange.mapping.keys import Key
from exchange.mapping.routes import Route, Routes
from exchange.mapping.tables.models import is_table
from exchange.models import Bus, Registration, Source


def watches(source: Source) -> list[Watch]:
    """Raises ValidationError where the source no longer fits its model."""
    document = source.document()
    has_handler = bool(document.embeds) and Bus.objects.filter(pk=source.bus_id, handler__isnull=False).exists()
    routes = Routes(document, has_handler=has_handler)
    # SQLite refuses to drop a column that a trigger names, and only for Django's migrations are the triggers removed.
    may_compare = db.triggers().survive_migrations or not is_table(document.model)
    return [
        Watch(
            name=f"{TRIGGER_PREFIX}{source.pk}_{_fingerprint(route)}",
            source_id=source.pk,
            bus_id=source.bus_id,
            table=route.table,
            columns=tuple(str(field.column) for field in route.fields),
            types=tuple(stored_as(field).get_internal_type() for field in route.fields),
            via=",".join(route.lookups) or _own_via(document.key),
            ignored=routes.ignored(route) if may_compare else None,
        )
        for route in routes.used
    ]


def source_id(watch_name: str) -> int:
    return int(watch_name.removeprefix(TRIGGER_PREFIX).partition("_")[0])


def _own_via(key: Key) -> str:
    exact = key.is_plain and db.triggers().writes_exact_keys(key.types[0].get_internal_type())
    return Registration.EXACT if exact else Registration.UNPARSED


def _fingerprint(route: Route) -> str:
    """From names in Python, so that renaming a table or a column keeps the triggers."""
    names = [route.fields[0].model._meta.label, *(field.name for field in route.fields), *route.lookups]
    return hashlib.sha256(" ".join(names).encode()).hexdigest()[:8]
