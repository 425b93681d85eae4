"""The tuned path: PostgreSQL writes the JSON, and a large backlog's stages overlap."""

import threading

import pytest

from exchange.handlers import ExportHandler
from tests.sample.models import Category, Product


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
