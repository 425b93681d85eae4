import pytest

from exchange.models import Heartbeat
from exchange.signals import health_changed
from tests.admin.conftest import bus, cluster, staff, subscription  # noqa: F401


@pytest.fixture
def scheduler(db):
    Heartbeat.beat(Heartbeat.QCLUSTER)


@pytest.fixture
def offline(monkeypatch):
    """Makes the periodic health check skip its slow part, for tests that are not about Kafka."""
    monkeypatch.setattr("exchange.monitoring.tasks.examine", lambda: None)


@pytest.fixture
def signals():
    """(kind, status) of each `health_changed`."""
    sent = []

    def note(check, **_):
        sent.append((check.kind, check.status))

    health_changed.connect(note)
    yield sent
    health_changed.disconnect(note)
