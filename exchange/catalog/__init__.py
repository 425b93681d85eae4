"""What the database's own catalogue says about its tables. It lies below `mapping`, which builds models from it."""

from django.db import connection

from exchange.catalog.base import Catalog
from exchange.catalog.postgresql import PostgreSQLCatalog
from exchange.catalog.sqlite import SQLiteCatalog


def catalog() -> Catalog:
    return PostgreSQLCatalog() if connection.vendor == "postgresql" else SQLiteCatalog()
