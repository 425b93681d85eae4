"""No screen says that all is well when it is not, or is not known."""

import datetime as dt
import signal
import threading

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from exchange import handlers
from exchange.admin.outgoing.obstacles import obstacle_of
from exchange.api import publish
from exchange.incoming.drain import consume
from exchange.models import (
    Bus,
    CheckState,
    Event,
    Handler,
    Heartbeat,
    OutgoingMessage,
    Overview,
    Registration,
    Source,
    Subscription,
    SubscriptionState,
    Trace,
)
from exchange.monitoring.check import Check
from exchange.outgoing.exporter import export
from exchange.outgoing.resend import resend, retry
from exchange.worker import supervisor
from tests.admin.pages import text, url
from tests.support.waiting import wait_until


@pytest.fixture
def scrape(client, settings):
    settings.EXCHANGE = getattr(settings, "EXCHANGE", {}) | {"MONITORING_TOKEN": "token"}
    return lambda path: client.get(path, headers={"Authorization": "Bearer token"})


def test_old_results_expire_and_show_their_age(admin_client, scrape, scheduler, bus, subscription):
    now = timezone.now()
    for check in (("cluster", bus.cluster), ("topic", bus), ("topic", subscription), ("triggers", bus)):
        Check(*check, "").store(now)
    SubscriptionState.objects.create(
        subscription=subscription, lag=[{"topic": "t", "partition": 0, "lag": 0}], lag_at=now
    )
    page, metrics = text(admin_client.get(url(Overview))), scrape("/metrics").text
    assert all(["Healthy" in page, "Reachable" in page, 'check="cluster"' in metrics, "exchange_lag{" in metrics])

    CheckState.objects.update(checked_at=now - dt.timedelta(minutes=5))
    SubscriptionState.objects.update(lag_at=now - dt.timedelta(minutes=5))

    page, metrics, health = text(admin_client.get(url(Overview))), scrape("/metrics").text, scrape("/health").json()
    assert not any(["Healthy" in page, "Reachable" in page, 'check="cluster"' in metrics, "exchange_lag{" in metrics])
    assert "Not checked: test · last checked 5" in page
    (cluster,) = (check for check in health["checks"] if check["check"] == "cluster")
    assert (cluster["status"], cluster["age_seconds"] >= 300) == ("unknown", True)
    assert health["subscriptions"][0]["lag"] is None
    assert "LagUnknown" in text(admin_client.get(url(subscription, "change")))


@pytest.mark.once
@pytest.mark.parametrize(("command", "name"), [("exchange_worker", Heartbeat.WORKER), ("qcluster", Heartbeat.QCLUSTER)])
def test_a_process_that_stops_says_so_at_once_but_not_for_others(transactional_db, manage, command, name):
    process = manage(command)
    wait_until(lambda: Heartbeat.alive(name))
    Heartbeat.beat(name, "elsewhere")

    process.send_signal(signal.SIGTERM)
    process.wait(60)

    assert Heartbeat.alive(name)
    Heartbeat.stop(name, "elsewhere")
    assert not Heartbeat.alive(name)


def test_a_worker_stops_while_the_database_does_not_answer(transactional_db, monkeypatch, caplog):
    worker, answers, ended = supervisor.Supervisor(), threading.Event(), threading.Event()

    def hang():
        worker.stop.set()
        answers.wait(30)

    monkeypatch.setattr(worker, "_tick", hang)
    monkeypatch.setattr(worker, "_sign_off", ended.set)
    monkeypatch.setattr(supervisor, "_SIGNING_OFF", 0)

    worker.serve()

    assert (ended.is_set(), "stops without waiting" in caplog.text) == (False, True)
    answers.set()
    assert ended.wait(30)


def test_what_flows_share_is_read_once(scrape, scheduler, subscription):
    def reads():
        with CaptureQueriesContext(connection) as queries:
            assert scrape("/health").status_code == 200
        return sum("exchange_incomingmessage" not in query["sql"] for query in queries)

    reads()  # The first call creates the installation's row.
    for_one = reads()
    for name in "abc":
        Subscription.objects.create(name=name, cluster=subscription.cluster, topic=name, handler=subscription.handler)

    assert reads() == for_one


def test_why_receiving_failed_is_withheld_like_any_cause(admin_client, staff, subscription):
    SubscriptionState.objects.create(subscription=subscription, error="DataError: no room for hunter2")

    assert "hunter2" in text(admin_client.get(url(subscription, "change")))
    assert "hunter2" not in text(staff().get(url(subscription, "change")))


