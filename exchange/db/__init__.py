"""PostgreSQL and SQLite behind one interface. Vendor SQL lives only here and in `catalog`."""

from functools import cache
from itertools import product

from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from exchange.db.base import Database
from exchange.db.capture import Triggers
from exchange.db.change_log import ChangeLog
from exchange.db.locks import Locks
from exchange.db.lookups import AnyOf, Probed
from exchange.db.outbox import Outbox
from exchange.db.postgresql.database import PostgreSQL
from exchange.db.sqlite.database import SQLite
from exchange.models import Dependency, IncomingMessage, KeptDecision, MessageHash, Version

VENDORS: dict[str, Database] = {"postgresql": PostgreSQL(), "sqlite": SQLite()}

# The lookups are registered on these fields only, so that the host's models are not affected.
for _model, _names in (
    (IncomingMessage, ("id", "lane")),
    (KeptDecision, ("offset", "identity")),
    (MessageHash, ("lane",)),
    (Version, ("subject",)),
    (Dependency, ("message", "resource")),
):
    for _name, _lookup in product(_names, (AnyOf, Probed)):
        _model._meta.get_field(_name).register_lookup(_lookup)  # type: ignore[union-attr]


@cache
def database() -> Database:
    try:
        return VENDORS[connection.vendor]
    except KeyError:
        raise ImproperlyConfigured(f"kafkabus needs PostgreSQL or SQLite, not {connection.vendor}.") from None


def triggers() -> Triggers:
    return database().triggers


def locks() -> Locks:
    return database().locks


def outbox() -> Outbox:
    return database().outbox


def log() -> ChangeLog:
    return database().change_log
