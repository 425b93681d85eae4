import pytest

from tests.support.buses import sql


@pytest.fixture
def tables(transactional_db):
    """Drops the tables that a test has made for the model Legacy."""
    yield
    sql('DROP TABLE IF EXISTS "Legacy Table", ancestor CASCADE')
