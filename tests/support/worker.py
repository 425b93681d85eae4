"""A worker inside the test's process, where it can use the test's own handlers."""

import threading
from contextlib import ExitStack, closing

import pytest
from django.db import connection

from exchange.db.pool import Pool
from exchange.worker.supervisor import Supervisor


@pytest.fixture
def pool(transactional_db):
    """The connections of a worker with the default settings."""
    with closing(Pool(8)) as pool:
        yield pool


@pytest.fixture
def worker(transactional_db):
    """`worker()` starts a worker. List this fixture after those that it uses, so that it stops before they end."""
    with ExitStack() as stack:

        def start():
            supervisor = Supervisor()

            def serve():
                supervisor.serve()
                connection.close()

            thread = threading.Thread(target=serve)
            thread.start()
            stack.callback(thread.join)
            stack.callback(supervisor.stop.set)

        yield start
