"""A test database of this pytest process's own, which its threads and child processes share."""

import os
import secrets
from urllib.parse import urlsplit

import pytest
from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.db import connection, transaction
from django.test import TransactionTestCase

from exchange.capture import triggers

# The tables that need TRUNCATE: after a DELETE, their size or statistics would affect later tests' query plans.
GROWN_TABLES = """
SELECT name FROM unnest(%s::text[]) AS name JOIN pg_class ON oid = name::regclass
WHERE reltuples > 0 OR pg_relation_size(oid) > 512 * 1024
"""


@pytest.fixture(scope="session")
def django_db_modify_db_settings(tmp_path_factory):
    if connection.vendor == "sqlite":
        name = str(tmp_path_factory.mktemp("database") / "test.sqlite3")
    else:
        name = f"test_kafkabus_{secrets.token_hex(4)}"
    connection.settings_dict["TEST"]["NAME"] = name


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    """After a transactional test, puts back the rows that `migrate` left.

    Django would truncate every table and send post_migrate again, which takes longer than most tests.
    """
    with django_db_blocker.unblock():
        tables = _tables()
        models = [m for m in apps.get_models(include_auto_created=True) if m._meta.db_table in tables]
        rows = {m: found for m in models if not m._meta.proxy and (found := list(m._base_manager.all()))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda _case: _restore(rows))
        yield


def database_url(name=None):
    """The URL of the test database, or of another one on the same server."""
    name = name or connection.settings_dict["NAME"]
    if connection.vendor == "sqlite":
        return f"sqlite:///{name}"
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=f"/{name}").geturl()


def _tables():
    return connection.introspection.django_table_names(only_existing=True, include_views=False)


def _restore(rows):
    triggers.remove_all()
    tables = [connection.ops.quote_name(table) for table in _tables()]
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            # Waits for whatever the test left in mid-transaction.
            cursor.execute(f"LOCK {', '.join(tables)}")
            if grown := [name for (name,) in cursor.execute(GROWN_TABLES, [tables])]:
                cursor.execute(f"TRUNCATE {', '.join(grown)} CASCADE")
            cursor.execute(";".join(f"DELETE FROM {table}" for table in tables))
        else:
            for table in tables:
                cursor.execute(f"DELETE FROM {table}")
        for model, objects in rows.items():
            model._base_manager.bulk_create(objects)
    ContentType.objects.clear_cache()
