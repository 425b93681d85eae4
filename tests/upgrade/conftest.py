"""One database, and two sites that use it: the first release's and this checkout's."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import pytest
from django.db import connection

from tests.support.database import database_url
from tests.support.processes import CHECKOUT, spawning

RELEASE = "db708f2"


@dataclass
class Site:
    folder: Path
    env: dict[str, str]
    spawn: Any

    def start(self, *arguments, **options):
        return self.spawn(sys.executable, *arguments, cwd=self.folder, env=self.env, **options)

    def start_step(self, function, *arguments, **options):
        return self.start("-m", "host", function, json.dumps([arguments, options]), stdout=subprocess.PIPE)

    def step(self, function, *arguments, **options):
        """Call a function of the host's app in a process of its own."""
        process = self.start_step(function, *arguments, **options)
        output, _ = process.communicate()
        assert process.returncode == 0
        return json.loads(output.splitlines()[-1])

    def manage(self, *arguments, status=0):
        process = self.start("manage.py", *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = process.communicate()
        assert process.returncode == status, output
        return output

    @contextmanager
    def running(self, command, **options):
        process = self.start("manage.py", command, **options)
        yield process
        process.terminate()
        process.wait()


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, capture_output=True, check=False)
    assert archive.returncode == 0, f"This needs a clone with its history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@contextmanager
def new_database(folder, template=None):
    """Yields the name of a new database, which is empty or a copy of `template`."""
    if connection.vendor == "sqlite":
        name = folder / "site.sqlite3"
        if template:
            shutil.copy(template, name)
        yield name
        return
    name = f"test_upgrade_{secrets.token_hex(4)}"
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE {template or 'DEFAULT'}")
        yield name
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def environment(database, bootstrap_servers):
    return {
        "DATABASE_URL": database,
        "DJANGO_SETTINGS_MODULE": "kafkabus.settings",
        "EXTRA_APPS": "host",
        "KAFKA_BOOTSTRAP_SERVERS": bootstrap_servers,
        "PYTHONPATH": str(Path(__file__).parent),
    }


@pytest.fixture(scope="module")
def installed(release, bootstrap_servers, tmp_path_factory):
    """The name of a database that the release has migrated."""
    with new_database(tmp_path_factory.mktemp("installed")) as name, spawning() as spawn:
        site = Site(release, environment(database_url(name), bootstrap_servers), spawn)
        assert site.step("steps.folder_of_exchange") == str(release / "exchange")
        site.manage("migrate", "--run-syncdb")
        yield name


@pytest.fixture
def database(installed, tmp_path):
    """The URL of this test's own copy of the `installed` database."""
    with new_database(tmp_path, installed) as name:
        yield database_url(name)


@pytest.fixture
def new(database, bootstrap_servers, spawn):
    return Site(CHECKOUT, environment(database, bootstrap_servers), spawn)


@pytest.fixture
def old(new, release, topic):
    """The first release's site, with a bus "orders" that has sent three orders to `topic`."""
    site = Site(release, new.env, new.spawn)
    site.step("released.orders", topic)
    return site