def test_a_handler_in_use_keeps_its_direction(admin_client, bus, subscription, monkeypatch):
    monkeypatch.setitem(handlers.registry.classes, "plain", handlers.ExportHandler)
    exporting = Handler.objects.create(name="plain", implementation="plain")
    Bus.objects.update(handler=exporting)

    def edit(handler, implementation):
        form = {"name": handler.name, "implementation": implementation, "parameters": "{}"}
        return admin_client.post(url(handler, "change"), form)

    assert "These subscriptions need an import handler: stock." in text(edit(subscription.handler, "plain"))
    assert "These buses need an export handler: groups." in text(edit(exporting, "stock"))
    Bus.objects.update(handler=None)
    assert edit(exporting, "stock").status_code == 302


@pytest.mark.parametrize(
    ("kind", "rows", "change", "cause"),
    [
        ("subscription", Handler.objects, {"implementation": "gone"}, "No handler is registered"),
        ("subscription", Handler.objects, {"implementation": "models", "parameters": {"no": 1}}, "It cannot start"),
        ("subscription", Subscription.objects, {"value_serde": "gone"}, "No serde is registered"),
        ("bus", Source.objects, {"fields": ["dropped"]}, 'has no "dropped"'),
    ],
)
def test_a_flow_that_cannot_start_is_failing(request, admin_client, scrape, scheduler, kind, rows, change, cause):
    flow = request.getfixturevalue(kind)
    rows.update(**change)

    page = text(admin_client.get(url(flow, "change")))

    assert ("StateFailing" in page, cause in page) == (True, True)
    assert [check["check"] for check in scrape("/health").json()["checks"] if check["problem"]] == ["setup"]


def test_an_idle_flow_whose_cluster_is_lost_is_failing(admin_client, bus):
    Check("cluster", bus.cluster, "No broker answers.").store(timezone.now())

    page = text(admin_client.get(url(bus, "change")))

    assert ("StateFailing" in page, "No broker answers." in page) == (True, True)


def test_a_handler_that_cannot_be_made_fails_until_it_can(admin_client, make_handler):
    class Fussy(handlers.ImportHandler):
        def __init__(self):
            raise KeyError("LEDGER_URL")

    queue = Subscription.objects.create(name="local", handler=make_handler(Fussy))
    with pytest.raises(KeyError):
        consume(queue)
    assert "Nothing can be processed. KeyError: 'LEDGER_URL'" in text(admin_client.get(url(queue, "change")))

    del Fussy.__init__
    consume(queue)
    assert "Failing" not in text(admin_client.get(url(queue, "change")))


@pytest.mark.once
def test_an_event_that_cannot_be_sent_says_why(admin_client, make_bus):
    rig = make_bus()
    publish(rig.bus.name, "x" * 2_000_000, key="7")
    publish(rig.bus.name, "small", key="7")
    first, second = Event.objects.order_by("pk")
    rig.export("failed")

    for address in (url(Event), url(first, "change"), url(Trace) + "?q=7"):
        page = text(admin_client.get(address))
        assert ("Cannot be sent" in page, "Kafka refused the event" in page) == (True, True)

    untried = rig.bus.events.create(created_at=timezone.now() + dt.timedelta(seconds=1), content_type="")
    assert "Cannot be sent" not in text(admin_client.get(url(untried, "change")))

    rig.set(on_error="set_aside")
    export(rig.bus, started_by="test")
    assert "An earlier event of its key is set aside." in text(admin_client.get(url(second, "change")))
    rig.set(paused=True)
    assert "is paused" in text(admin_client.get(url(second, "change")))


def test_one_query_finds_the_listed_events_that_are_held(admin_client, make_bus):
    ours, theirs = make_bus().bus, make_bus().bus

    def add(bus=ours, **fields):
        return bus.events.create(content_type="", **{"key": b"7", **fields})

    add()
    for key in (b"7", b"", None):
        add(key=key, attempts=1, due_at=timezone.now() + dt.timedelta(days=1))
    held = [add(), add(key=b"")]
    add(key=b"8"), add(key=None), add(topic_suffix="other"), add(theirs)

    with CaptureQueriesContext(connection) as queries:
        listed = admin_client.get(url(Event)).context["cl"].result_list
    assert {event for event in listed if obstacle_of(event)} == set(held)
    assert sum('"key"' in query["sql"].partition(" WHERE ")[2] for query in queries) == 1


@pytest.mark.parametrize(
    "again", [lambda: retry(Registration.objects.all()), lambda: resend(OutgoingMessage.objects.all())]
)
def test_an_object_that_is_tried_again_is_listed_once(admin_client, bus, again):
    bus.sources.get().registrations.create(key="7", attempts=5, due_at=Registration.NEVER)
    bus.messages.create(run_id=0, model="auth.Group", key="7", status="export_failed")

    assert again() == 1

    listed = admin_client.get(url(Registration)).context["cl"].result_list
    assert [(row.key, row.attempts, row.forced) for row in listed] == [("7", 0, True)]
