"""Real processes, killed in mid-work."""

import signal
from collections import defaultdict

import pytest
from django.utils import timezone
from django_q.models import Schedule
from django_q.scheduler import scheduler

from exchange.api import enqueue
from exchange.incoming.positions import state_of
from exchange.incoming.requests import request_import
from exchange.incoming.rewinding import rewind
from exchange.models import Claim, LeaseRow
from tests.sample.models import Stock
from tests.support.buses import sql
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.once, pytest.mark.kafka]


@pytest.mark.postgres
@pytest.mark.timeout(400)
def test_ten_thousand_orders_survive_killed_workers(make_feed, make_topic, make_handler, command, tmp_path):
    slow = tmp_path / "slow"
    handler = make_handler("effects", slow_while=str(slow))
    topic = make_topic(partitions=6)
    by_key = make_feed(handler, topic, mode="key_shared", name="key")
    serial = make_feed(handler, topic, mode="failover", name="all")
    producer = by_key._producer()
    for n in [*range(10_000), *range(0, 10_000, 50)]:  # Some are sent twice.
        producer.produce(topic, b'{"n": %d}' % n, f"k{n % 200}", headers={"ce_source": "shop", "ce_id": str(n)})
    assert producer.flush(30) == 0

    def last_by(feed):
        rows = Stock.objects.filter(warehouse__startswith=feed.subscription.name)
        return rows.values_list("quantity", flat=True).last()

    workers = {worker.pid: worker for worker in (command("exchange_worker") for _ in range(3))}
    for done in (500, 5000, 10_000):
        wait_until(lambda done=done: Stock.objects.count() > done and last_by(serial) in workers, 150)
        slow.touch()
        wait_until(Claim.objects.filter(subscription=serial.subscription).exists)
        victim = workers.pop(last_by(serial))
        victim.kill()
        # A standby has to take over, since the killed worker's replacement is started only afterwards.
        wait_until(lambda: last_by(serial) in workers, 15)
        replacement = command("exchange_worker")
        workers[replacement.pid] = replacement
        slow.unlink()

    for feed in (by_key, serial):
        wait_until(lambda feed=feed: feed.messages().filter(status="processed").count() == 10_000, 150)
    for worker in workers.values():
        worker.terminate()
    assert all(worker.wait(60) in (0, -signal.SIGTERM) for worker in workers.values())
    for feed in (by_key, serial):
        effects = feed.effects()
        assert sorted(effects) == list(range(10_000))
        lanes = defaultdict(list)
        for n in effects:
            lanes[n % 200].append(n)
        assert all(numbers == sorted(numbers) for numbers in lanes.values())
    assert serial.effects() == [int(n) for n in serial.messages().values_list("message_id", flat=True)]
    assert Stock.objects.filter(warehouse__startswith="key").values("quantity").distinct().count() > 3


def test_a_message_that_kills_its_process_ends_dead_and_alone(make_queue, command):
    feed = make_queue(name="q", max_attempts=2, retry_delay=0)
    for n in range(5):
        enqueue("q", {"n": n, "kill": n == 2}, key="a")
    exits = [command("exchange_consume", "q").wait(60) for _ in range(4)]
    assert exits == [-signal.SIGKILL] * 3 + [0]
    assert feed.effects() == [0, 1, 3, 4]
    assert list(feed.messages().values_list("attempts", flat=True)) == [0, 0, 2, 0, 0]
    assert "The process died" in feed.messages().get(status="dead").text


@pytest.mark.postgres
def test_a_worker_follows_rewinds_pauses_and_a_lost_database(make_feed, make_queue, command):
    feed, queue = make_feed(), make_queue(name="q")
    worker = command("exchange_worker")
    feed.send(("a", {"n": 1}), ("a", {"n": 2}))
    enqueue("q", {"n": 9}, key="a")
    wait_until(lambda: (feed.effects(), queue.effects()) == ([1, 2], [9]))
    rewind(feed.subscription)
    wait_until(lambda: feed.effects() == [1, 2, 1, 2])
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    sql(f"SELECT pg_terminate_backend(pid) {others}")
    feed.send(("a", {"n": 3}))
    wait_until(lambda: feed.effects() == [1, 2, 1, 2, 3])
    feed.set(processing_paused=True)
    wait_until(lambda: not LeaseRow.objects.filter(role="processing", flow_id=feed.subscription.pk).exists())
    feed.send(("a", {"n": 4}))
    wait_until(lambda: feed.statuses()[-1] == "new")
    worker.terminate()
    assert worker.wait(30) == 0
    assert feed.statuses()[-1] == "new"


def test_the_button_and_the_schedule_run_through_a_real_qcluster(make_feed, command):
    asked, scheduled = make_feed(schedule_minutes=None), make_feed()
    for feed in (asked, scheduled):
        feed.send(("a", {"n": 1}))
    request_import(asked.subscription)
    Schedule.objects.update(next_run=timezone.now())
    scheduler()  # A qcluster would call the scheduler only after 30 s. The test of export's schedules covers that.
    command("qcluster")
    wait_until(lambda: state_of(asked.subscription).finished_at, 60)
    assert state_of(asked.subscription).result == {"received": 1, "counts": {"processed": 1}, "notes": []}
    wait_until(lambda: scheduled.effects() == [1])
