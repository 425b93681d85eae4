"""The health URL and the Prometheus metrics."""

import datetime as dt

import pytest
from django.db import OperationalError
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from exchange.models import Bus, Heartbeat

pytestmark = [pytest.mark.urls("exchange.urls"), pytest.mark.usefixtures("scheduler")]

TOKEN = {"Authorization": "Bearer s3cret"}


@pytest.fixture(autouse=True)
def token(settings):
    settings.EXCHANGE = {"MONITORING_TOKEN": "s3cret"}


@pytest.mark.parametrize("address", ["/health", "/metrics"])
def test_closed_without_the_token(client, settings, address):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    assert client.get(address, headers=TOKEN).status_code == 200
    for wrong in ("", "Bearer", "Bearer other", "Basic s3cret", "Bearer é"):
        assert client.get(address, headers={"Authorization": wrong}).status_code == 401

    settings.EXCHANGE = {}
    assert client.get(address, headers={"Authorization": "Bearer "}).status_code == 403


def test_health_is_503_with_the_remedy(client):
    Heartbeat.objects.all().delete()

    response = client.get("/health", headers=TOKEN)

    assert (response.status_code, response.json()["healthy"]) == (503, False)
    assert "manage.py qcluster" in response.json()["checks"][0]["remedy"]


def test_health_is_503_without_the_database(client, monkeypatch):
    def refuse():
        raise OperationalError("password=hunter2")

    monkeypatch.setattr("exchange.monitoring.views.Status", refuse)

    response = client.get("/health", headers=TOKEN)

    assert response.status_code == 503
    assert b"hunter2" not in response.content


def test_metrics(client, bus, subscription):
    name, past = 'a "b"\n', timezone.now() - dt.timedelta(minutes=20)
    Bus.objects.update(name=name)
    bus.messages.create(run_id=1, status="exported", created_at=past)
    bus.events.create(created_at=past)
    subscription.messages.create(status="dead")

    families = text_string_to_metric_families(client.get("/metrics", headers=TOKEN).content.decode())

    values = {(s.name, *(s.labels[label] for label in sorted(s.labels))): s.value for f in families for s in f.samples}
    assert values["exchange_messages_total", name, "bus"] == values["exchange_waiting", name, "bus"] == 1
    assert values["exchange_oldest_age_seconds", name, "bus"] >= 1200
    assert values["exchange_dead", "stock", "subscription"] == 1
    assert values["exchange_check_ok", "age", "bus", name] == values["exchange_healthy",] == 0
