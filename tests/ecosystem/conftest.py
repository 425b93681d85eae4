import uuid

import psycopg
import pytest

from scripts.servers.connect import Connect
from scripts.servers.postgres import NOT_DURABLE, Postgres
from tests.support.servers import installed


@pytest.fixture(scope="session")
def connect(bootstrap_servers):
    """A Kafka Connect worker. Mark its tests `kafka` and `once`."""
    with installed(Connect, bootstrap_servers) as server:
        yield server


@pytest.fixture(scope="session")
def logical_postgres():
    """A separate PostgreSQL, since a new replication slot waits for every open transaction, other tests' too."""
    with installed(Postgres, NOT_DURABLE) as server:
        yield server


@pytest.fixture
def source_database(logical_postgres):
    """A connection, in autocommit, to an empty database that Debezium can read."""
    name = f"source_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(logical_postgres.url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(logical_postgres.url, dbname=name, autocommit=True) as connection:
            yield connection
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")
