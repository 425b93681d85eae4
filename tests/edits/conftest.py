import io
import json

import pytest
from django.core.management import call_command

from exchange.models import Cluster, Source
from tests.admin.pages import bus_form, url


def stored_form(bus, *added, source=None, **fields):
    """The bus's page as a browser posts it, with `source` typed into its first source."""
    sources = [
        {"id": one.pk, "order": one.order} | {name: ", ".join(getattr(one, name)) for name in Source.NAME_LISTS}
        for one in bus.sources.all()
    ]
    sources[0] |= source or {}
    own = {"name": bus.name, "topic": bus.topic, "key_serde": bus.key_serde, "handler": bus.handler_id or ""}
    return bus_form(bus.cluster, *sources, *added, **own | fields)


@pytest.fixture
def idle_cluster(db):
    """A cluster that nothing connects to. A test that uses it needs no real commits, which are slow."""
    return Cluster.objects.create(name="idle", bootstrap_servers="127.0.0.1:1")


@pytest.fixture
def save(admin_client):
    """`save(bus, data)` confirms whatever the form asks, and gives the page with the question."""

    def post(obj, data, *remedies):
        question = admin_client.post(url(obj, "change"), data)
        answer = data | {"_reviewed": question.context["review"].tokens, "_remedy": remedies}
        assert admin_client.post(url(obj, "change"), answer).status_code == 302
        return question

    return post


@pytest.fixture
def apply(tmp_path):
    def run(*flags, **sections):
        (tmp_path / "exchange.json").write_text(json.dumps({"version": 1, **sections}))
        call_command("exchange_config", "apply", str(tmp_path / "exchange.json"), *flags, stdout=(out := io.StringIO()))
        return out.getvalue()

    return run
