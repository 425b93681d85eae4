"""A real schema registry. Tests share it, so each needs subjects of its own."""

import os

import pytest

from scripts.servers.registry import Registry
from tests.support.servers import installed


@pytest.fixture(scope="session")
def registry_url():
    if url := os.environ.get("SCHEMA_REGISTRY_URL"):
        yield url
    else:
        with installed(Registry) as registry:
            yield registry.url
