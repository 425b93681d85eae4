"""What the first release accepted still loads from a file or from code, although the forms refuse it."""

import datetime as dt
import json
from unittest.mock import Mock

import pytest
from django.core.management import CommandError
from django.utils import timezone
from django_q import scheduler
from django_q.models import Schedule

from exchange.models import Bus, Source, Subscription
from exchange.transfer.whole import unknown_names
from tests.sample.models import Category

CLUSTERS = [{"name": "main", "bootstrap_servers": "127.0.0.1:1"}]


def bus(name, topic, **fields):
    return {"name": name, "cluster": "main", "topic": topic, **fields}


def test_a_file_with_every_such_fault_loads_with_warnings(db, apply, tmp_path):
    topics = {"tags": {"model": "sample.Tag"}}
    said = apply(
        clusters=CLUSTERS,
        handlers=[{"name": "h", "implementation": "models", "parameters": {"topics": topics}}],
        buses=[
            bus("one", "shared", schedule_cron="0 0 1 1 * 0 2070"),
            bus("two", "shared", schedule_cron="0 0 1 1 * 0 2020"),
            bus("long", "t" * 242 + "*"),
            bus("longest", "u" * 249 + "*"),
        ],
        sources=[
            {"bus": "one", "model": "sample.Category", "exclude": ["id", "name"]},
            {"bus": "two", "model": "sample.Product"},
            {"bus": "long", "model": "sample.Category"},
        ],
        subscriptions=[{"name": "s", "cluster": "main", "topic": "labels", "handler": "h"}],
    )

    warnings = [line for line in said.splitlines() if line.startswith("note: Warning")]
    for fault in ("a year", "no field", "would overwrite", "250 characters", "A topic name has", "maps no model"):
        assert any(fault in line for line in warnings), fault
    assert (Bus.objects.filter(paused=False).count(), Source.objects.count(), Subscription.objects.count()) == (4, 3, 1)
    assert unknown_names(tmp_path / "exchange.json") == []


def test_such_a_fault_hides_no_other(db, apply):
    with pytest.raises(CommandError, match="threads"):
        apply(clusters=CLUSTERS, buses=[bus("one", "t", schedule_cron="0 0 1 1 * 0 2070", threads=99)])
    with pytest.raises(CommandError, match="not a usable cron"):
        apply(clusters=CLUSTERS, buses=[bus("one", "t", schedule_cron="0 0 1 1 * 0 never")])


def test_a_scheduler_pass_survives_a_year_that_has_ended(db, apply, monkeypatch):
    apply(clusters=CLUSTERS, buses=[bus("one", "t", schedule_cron="0 0 1 1 * 0 2020")])
    Schedule.objects.create(name="the host's", func="math.floor", schedule_type=Schedule.DAILY)
    Schedule.objects.update(next_run=timezone.now() - dt.timedelta(minutes=1))
    monkeypatch.setattr(scheduler, "close_old_django_connections", Mock())  # It would end the test's transaction.

    scheduler.scheduler()

    passed = Schedule.objects.filter(next_run__gt=timezone.now()).values_list("func", flat=True)
    assert {"math.floor", "exchange.tasks.export_bus"} <= set(passed)


def test_code_may_send_only_keys(make_bus):
    rig = make_bus((Category, {"exclude": ["id", "name"]}))
    Category.objects.create(pk=1, name="tea")

    rig.export()

    assert rig.state() == {"1": {}}


def test_migrate_accepts_a_row_that_leaves_its_embeds_as_they_are_stored(tmp_path):
    row = {"bus": "one", "model": "sample.Category", "exclude": ["products.price"]}
    (file := tmp_path / "exchange.json").write_text(json.dumps({"version": 1, "sources": [row]}))

    assert unknown_names(file) == []
