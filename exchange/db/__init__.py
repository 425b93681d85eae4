"""The only place with vendor SQL: PostgreSQL and SQLite behind one interface."""

from functools import cache

from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from exchange.db.base import Database
from exchange.db.capture import Triggers
from exchange.db.locks import Locks
from exchange.db.lookups import AnyOf, Probed
from exchange.db.outbox import Outbox
from exchange.db.postgresql.database import PostgreSQL
from exchange.db.sqlite.database import SQLite
from exchange.models import IncomingMessage, MessageHash, Version

VENDORS: dict[str, Database] = {"postgresql": PostgreSQL(), "sqlite": SQLite()}

# On these fields alone, so that the host's models gain nothing.
for _model, _name in ((IncomingMessage, "id"), (IncomingMessage, "lane"), (MessageHash, "lane")):
    _model._meta.get_field(_name).register_lookup(AnyOf)  # type: ignore[union-attr]
Version._meta.get_field("subject").register_lookup(Probed)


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
