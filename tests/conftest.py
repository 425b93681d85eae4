"""Loads the fixtures in tests/support for every test."""

import os
import signal

import pytest

pytest.register_assert_rewrite(
    "tests.support", "tests.faults.scenes", "tests.incoming.mirrors", "tests.verify.replicas"
)

pytest_plugins = [
    "tests.support.browser",
    "tests.support.buses",
    "tests.support.database",
    "tests.support.kafka",
    "tests.support.processes",
    "tests.support.registry",
    "tests.support.selection",
    "tests.support.series",
    "tests.support.worker",
]


def pytest_configure():
    # Treat SIGTERM as Ctrl-C, so that fixtures still stop their processes and drop the test database.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Many images set this, and each child process would then compile the whole app again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
