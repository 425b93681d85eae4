"""`scripts/test` and `scripts/services`."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from confluent_kafka.admin import AdminClient

pytestmark = [pytest.mark.once, pytest.mark.postgres]

ROOT = Path(__file__).parent.parent
# The inner run shares the server, so it must not make a test database.
WITHOUT_DATABASE = "tests/admin/test_bodies.py::test_how_a_body_is_shown"


def run_without_java(empty_folder, **variables):
    own = ("PYTEST_", "KAFKA_", "SCHEMA_", "DJANGO6_", "CI")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    return subprocess.run(
        [sys.executable, "-m", "scripts.run_tests", WITHOUT_DATABASE],
        cwd=ROOT,
        env=inherited | {"PATH": str(empty_folder)} | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def test_what_cannot_run_is_named_and_the_rest_runs(tmp_path):
    result = run_without_java(tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "SQLite: passed\nPostgreSQL: passed\nLEFT OUT: tests that need Apache Kafka" in result.stdout


def test_with_django_6_at_hand_postgresql_gets_two_passes(tmp_path):
    result = run_without_java(tmp_path, DJANGO6_PYTHON="/bin/false")
    assert result.returncode == 1
    assert "SQLite: passed\nPostgreSQL, Django 6: FAILED\nPostgreSQL, Django 5.2: passed\n" in result.stdout


def test_under_ci_nothing_may_be_left_out(tmp_path):
    result = run_without_java(tmp_path, CI="true")
    assert result.returncode == 1
    assert "Java" in result.stderr
    assert "under CI=true nothing may be left out" in result.stderr
    assert "Tests on" not in result.stdout


@pytest.mark.kafka
def test_services_serve_until_ctrl_c():
    with subprocess.Popen([ROOT / "scripts/services"], stdout=subprocess.PIPE, text=True) as services:
        try:
            named = dict(services.stdout.readline().split()[1].split("=", 1) for _ in range(3))
            url, broker = named["DATABASE_URL"], named["KAFKA_BOOTSTRAP_SERVERS"]
            with psycopg.connect(url) as database:
                assert database.execute("SHOW listen_addresses").fetchone() == ("127.0.0.1",)
            assert len(AdminClient({"bootstrap.servers": broker}).list_topics(timeout=30).brokers) == 1
        finally:
            services.send_signal(signal.SIGINT)
    for address in (urlsplit(url), urlsplit(f"//{broker}"), urlsplit(named["SCHEMA_REGISTRY_URL"])):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((address.hostname, address.port))
