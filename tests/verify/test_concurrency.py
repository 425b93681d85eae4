"""Verifying a bus while it is being written to, exported or edited."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

from exchange.outgoing.exporter import export
from exchange.verify.comparison import BusComparison
from exchange.verify.owners import Owners
from exchange.verify.verifying import verify
from tests.sample.models import Category, Product
from tests.support.waiting import wait_until
from tests.verify.findings import check, delete, lose_changes, products, rename
from tests.verify.test_handlers import ByName


def around_the_walk(monkeypatch, before, after):
    walk = BusComparison._walk
    monkeypatch.setattr(BusComparison, "_walk", lambda comparison: (before(), walk(comparison), after()))


def test_what_is_sent_during_the_first_pass_is_no_difference(make_bus, monkeypatch):
    rig = make_bus(Product)
    products("renamed", "deleted", "deleted and made again")
    rig.export()
    around_the_walk(
        monkeypatch,
        lambda: (rename(1, "new"), delete(2), delete(3), Product.objects.create(pk=4)),
        lambda: (Product.objects.create(pk=3), rig.export()),
    )

    assert check(rig, "matched") == {}


def test_a_run_that_ends_just_before_the_lock_is_no_difference(make_bus, monkeypatch):
    rig = make_bus(Product)
    products("a")
    recheck = BusComparison._recheck
    monkeypatch.setattr(BusComparison, "_recheck", lambda *arguments: rig.export() and recheck(*arguments))

    assert check(rig, "matched") == {}


def test_no_run_slips_between_the_topics_end_and_the_second_look(make_bus, monkeypatch):
    rig = make_bus(Product)
    products("a")
    trace = Owners.trace
    monkeypatch.setattr(Owners, "trace", lambda *arguments: (export(rig.bus), trace(*arguments)))

    assert check(rig, "matched") == {"waiting": ["1"]}
    assert rig.records() == []


@pytest.mark.once
def test_an_edit_of_the_bus_stops_the_repair(make_bus, monkeypatch):
    rig = make_bus(Product)
    products("a")
    lose_changes()
    around_the_walk(monkeypatch, lambda: None, lambda: rig.bus.sources.update(key_fields=["name"]))

    record = verify(rig.bus, "test", repair=True)

    assert "was edited" in record.error
    assert (record.status, rig.waiting()) == ("failed", 0)


@pytest.mark.parametrize("handler", [None, ByName])
def test_concurrent_writes_and_runs_give_no_false_difference(make_bus, topic, handler):
    rig = make_bus((Product, {"related": ["category"], "batch_size": 10}), topic=topic, handler=handler)
    Category.objects.bulk_create(Category(pk=pk) for pk in range(1, 11))
    Product.objects.bulk_create(Product(pk=pk, name=f"first {pk}", category_id=pk % 10 + 1) for pk in range(1, 61))
    rig.export()
    chance, numbers, stop = random.Random(1), itertools.count(), threading.Event()

    def write():
        pk, category, name = chance.randint(1, 60), chance.randint(1, 10), f"name {next(numbers)}"
        if (choice := chance.random()) < 0.2:
            delete(pk)
        elif choice < 0.4:
            Category.objects.filter(pk=category).update(name=name)
        else:
            Product(pk=pk, name=name, category_id=category).save()

    def repeat(step, pause):
        try:
            while not stop.wait(pause):
                step()
        finally:
            connections.close_all()

    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(repeat, write, 0.005), pool.submit(repeat, lambda: export(rig.bus), 0.03)]
        try:
            # Only a verification that met changes in flight proves anything.
            for _ in range(3):
                assert list(wait_until(lambda: check(rig, "matched"))) == ["waiting"]
        finally:
            stop.set()
    for thread in threads:
        thread.result()

    rig.export()
    assert check(rig, "matched") == {}
