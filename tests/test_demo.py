"""`scripts/demo`, run as a newcomer runs it."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.db import connection
from playwright.sync_api import expect

from scripts.servers import free_port
from tests.support import wait_until
from tests.support.database import database_url
from tests.support.kafka import read_records

pytestmark = pytest.mark.once


@dataclass
class Demo:
    process: subprocess.Popen
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def printed(self, label):
        """The address, login or the like, as soon as the demo has printed it."""
        wait_until(lambda: "Ctrl-C stops" in self.output or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.output
        return re.search(rf"{label} +(\S+)", self.output)[1]

    def finish(self, status=0):
        assert self.process.wait(120) == status, self.output
        assert "Traceback" not in self.output
        return self.output

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


@pytest.fixture
def demo(spawn, tmp_path):
    started = []

    def start(*arguments, **env):
        unconfigured = {"DATABASE_URL": "", "KAFKA_BOOTSTRAP_SERVERS": ""}
        env = unconfigured | {"KAFKABUS_DEMO_DIR": str(tmp_path / "demo")} | env
        log = tmp_path / f"{len(started)}.log"
        with log.open("w") as output:
            process = spawn("scripts/demo", *arguments, env=env, stdout=output, stderr=output)
        started.append(process)
        return Demo(process, log)

    yield start
    # Killing the demo's group would leave the workers behind, which have their own.
    for process in started:
        process.terminate()
        process.wait(30)


@pytest.fixture
def empty_database(transactional_db):
    name = f"test_demo_{secrets.token_hex(4)}"
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
    yield database_url(name)
    with connection.cursor() as cursor:
        cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")


def assert_whole_tour(output):
    shown = dict(re.findall(r"kafkabus-demo\.(\w+, key \d+)\n +(.*)", output))
    assert set(shown) == {"product, key 1", "stockrecord, key 1", "order, key 1", "order, key 3"}, output
    product = json.loads(shown["product, key 1"])
    assert (product["price"], product["category"]["name"], product["tags"]) == ("10.50", "Tea", [1, 2])
    assert [record["quantity"] for record in json.loads(shown["stockrecord, key 1"])] == [120, 0]
    assert [line["quantity"] for line in json.loads(shown["order, key 1"])["lines"]] == [5, 1]
    assert shown["order, key 3"] == "null (a tombstone)"
    assert "27 objects exported; 27 messages read back" in output
    assert "shop.Product 1: Export cancelled (Message already exported)\n   0 new messages" in output
    assert "processed.\n   Order 1: 6 items, total 71.50\n   Order 2: 2 items, total 51.90\n\n" in output
    # The partner also has product 1, which is sold out there, and product 6, which is not public.
    documents = dict(re.findall(r"kafkabus-demo-search, key (\d+)\n +(.*)", output))
    assert set(documents) == {"3", "4"}, output
    coffee = json.loads(documents["4"])
    assert (coffee["title"], coffee["attributes"][0]["attribute"]) == ("Yirgacheffe", {"label": "Origin"})
    assert coffee["stock"] == [{"quantity": 22, "partner": {"name": "Southern Roasters", "phone": "****0187"}}]


def process_table():
    """The parent and group of each live process, by its id."""
    lines = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,pgid=,stat="], text=True).splitlines()
    rows = map(str.split, lines)
    return {int(pid): (int(parent), int(group)) for pid, parent, group, state in rows if state[0] != "Z"}


def log_in(page, site):
    page.goto(site.printed("Address:"))
    page.fill("#id_username", site.printed("Login:"))
    page.fill("#id_password", site.printed("Password:"))
    page.get_by_role("button", name="Log in").click()


def test_once_needs_nothing_configured_and_can_run_again(demo):
    for _ in range(2):
        output = demo("--once").finish()
        assert "SQLite" in output
        assert "for trying only" in output
        assert_whole_tour(output)


@pytest.mark.postgres
@pytest.mark.kafka
def test_once_on_real_servers(demo, empty_database, bootstrap_servers, read_topic):
    for _ in range(2):
        output = demo("--once", DATABASE_URL=empty_database, KAFKA_BOOTSTRAP_SERVERS=bootstrap_servers).finish()
        assert "PostgreSQL" in output
        assert "for trying only" not in output
        assert_whole_tour(output)
    assert {record.key: record.value for record in read_topic("kafkabus-demo.order")}[b"3"] is None


def test_an_edit_goes_to_kafka_and_back_and_the_site_starts_again_after_ctrl_c(demo, page):
    site = demo("--port", "0")
    address = site.printed("Address:")
    assert urlsplit(address).hostname == "127.0.0.1"
    log_in(page, site)
    assert page.request.get(f"{address}static/admin/css/base.css").ok

    page.goto(f"{address}admin/shop/order/1/change/")
    page.fill("#id_lines-0-quantity", "100")
    page.click("[name=_save]")
    wait_until(lambda: "974.00" in page.request.get(f"{address}admin/shop/sale/").text(), 60)
    broker = site.printed("built-in broker,")
    assert any(b'"quantity":100' in record.value for record in read_records(broker, "kafkabus-demo.order"))

    assert "already running" in demo("--once").finish(status=1)

    groups = {group for parent, group in process_table().values() if parent == site.process.pid}
    assert len(groups) == 2, "django-q2 and the worker should be running"
    site.press_ctrl_c()
    assert "Stopped." in site.finish()
    wait_until(lambda: not groups & {group for _, group in process_table().values()})
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(address).port))

    again = demo("--port", str(urlsplit(address).port))
    assert again.printed("Address:") == address
    assert again.printed("Password:") not in site.output
    log_in(page, again)
    page.goto(f"{address}admin/shop/order/1/change/")
    expect(page.locator("#id_lines-0-quantity")).to_have_value("100")
    again.press_ctrl_c()
    again.finish()


def test_an_unreachable_database_is_explained(demo):
    output = demo("--once", DATABASE_URL=f"postgres://127.0.0.1:{free_port()}/shop").finish(status=1)
    assert "Correct or unset DATABASE_URL" in output


def test_an_unreachable_broker_is_explained(demo):
    address = f"127.0.0.1:{free_port()}"
    assert f"Cannot reach Kafka at {address}" in demo("--once", KAFKA_BOOTSTRAP_SERVERS=address).finish(status=1)
