"""The triggers that a source needs."""

import hashlib

from exchange import db
from exchange.db.capture import TRIGGER_PREFIX, Log, Watch
from exchange.mapping.document import Document
from exchange.mapping.fields import stored_as
from exchange.mapping.keys import Key
from exchange.mapping.logged import Member, layout
from exchange.mapping.routes import Route, Routes
from exchange.mapping.tables.models import is_table
from exchange.models import Bus, Registration, Source

_LOG = "log"


def watches(source: Source) -> list[Watch]:
    """Raises ValidationError where the source no longer fits its model."""
    document = source.document()
    if document.is_log:
        return [_log_watch(source, document)]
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


def is_log(watch_name: str) -> bool:
    return watch_name.endswith(_LOG)


def _log_watch(source: Source, document: Document) -> Watch:
    row, key, given = document.row, document.key, document.filter
    return Watch(
        name=f"{TRIGGER_PREFIX}{source.pk}_{_LOG}",
        source_id=source.pk,
        bus_id=source.bus_id,
        table=document.model._meta.db_table,
        columns=tuple(str(field.column) for field in key.fields),
        types=tuple(kind.get_internal_type() for kind in key.types),
        via=_own_via(key),
        log=Log(
            members=tuple((field, str(Member.of(row, field))) for field in row.fields),
            layout=layout(row),
            is_open=not row.is_listed,
            watched=None if document.watched is None else tuple(str(field.column) for field in document.watched),
            condition=given.as_sql() if given else None,
            filtered=tuple(dict.fromkeys(lookup.field for lookup in given.lookups)),
        ),
    )


def _own_via(key: Key) -> str:
    exact = key.is_plain and db.triggers().writes_exact_keys(key.types[0].get_internal_type())
    return Registration.EXACT if exact else Registration.UNPARSED


def _fingerprint(route: Route) -> str:
    """A hash of the route's names in Python, so that renaming a table or a column keeps the triggers' names."""
    names = [route.fields[0].model._meta.label, *(field.name for field in route.fields), *route.lookups]
    return hashlib.sha256(" ".join(names).encode()).hexdigest()[:8]
