"""An import handler that does not return, and an importer that freezes: each message still counts once."""

import signal
import subprocess
import threading

import pytest

from exchange.api import enqueue
from exchange.kafka.consumer import GroupConsumer
from exchange.models import Attempt, Claim
from tests.faults.scenes import freeze, let_leases_expire
from tests.support import wait_until
from tests.support.buses import sql

GIVEN_UP = "did not return within 1 s"


@pytest.fixture
def gate(tmp_path):
    """The path of a file that appears when a handler starts to wait."""
    return tmp_path / "gate"


def fill(gate):
    for n in range(4):
        enqueue("q", {"n": n, "gate": str(gate) if n == 0 else ""}, key="a")


def test_the_worker_gives_a_hung_handler_up_and_tries_again(make_queue, gate, worker):
    feed = make_queue(name="q", time_limit=1, retry_delay=0)
    fill(gate)
    before = set(threading.enumerate())
    worker()
    try:
        wait_until(gate.exists)
        [hung] = [thread for thread in set(threading.enumerate()) - before if thread.name == "Processing of q"]
        wait_until(lambda: feed.statuses() == ["processed"] * 4)
    finally:
        gate.with_name("open").touch()
    hung.join(30)
    assert (feed.effects(), hung.is_alive()) == ([0, 1, 2, 3], False)
    assert GIVEN_UP in Attempt.objects.get().text


def test_the_command_ends_and_says_why(make_queue, gate, command):
    feed = make_queue(name="q", time_limit=1, retry_delay=0)
    fill(gate)
    process = command("exchange_consume", "q", stderr=subprocess.PIPE)
    assert GIVEN_UP in process.communicate(timeout=60)[1]
    assert (process.returncode, feed.effects(), Claim.objects.exists()) == (1, [], False)
    feed.set(time_limit=60)
    feed.consume()
    assert feed.effects() == [0, 1, 2, 3]


@pytest.mark.postgres
@pytest.mark.parametrize("mode", ["failover", "key_shared"])
def test_a_standby_replaces_a_frozen_importer(make_queue, gate, command, worker, mode):
    feed = make_queue(name="q", mode=mode)
    fill(gate)
    frozen = command("exchange_worker")
    wait_until(gate.exists)
    freeze(frozen)
    gate.with_name("open").touch()
    let_leases_expire()
    worker()
    wait_until(lambda: feed.statuses() == ["processed"] * 4, 60)
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    assert frozen.wait(30) == 0
    assert feed.effects() == [0, 1, 2, 3]


@pytest.mark.postgres
def test_a_receiver_that_freezes_while_it_finds_its_start_keeps_no_other_out(make_feed, monkeypatch):
    feed, ends, held = make_feed(), GroupConsumer.ends, []

    def look(*arguments):
        held.extend(sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"))
        return ends(*arguments)

    feed.send(("a", {"n": 1}))
    feed.set(start="latest", group_id=feed.subscription.topic)
    monkeypatch.setattr(GroupConsumer, "ends", look)
    feed.consume()
    assert (held, feed.effects()) == ([], [])
