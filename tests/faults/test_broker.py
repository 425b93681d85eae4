"""A private broker that stalls, refuses and restarts, behind a proxy that holds requests up."""

import datetime as dt
import threading

import pytest
from confluent_kafka.admin import AdminClient
from django.core.management import call_command

from exchange.api import publish
from exchange.handlers import NULL
from exchange.kafka.producer import Producer
from exchange.models import Event, LoggedChange, Registration, UnconfirmedSend
from exchange.outgoing import run as runs
from exchange.outgoing.exporter import export
from scripts.servers import Kafka
from tests.export.test_runs import Prefixed, categories
from tests.faults.proxy import Proxy
from tests.faults.scenes import (
    afters,
    assert_in_step,
    assert_log_is_whole,
    cut_the_lock,
    kill,
    let_deadlines_pass,
    name_it,
    names,
    start_run,
    status,
)
from tests.sample.models import Category, Product
from tests.support import wait_until

pytestmark = [pytest.mark.kafka, pytest.mark.once]

TIMEOUT = 2


@pytest.fixture(scope="module")
def private():
    broker = Kafka()
    with Proxy(broker.port) as proxy:
        broker.settings["advertised.listeners"] = f"PLAINTEXT://{proxy.address}"
        with broker:
            yield broker, proxy


@pytest.fixture(scope="module")
def bootstrap_servers(private):
    return private[1].address


@pytest.fixture(scope="module")
def kafka_admin(bootstrap_servers):
    with AdminClient({"bootstrap.servers": bootstrap_servers}) as admin:
        yield admin


@pytest.fixture
def broker(private, make_topic):
    yield private[0]
    private[0].start()


@pytest.fixture
def proxy(private, make_topic):
    yield private[1]
    private[1].release()


def time_out(rig, proxy):
    """Returns a run that has timed out on a request which the proxy still holds. Later requests overtake that one."""
    rig.set(timeout=TIMEOUT)
    proxy.catching = True
    # On a busy machine the time may be up before the request has left.
    run = wait_until(lambda: (run := export(rig.bus, started_by="test")) and proxy.caught and run)
    proxy.catching = False
    rig.set(timeout=30)
    return run


def overtake(rig, proxy):
    """The held "B" arrives after the next run's "A", and is the object's last message."""
    name_it("A")
    rig.export()
    proxy.release()
    wait_until(lambda: names(rig) == ["A", "A", "B"])


@pytest.fixture
def changed(make_bus):
    """A bus that has sent "A" and has "B" waiting."""
    rig = make_bus(Category, idempotent=True, threads=2)
    name_it("A")
    rig.export()
    name_it("B")
    return rig


def test_a_delivery_that_times_out_but_arrives_is_not_the_last_word(changed, proxy):
    doubtful = time_out(changed, proxy)
    assert (doubtful.status, doubtful.exported, changed.waiting()) == ("in_doubt", 0, 1)
    assert "timed out" in doubtful.error
    assert doubtful.unconfirmed_sends.get().deadline >= doubtful.started_at + dt.timedelta(seconds=2 * TIMEOUT)
    # However slowly the test runs, the held message arrives before its deadline.
    UnconfirmedSend.objects.update(deadline=Registration.NEVER)
    overtake(changed, proxy)

    let_deadlines_pass()
    changed.export()
    assert status(doubtful) == "failed"
    assert_in_step(changed)


@pytest.mark.postgres
def test_a_run_whose_lock_is_cut_while_it_sends_leaves_no_stale_message(changed, proxy):
    proxy.catching = True
    cut_off = start_run(changed)
    wait_until(lambda: proxy.caught)
    proxy.catching = False
    cut_the_lock()
    overtake(changed, proxy)

    assert (cut_off.result(60).status, cut_off.result().exported) == ("in_doubt", 0)
    changed.export()
    assert_in_step(changed)


def test_a_message_that_outlives_its_killed_run_is_not_the_last_word(changed, proxy, manage):
    proxy.catching = True
    process = manage("exchange_export", changed.bus.name)
    wait_until(lambda: proxy.caught)
    proxy.catching = False
    kill(process)
    overtake(changed, proxy)

    let_deadlines_pass()
    changed.export()
    assert_in_step(changed)


def test_a_change_that_arrives_late_is_not_the_last_word(make_log, proxy):
    rig = make_log(Category)
    name_it("A")
    rig.export()
    name_it("B")
    time_out(rig, proxy)
    UnconfirmedSend.objects.update(deadline=Registration.NEVER)
    for name in "CD":
        name_it(name)
        rig.export()
    proxy.release()
    wait_until(lambda: afters(rig) == list("ABCDB"))

    let_deadlines_pass()
    rig.export()
    assert afters(rig) == list("ABCDBD")
    assert_log_is_whole(rig, 4)


@pytest.mark.postgres
def test_no_batch_of_a_large_log_passes_one_that_an_outage_has_stopped(make_log, proxy, monkeypatch):
    monkeypatch.setattr(runs, "LARGE", 1)
    rig, threads, send = make_log((Category, {"batch_size": 4}), timeout=TIMEOUT), [], Producer.send
    categories(2)
    for number in range(19):
        Category.objects.update(name=number)

    def cut_off_the_third(*arguments):
        threads.append(threading.current_thread())
        proxy.catching = len(threads) == 3
        send(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Producer, "send", cut_off_the_third)
        rig.export(expect="in_doubt")
    assert (len(threads), threading.current_thread() in threads) == (3, False)
    assert (len(rig.records()), LoggedChange.objects.count()) == (8, 32)

    proxy.catching = False
    rig.set(timeout=30)
    UnconfirmedSend.objects.update(deadline=Registration.NEVER)
    rig.export()
    proxy.release()
    wait_until(lambda: len(rig.records()) > 40)
    let_deadlines_pass()
    rig.export()
    assert_log_is_whole(rig, 40)


def test_nothing_of_a_higher_order_leaves_before_the_lower_is_acknowledged(make_bus, proxy):
    rig = make_bus(Product, (Category, {"order": 0, "batch_size": 1}), handler=Prefixed, threads=3, name="shop")
    publish("shop", "paid", key="Event:1")
    Product.objects.create(pk=1, name="p")
    categories(3)
    time_out(rig, proxy)
    proxy.release()
    wait_until(rig.messages)
    assert (rig.waiting(), Event.objects.count()) == (4, 1)
    rig.export()
    assert [key for key, _ in rig.messages() if not key.startswith("Category")] == ["Product:1", "Event:1"]


def test_an_outage_uses_no_attempts_and_its_backlog_is_compacted(make_bus, broker, proxy, manage):
    rig = make_bus(Category, on_error="set_aside", max_attempts=1, idempotent=True, name="shop")
    other = make_bus(Category, continuous=False, paused=True)
    categories(20)
    publish("shop", NULL, key="event")
    time_out(rig, proxy)
    broker.stop()
    proxy.release()

    rig.set(timeout=1)
    for name in "ABC":
        Category.objects.update(name=name)
    assert rig.waiting() == 80
    assert "Nothing is lost" in rig.export(expect="failed").error
    assert (rig.waiting(), other.waiting()) == (20, 80)
    call_command("exchange_cleanup")
    assert other.waiting() == 20
    assert {row.attempts for model in (Registration, Event) for row in model.objects.all()} == {0}
    assert rig.statuses() == []

    # A worker that starts during the outage goes on by itself when the broker is back.
    rig.set(timeout=30)
    manage("exchange_worker")
    broker.start()
    wait_until(lambda: not rig.waiting() and not Event.objects.exists(), timeout=90)
    assert_in_step(rig)
