"""The health checks, and the states of flows."""

import datetime as dt
import io
import json

import pytest
from confluent_kafka import Producer
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.utils import timezone

from exchange.capture import triggers
from exchange.models import Bus, Cluster, Heartbeat, Installation, Registration, Subscription, SubscriptionState
from exchange.monitoring.examination import examine
from exchange.monitoring.status import Status

pytestmark = pytest.mark.usefixtures("scheduler")


def ago(**span):
    return timezone.now() - dt.timedelta(**span)


def failing():
    return {check.kind: check.problem for check in Status().failing}


def statuses(*kinds):
    found = {check.kind: check.status for check in Status().checks}
    return [found[kind] for kind in kinds]


def test_slow_checks_are_unknown_until_made_and_that_is_not_a_failure(bus):
    assert statuses("cluster", "topic", "triggers") == ["unknown"] * 3
    assert failing() == {}


def test_a_silent_scheduler():
    Heartbeat.objects.update(seen_at=ago(minutes=3))

    assert failing() == {"scheduler": "qcluster gives no sign of life."}


def test_the_worker_is_missed_only_once_it_has_run_or_is_needed(bus):
    Bus.objects.update(continuous=True, schedule_minutes=1)
    assert failing() == {}
    Bus.objects.update(schedule_minutes=None)
    assert list(failing()) == ["worker"]
    Heartbeat.beat(Heartbeat.WORKER)
    assert failing() == {}

    Bus.objects.update(schedule_minutes=1)
    Heartbeat.objects.filter(name=Heartbeat.WORKER).update(seen_at=ago(minutes=3))
    assert list(failing()) == ["worker"]
    Bus.objects.update(continuous=False)
    assert failing() == {}


def test_a_flow_is_flowing_only_while_something_runs_it(bus):
    def state(**fields):
        Bus.objects.update(**fields)
        return Status().flows[0].state

    assert [state(continuous=False), state(continuous=True), state(schedule_minutes=1)] == [
        "manual",
        "unattended",
        "flowing",
    ]
    Heartbeat.objects.update(name=Heartbeat.WORKER)
    assert [state(continuous=True), state(continuous=False)] == ["flowing", "unattended"]


def test_a_copy_fails_and_leaves_kafka_alone(bus, monkeypatch):
    Installation.objects.update(environment="elsewhere")
    monkeypatch.setattr("exchange.monitoring.examination.probe", pytest.fail)

    examine()

    assert list(failing()) == ["copy_guard"]


@pytest.mark.parametrize("queue", ["registration", "event", "inbox"])
def test_the_oldest_item_is_held_to_its_flows_limit(bus, subscription, queue):
    rows = {"registration": bus.sources.get().registrations, "event": bus.events, "inbox": subscription.messages}[queue]
    rows.create(created_at=ago(minutes=9))
    assert failing() == {}

    rows.create(created_at=ago(minutes=11))
    assert failing() == {"age": "The oldest item has waited 11 min, and the limit is 10."}

    for model in (Bus, Subscription):
        model.objects.update(max_age=12)
    assert failing() == {}


def test_a_forgotten_pause_is_noticed_but_a_disabled_bus_is_not(bus):
    bus.events.create(created_at=ago(hours=1))

    Bus.objects.update(paused=True)
    assert '"groups" is paused' in failing()["age"]
    Bus.objects.update(enabled=False)
    assert failing() == {}


def test_dead_letters_and_objects_out_of_attempts(bus, subscription):
    for status in ("dead", "dead", "retrying", "discarded"):
        subscription.messages.create(status=status)
    for due_at in (Registration.NEVER, timezone.now()):
        bus.sources.get().registrations.create(attempts=1, due_at=due_at)

    assert [check.problem for check in Status().failing] == ["Out of attempts: 1.", "Dead letters: 2."]


def test_a_failed_run_counts_while_what_it_left_waits(bus):
    event = bus.events.create(created_at=ago(minutes=2))
    bus.runs.create(status="failed", error="No broker\nTraceback", finished_at=ago(minutes=1))
    assert failing() == {"export": "No broker"}

    event.delete()
    bus.events.create()
    assert failing() == {}


def test_a_receiving_error(subscription):
    SubscriptionState.objects.create(subscription=subscription, error="The group may not be read")

    assert failing() == {"receiving": "The group may not be read"}


@pytest.mark.kafka
def test_missing_topics_and_triggers(bus, topic, make_topic):
    Bus.objects.update(topic=f"{topic}.*")
    triggers.remove_all()
    examine()
    assert failing().keys() == {"topic", "triggers"}
    assert failing()["topic"] == f"Missing topics: {topic}.group."

    make_topic(f"{topic}.group")
    triggers.repair()
    examine()
    assert statuses("cluster", "topic", "triggers") == ["ok"] * 3


@pytest.mark.once
def test_an_unreachable_cluster_is_one_failure_and_none_while_paused(bus):
    Cluster.objects.update(bootstrap_servers="127.0.0.1:1")

    examine()

    assert list(failing()) == ["cluster"]
    assert statuses("topic") == ["unknown"]
    Cluster.objects.update(paused=True)
    assert failing() == {}


@pytest.mark.once
def test_lag_is_measured(subscription, topic, bootstrap_servers):
    Subscription.objects.update(topic=topic)
    with Producer({"bootstrap.servers": bootstrap_servers}) as producer:
        for _ in range(3):
            producer.produce(topic, b"1")

    examine()

    assert Status().as_json()["subscriptions"][0]["lag"] == 3


def test_the_command_reports_and_fails_when_unhealthy(bus, topic):
    Bus.objects.update(topic=topic)
    Group.objects.create(name="editors")
    call_command("exchange_status", "--json", stdout=(out := io.StringIO()))
    report = json.loads(out.getvalue())
    assert report["healthy"]
    assert {check["status"] for check in report["checks"]} == {"ok"}
    assert [(row["name"], row["state"], row["waiting"]) for row in report["buses"]] == [("groups", "manual", 1)]

    Registration.objects.update(created_at=ago(hours=1))
    with pytest.raises(CommandError, match="Unhealthy: 1 of") as failure:
        call_command("exchange_status", stdout=(out := io.StringIO()))
    assert failure.value.returncode == 1
    assert "groups  late   1" in out.getvalue()
    assert 'failing  Nothing waits too long (bus "groups")' in out.getvalue()
    assert "raise its limit" in out.getvalue()
