from unittest.mock import patch

import pytest

from exchange.models import Cluster
from exchange.tokens import providers

PASSWORD = "correct-horse-battery"
LOGIN = {
    "name": "main",
    "bootstrap_servers": "127.0.0.1:9093",
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "SCRAM-SHA-512",
    "sasl_username": "shop",
}


def errors(client, address, data):
    response = client.post(address, data)
    return response.context["adminform"].form.errors if response.status_code == 200 else {}


@pytest.fixture(autouse=True)
def _own_tokens(monkeypatch):
    """Keeps each test's tokens and providers apart, and stops Amazon's library from asking for EC2 metadata."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("exchange.kafka.oauth._recent", {})
    with patch.dict(providers):
        yield


@pytest.fixture
def secured(db):
    """A cluster with a password. Nothing connects to it."""
    return Cluster.objects.create(**LOGIN, sasl_password=PASSWORD)
