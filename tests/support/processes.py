"""Child processes that never outlive their test."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.database import database_url

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture
def spawn():
    """`spawn(*command, env=None, **popen_options)` gives a Popen that leads a process group of its own."""
    with spawning() as start:
        yield start


@contextmanager
def spawning():
    """Gives the same function as `spawn`, for use in a fixture of a wider scope."""
    with ExitStack() as stack:

        def start(*command, env=None, **options):
            options = {"cwd": CHECKOUT, "stdin": subprocess.DEVNULL, "text": True} | options
            process = subprocess.Popen(command, env=os.environ | (env or {}), process_group=0, **options)
            stack.enter_context(process)
            stack.callback(_kill_group, process)
            return process

        yield start


@pytest.fixture
def manage(transactional_db, spawn):
    """`manage(*arguments, env=None, **popen_options)` starts manage.py on the test database.

    Its output goes to pytest's report; pass `stdout=subprocess.PIPE` or `stderr=` to read it instead.
    """

    def start(*arguments, env=None, **options):
        env = {"DJANGO_SETTINGS_MODULE": "tests.settings", "DATABASE_URL": database_url()} | (env or {})
        return spawn(sys.executable, "manage.py", *arguments, env=env, **options)

    return start


def _kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
