"""The fast path: PostgreSQL writes the JSON, and a large backlog's stages overlap."""

import gc
import threading
import time

import pytest

from exchange.capture.registering import register_keys
from exchange.db.outbox import PAGE_ROWS
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.models import MessageHash
from exchange.outgoing.batch import Entry
from exchange.outgoing.repeats import RepeatCheck
from tests.sample.models import Category, Product
from tests.support import wait_until
from tests.support.buses import sql

READERS = """
SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE datname = current_database() AND backend_type = 'client backend' AND relation = 'sample_product'::regclass
"""


@pytest.fixture
def all_are_large(monkeypatch):
    for module in ("feed", "run"):
        monkeypatch.setattr(f"exchange.outgoing.{module}.LARGE", 1)


def create(count):
    return [str(Category.objects.create(name="a").pk) for _ in range(count)]


def test_one_thread_keeps_its_order_while_stages_overlap(make_bus, all_are_large):
    rig = make_bus((Category, {"batch_size": 2}), idempotent=True)
    keys = create(300)
    assert rig.export().exported == 300
    assert [key for key, _ in rig.messages()] == keys
    assert rig.waiting() == 0


def test_a_sent_batch_does_not_wait_for_the_garbage_collector(make_bus):
    rig = make_bus(Category)
    create(3)
    gc.collect()
    gc.disable()
    try:
        assert rig.export().exported == 3
        assert not [found for found in gc.get_objects() if type(found) is Entry and found.topic == rig.bus.topic]
    finally:
        gc.enable()


@pytest.mark.postgres
def test_two_threads_may_store_the_first_hash_of_one_object(make_bus, monkeypatch):
    cancel, looked_up = RepeatCheck.cancel, threading.Event()

    def overtaken(self, source_id, batch, entries):
        if batch.forced:
            assert looked_up.wait(30)
        hashes = cancel(self, source_id, batch, entries)
        if not batch.forced:
            looked_up.set()
            wait_until(MessageHash.objects.exists)
        return hashes

    monkeypatch.setattr(RepeatCheck, "cancel", overtaken)
    rig = make_bus(Category, idempotent=True, threads=2)
    keys, source_id = create(1), rig.bus.sources.get().pk
    for _ in range(PAGE_ROWS - 1):  # "Send again" then comes on the queue's second page.
        register_keys(source_id, keys)
    register_keys(source_id, keys, forced=True)
    assert rig.export().exported == 2


def test_a_failure_among_joined_batches_loses_nothing(make_bus, all_are_large):
    rig = make_bus((Product, {"batch_size": 2}))
    rows = [Product.objects.create(name="x" * (2_000_000 if n == 20 else 1)) for n in range(200)]
    run = rig.export(expect="failed")
    assert (run.failed, run.exported + rig.waiting()) == (1, 200)
    Product.objects.filter(pk=rows[20].pk).update(name="small")
    rig.export()
    assert len(rig.state()) == len(rig.messages()) == 200


def test_a_batch_hook_still_sees_its_own_batches_in_one_thread(make_bus, all_are_large):
    seen = []

    class Watching(ExportHandler):
        def before_batch(self, batch):
            seen.append((len(batch.changes), threading.current_thread()))

    rig = make_bus((Category, {"batch_size": 2}), handler=Watching)
    create(20)
    rig.export()
    assert seen == [(2, threading.current_thread())] * 10


class InPython(ExportHandler):
    def before_object(self, change):
        pass


@pytest.mark.parametrize("handler", [None, InPython])
def test_large_rows_go_in_parts_and_in_order(make_bus, all_are_large, monkeypatch, handler):
    monkeypatch.setattr("exchange.outgoing.reading.MAX_BYTES", 30_000)
    sizes, send = [], Producer.send

    def measure(self, records, *rest):
        sizes.append(sum(len(record.value) for record in records))
        send(self, records, *rest)

    monkeypatch.setattr(Producer, "send", measure)
    rig = make_bus((Product, {"batch_size": 3}), handler=handler, idempotent=True)
    rows = Product.objects.bulk_create(Product(name="x" * (20_000 if n > 30 else 1)) for n in range(90))
    run = rig.export()
    assert [key for key, _ in rig.messages()] == [str(row.pk) for row in rows]
    assert (run.total, run.exported, rig.waiting()) == (90, 90, 0)
    assert max(sizes) < 60_000


@pytest.mark.postgres
@pytest.mark.parametrize("count", [1, 4], ids=["whole", "in parts"])
def test_no_table_is_locked_while_the_last_batch_waits_for_kafka(make_bus, monkeypatch, count):
    monkeypatch.setattr("exchange.outgoing.reading.MAX_BYTES", 30_000)
    locks, send = [], Producer.send

    def look(self, *arguments):
        locks.append(sql(READERS))
        send(self, *arguments)

    monkeypatch.setattr(Producer, "send", look)
    rig = make_bus(Product)
    Product.objects.bulk_create(Product(name="x" * 20_000) for _ in range(count))
    assert rig.export().exported == count
    assert (len(locks) > 1, any(locks)) == (count > 1, False)


@pytest.mark.postgres
def test_waiting_for_the_batch_before_does_not_count_against_the_time_out(make_bus, all_are_large, monkeypatch):
    cancel = RepeatCheck.cancel

    def slow_at_first(self, source_id, batch, entries):
        if keys[0] in batch.keys:
            time.sleep(2.5)
        return cancel(self, source_id, batch, entries)

    monkeypatch.setattr(RepeatCheck, "cancel", slow_at_first)
    rig = make_bus((Category, {"batch_size": 1}), timeout=2)
    keys = create(30)
    rig.export()
    assert [key for key, _ in rig.messages()] == keys
