import pytest
from django.apps import apps
from django.db import connection, models

from exchange.capture import triggers
from tests.support.buses import sql


@pytest.fixture
def make_model(transactional_db):
    """`make_model("Owner", "id int PRIMARY KEY", id=…)` gives a model over a table with these columns."""
    made = []

    def make(name, columns, /, **fields):
        meta = type("Meta", (), {"app_label": "sample", "db_table": name.lower(), "managed": False})
        sql(f"CREATE TABLE {name} ({columns})")
        made.append(name.lower())
        return type(name, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})

    yield make
    triggers.remove_all()
    for name in reversed(made):
        sql(f"DROP TABLE {name}")
        del apps.all_models["sample"][name]
    apps.clear_cache()
    connection.close()  # This discards the session's settings and temporary types.


@pytest.fixture
def caseless(transactional_db):
    """The name of a collation under which "a" equals "A"."""
    if connection.vendor == "sqlite":
        return "NOCASE"
    if not sql("SELECT 1 FROM pg_collation WHERE collprovider = 'i' LIMIT 1"):
        pytest.skip("This build of PostgreSQL has no ICU, and so no such collation.")
    sql("CREATE COLLATION IF NOT EXISTS caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    return "caseless"
