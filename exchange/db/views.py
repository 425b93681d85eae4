"""The views behind Registration and OutgoingMessage, for a test database that is made without migrations."""

from importlib import import_module

from django.db import connection

from exchange.models import Registration

# The last migration that defines the views.
_MIGRATION = "exchange.migrations.0002_queue"


def create_missing() -> None:
    if Registration._meta.db_table not in connection.introspection.table_names(include_views=True):
        with connection.cursor() as cursor:
            for statement in import_module(_MIGRATION).VIEWS[connection.vendor]:
                cursor.execute(statement)
