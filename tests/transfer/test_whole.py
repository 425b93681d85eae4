"""The whole configuration in one file, as exchange_config writes and applies it."""

import io
import json

import pytest
from django.core.management import CommandError, call_command

from exchange.api import publish
from exchange.models import Bus, Cluster, Event, Registration, Source, Subscription
from exchange.models.subscription import GROUP_PREFIX
from exchange.transfer.whole import configuration_text
from tests.sample.models import Tag
from tests.transfer.conftest import wipe

SMALL = {
    "version": 1,
    "clusters": [{"name": "main", "bootstrap_servers": "127.0.0.1:9092"}],
    "buses": [{"name": "tags", "cluster": "main", "topic": "tags"}],
    "sources": [{"bus": "tags", "model": "sample.Tag"}],
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "exchange.json"


@pytest.fixture
def apply(db, file):
    def run(content, *options):
        file.write_text(json.dumps(content))
        call_command("exchange_config", "apply", file, *options, stdout=(out := io.StringIO()))
        return out.getvalue()

    return run


def test_written_and_applied(configured, file):
    call_command("exchange_config", "write", file)
    written = file.read_text(encoding="utf-8")
    wipe()
    call_command("exchange_config", "apply", file)

    assert configuration_text() == written
    assert Source.objects.count() == 2
    for private in ("hunter2", "gAAAAA", "sasl_password", "paused", configured.uid.hex[:8], GROUP_PREFIX):
        assert private not in written
    assert '"chosen"' in written


def test_a_second_time_changes_nothing(apply):
    assert apply(SMALL).startswith('add cluster "main"\nadd bus "tags"\nadd source "tags: sample.Tag"')
    assert apply(SMALL) == "The file is applied.\n"


def test_a_dry_run_changes_nothing(apply):
    assert 'add bus "tags"' in apply(SMALL, "--dry-run")
    assert not Cluster.objects.exists()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"version": 2}, "reads version 1"),
        ({"busses": []}, "unknown section 'busses'"),
        ({"buses": {}}, 'In "buses": Expected a JSON list'),
        ({"subscriptions": [{"name": "s", "handler": "none"}]}, 'subscription "s": handler: There is no handler'),
        ({"sources": [*SMALL["sources"], {"bus": "tags", "model": "sample.Order"}]}, "would share a topic"),
    ],
)
def test_a_fault_in_any_section_stops_all(apply, edit, cause):
    with pytest.raises(CommandError, match=cause):
        apply(SMALL | edit)
    assert not Cluster.objects.exists()


def test_the_end_state_is_what_counts(apply):
    apply(SMALL)
    swapped = SMALL | {"sources": [{"bus": "tags", "model": "sample.Order"}]}

    with pytest.raises(CommandError, match="would share a topic"):
        apply(swapped)
    assert 'delete source "tags: sample.Tag"' in apply(swapped, "--prune")
    assert [source.model for source in Source.objects.all()] == ["sample.Order"]


def test_pruning_keeps_to_the_files_sections_and_to_what_is_unused(configured, apply):
    with pytest.raises(CommandError, match="still use it: stock, Каталог"):
        apply({"version": 1, "clusters": []}, "--prune")

    apply({"version": "1", "subscriptions": []}, "--prune")
    assert (Subscription.objects.count(), Bus.objects.count()) == (0, 1)


def test_migrate_and_flush_apply_the_named_file(transactional_db, settings, file):
    file.write_text(json.dumps(SMALL))
    settings.EXCHANGE = {"CONFIGURATION_FILE": file}

    for command in ("migrate", "flush"):
        call_command(command, interactive=False, verbosity=0)
        publish("tags", {"n": 1})
        Tag.objects.create(name=command)
        assert (Event.objects.count(), Registration.objects.count()) == (1, 1)


@pytest.mark.once
def test_migrate_fails_without_the_file(transactional_db, settings, file):
    settings.EXCHANGE = {"CONFIGURATION_FILE": file}

    with pytest.raises(CommandError, match=r"CONFIGURATION_FILE.*Cannot read"):
        call_command("migrate", verbosity=0)


def test_a_file_may_keep_a_topic_that_is_not_mapped_but_not_make_one(apply):
    def handlers(topic):
        parameters = {"topics": {topic: {"model": "sample.Tag"}}}
        return {"version": 1, "handlers": [{"name": "h", "implementation": "models", "parameters": parameters}]}

    def subscriptions(**fields):
        return {"version": 1, "subscriptions": [{"name": "s", "cluster": "main", "handler": "h", **fields}]}

    apply({"clusters": SMALL["clusters"]} | handlers("tags") | subscriptions(topic="tags"))
    for content in (handlers("labels"), subscriptions(topic="labels")):
        with pytest.raises(CommandError, match="maps no model"):
            apply(content)
    apply(handlers("labels") | subscriptions(topic="labels"))
    Subscription.objects.update(topic="old")
    apply(subscriptions(topic="old", max_attempts=2))
    assert Subscription.objects.get().max_attempts == 2
