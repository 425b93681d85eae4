from contextlib import contextmanager

import pytest
from django.db import connection

from tests.change_log.logs import make_log  # noqa: F401
from tests.incoming.conftest import make_feed, make_queue  # noqa: F401
from tests.support.buses import sql

_ENDLESS = "SELECT count(*) FROM (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n)"


@pytest.fixture
def commits_stall(other_connection):
    """Inside `with commits_stall():` Kafka acknowledges a batch, but the batch's commit in the database hangs."""

    @contextmanager
    def stall():
        if connection.vendor == "sqlite":
            sql(f"CREATE TRIGGER stall BEFORE INSERT ON exchange_outgoingmessage BEGIN {_ENDLESS}; END")
            yield
            sql("DROP TRIGGER stall")
        else:
            client = other_connection()
            sql("BEGIN; LOCK exchange_outgoingmessage IN SHARE MODE", on=client)
            yield
            client.close()

    return stall
