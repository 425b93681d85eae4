"""Reads the database's own catalogue of tables. `mapping` builds models from it, so it must not import `mapping`."""

from django.db import connection

from exchange.catalog.base import Catalog
from exchange.catalog.postgresql import PostgreSQLCatalog
from exchange.catalog.sqlite import SQLiteCatalog


def catalog() -> Catalog:
    return PostgreSQLCatalog() if connection.vendor == "postgresql" else SQLiteCatalog()
