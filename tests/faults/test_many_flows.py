"""One worker serves any number of flows on a few connections, and serves them fairly."""

import threading

import pytest

from exchange.api import enqueue, publish
from exchange.handlers import ExportHandler
from exchange.models import ExportRun, JournalRow
from exchange.outgoing import events, pipeline
from tests.export.test_runs import categories
from tests.faults.scenes import assert_in_step, name_it
from tests.sample.models import Category, Tag
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

OTHER_SESSIONS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


def test_sixty_buses_and_their_subscriptions_share_ten_connections(
    make_bus, make_feed, make_queue, make_handler, make_topic, worker, tmp_path
):
    topic, incoming = make_topic(partitions=1), make_topic(partitions=1)
    rigs = [make_bus(Category, topic=topic, threads=4) for _ in range(60)]
    gated = make_handler("gated", folder=str(tmp_path))
    stuck = make_bus((Tag, {"batch_size": 1}), handler=gated, threads=16, time_limit=600)
    feeds = [make_feed(topic=incoming) for _ in range(9)]
    queues = [make_queue() for _ in range(9)]
    Tag.objects.bulk_create(Tag() for _ in range(20))
    counts = []

    def all_have_flowed():
        counts.append(sql(OTHER_SESSIONS)[0][0])
        return JournalRow.objects.count() == len(rigs) and all(flow.effects() == [1] for flow in feeds + queues)

    worker()
    try:
        wait_until(lambda: list(tmp_path.iterdir()))
        name_it("A")
        feeds[0].send(("a", {"n": 1}))
        for queue in queues:
            enqueue(queue.subscription.name, {"n": 1}, key="a")
        wait_until(all_have_flowed, 120)
        assert stuck.waiting() == 20
    finally:
        (tmp_path / "open").touch()
    wait_until(lambda: not stuck.waiting())
    assert max(counts) <= 10
    assert len(rigs[0].records()) == 60
    assert not ExportRun.objects.exclude(error="").exists()


@pytest.fixture
def one_snapshot(settings, monkeypatch):
    """The pool allows one snapshot at a time, and a run gives way to a waiting bus after any batch."""
    settings.EXCHANGE = {"WORKER_CONNECTIONS": 5}
    monkeypatch.setattr(pipeline, "_TIME_SLICE", 0)


def test_a_long_run_gives_way_to_a_bus_that_waits_for_a_snapshot(make_bus, one_snapshot, worker):
    started, served = threading.Event(), threading.Event()

    class Slow(ExportHandler):
        def before_batch(self, batch):
            started.set()
            served.wait(0.2)

    long, short = make_bus((Category, {"batch_size": 1}), handler=Slow), make_bus(Tag)
    categories(100)
    worker()
    assert started.wait(30)
    Tag.objects.create()
    wait_until(short.statuses)
    assert long.waiting() > 1
    served.set()
    wait_until(lambda: not long.waiting())
    assert [key for key, _ in long.messages()] == [str(pk) for pk in range(1, 101)]
    assert_in_step(long)


def test_a_long_run_of_events_gives_way_too(make_bus, one_snapshot, worker, monkeypatch):
    monkeypatch.setattr(events, "_PAGE", 1)
    long, short = make_bus(name="orders"), make_bus(Tag)
    for number in range(300):
        publish("orders", number, key="a")
    worker()
    wait_until(long.statuses)
    Tag.objects.create()
    wait_until(lambda: not long.bus.events.exists() and short.statuses())
    assert JournalRow.objects.latest("pk").bus_id == long.bus.pk
    assert [value for _, value in long.messages()] == list(range(300))
