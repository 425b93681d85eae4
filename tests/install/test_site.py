"""The site in production: installed, configured from the environment, and started as the Dockerfile starts it."""

import dataclasses
import json
import os
import re
import secrets
import socket
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.template.loader import render_to_string

from exchange.conf import Options
from kafkabus import environment
from tests.install.conftest import run
from tests.support.processes import CHECKOUT

pytestmark = pytest.mark.once

GUNICORN = json.loads(re.search("^CMD (.*)", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)[1])
PASSWORD = "correct horse"


class Site:
    def __init__(self, port):
        self.port = port

    def request(self, path, form=None, *, https=True, **headers):
        """The response and its text, as through a proxy that speaks TLS."""
        headers |= {"Host": "localhost", "X-Forwarded-Proto": "https" if https else "http"}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as client:
            client.request("POST" if form else "GET", path, form and urlencode(form), headers)
            response = client.getresponse()
            return response, response.read().decode()

    def log_in(self, username, password):
        token = secrets.token_hex(16)
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Origin": "https://localhost"}
        form = {"username": username, "password": password, "csrfmiddlewaretoken": token}
        return self.request("/admin/login/", form, Cookie=f"csrftoken={token}", **headers)


@pytest.fixture
def site(terminal, spawn):
    terminal.env |= {
        "SECRET_KEY": secrets.token_hex(32),
        "ENVIRONMENT": "production",
        "MONITORING_TOKEN": "token",
        "LOGIN_ATTEMPTS": "2",
        "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
    }
    terminal.run("kafkabus migrate; kafkabus createsuperuser --no-input --username=ann --email=ann@example.com")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = terminal.env | {"GUNICORN_CMD_ARGS": f"--bind=fd://{listener.fileno()}"}
        spawn(*GUNICORN, env=env, cwd=terminal.folder, pass_fds=[listener.fileno()])
        return Site(listener.getsockname()[1])


def test_the_site_in_production(site, terminal):
    assert "no issues (0 silenced)" in terminal.run("kafkabus check --deploy")
    assert site.request("/admin/", https=False)[0].headers["Location"] == "https://localhost/admin/"
    for path in ("/static/admin/css/base.css", "/static/exchange/admin.css"):
        assert site.request(path)[0].status == 200

    assert site.request("/health", https=False)[0].status == 401
    assert site.request("/metrics", https=False, Authorization="Bearer token")[0].status == 200

    missing, text = site.request("/nowhere", Cookie="django_language=ru")
    assert missing.status == 404
    assert "Такой страницы нет" in text

    for _ in range(2):
        response, text = site.log_in("bob", "guess")
    assert response.status == 429
    assert "Too many failed logins" in text
    # Another account at the same address can still log in, until its password is guessed at too.
    [session] = [c for c in site.log_in("ann", PASSWORD)[0].headers.get_all("Set-Cookie") if "sessionid" in c]
    assert "Secure" in session
    cookie = session.partition(";")[0]
    landing = site.request("/", Cookie=cookie)[0].headers["Location"]
    assert site.request(landing, Cookie=cookie)[0].status == 200
    assert [site.log_in("ann", password)[0].status for password in ("a", "b", PASSWORD)] == [200, 429, 429]
    terminal.run("kafkabus axes_reset_username ann")
    assert site.log_in("ann", PASSWORD)[0].status == 302


def test_an_installed_site_refuses_to_start_without_a_key(terminal):
    output = terminal.run("kafkabus qcluster", status=1)
    assert output.startswith("SECRET_KEY is not set")
    assert "Traceback" not in output


def test_a_checkout_needs_no_key_unless_it_is_served():
    env = os.environ | {"SECRET_KEY": "", "DEBUG": "", "DJANGO_SETTINGS_MODULE": "kafkabus.settings"}
    run(sys.executable, "-c", "import kafkabus.settings", cwd=CHECKOUT, env=env)
    assert "SECRET_KEY is not set" in run(sys.executable, "-c", "import kafkabus.wsgi", status=1, cwd=CHECKOUT, env=env)


def test_the_units_start_the_site_as_the_image_does():
    assert f"/bin/{' '.join(GUNICORN)}\n" in (CHECKOUT / "deploy/systemd/kafkabus-web.service").read_text()


def test_the_error_page_renders_without_a_request_or_a_database():
    assert "Something went wrong" in render_to_string("500.html")


def test_options_are_read_by_their_type(monkeypatch):
    monkeypatch.setenv("ENVIRONMENT", "")
    monkeypatch.setenv("MONITORING_TOKEN", "$ecret")
    monkeypatch.setenv("ALLOWED_MODELS", "shop.*, crm.Customer")
    monkeypatch.setenv("KAFKA", '{"linger.ms": 5}')
    monkeypatch.setenv("OPENTELEMETRY", "false")
    assert environment.exchange_options() == {
        "OPENTELEMETRY": False,
        "MONITORING_TOKEN": "$ecret",
        "ALLOWED_MODELS": ["shop.*", "crm.Customer"],
        "KAFKA": {"linger.ms": 5},
    }


@pytest.mark.parametrize(("text", "default"), [("ture", False), ("many", 2), ("[1]", {}), ("a=b", {})])
def test_a_value_that_cannot_be_read_is_refused_by_name(monkeypatch, text, default):
    monkeypatch.setenv("SETTING", text)
    with pytest.raises(ImproperlyConfigured, match="SETTING must be"):
        environment.variable("SETTING", default)


def test_the_manual_lists_every_variable():
    code = "".join(path.read_text() for path in CHECKOUT.glob("kafkabus/*.py"))
    names = set(re.findall(r'variable\("(\w+)"', code))
    names |= {field.name for field in dataclasses.fields(Options)}
    assert names - set(re.findall(r"`(\w+)`", (CHECKOUT / "docs/deployment.md").read_text())) == set()
