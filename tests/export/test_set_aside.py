"""Objects that fail and are set aside, while the others are sent."""

import datetime as dt
import random

import pytest
from django.utils import timezone

from exchange.handlers import ExportHandler
from exchange.models import Registration
from exchange.outgoing.resend import retry
from tests.sample.models import Article, Category, Product


class Picky(ExportHandler):
    def message_value(self, change):
        if change.object.name.startswith("bad"):
            raise ValueError("not\0this one")
        return change.object.name


def make_due():
    Registration.objects.exclude(due_at=Registration.NEVER).update(due_at=timezone.now() - dt.timedelta(seconds=1))


def test_a_failed_object_backs_off_up_to_a_limit_while_the_rest_flow(make_bus):
    rig = make_bus(Category, handler=Picky, on_error="set_aside", max_attempts=3)
    Category.objects.bulk_create([Category(pk=1, name="bad"), Category(pk=2, name="good")])
    for delay in (10, 40):
        before = timezone.now()
        assert rig.export().failed == 1
        assert before <= Registration.objects.get().due_at - dt.timedelta(seconds=delay) <= timezone.now()
        make_due()
    assert rig.export().failed == 1
    make_due()
    assert (rig.export().total, Registration.objects.get().attempts, rig.state()) == (0, 3, {"2": "good"})
    assert "Traceback" in rig.bus.messages.filter(status="export_failed").first().text


@pytest.mark.parametrize(
    "afresh", [lambda: Category.objects.update(name="bad again"), lambda: retry(Registration.objects.all())]
)
def test_a_newer_change_or_retry_starts_afresh(make_bus, afresh):
    rig = make_bus(Category, handler=Picky, on_error="set_aside", max_attempts=2, retry_delay=0)
    Category.objects.create(name="bad")
    assert [rig.export().failed for _ in range(3)] == [1, 1, 0]
    afresh()
    assert [rig.export().failed for _ in range(3)] == [1, 1, 0]


def test_a_streak_of_failures_stops_this_run_and_the_next(make_bus):
    rig = make_bus(
        (Category, {"batch_size": 2}), handler=Picky, on_error="set_aside", failure_streak=5, retry_delay=999
    )
    Category.objects.bulk_create(Category(name="bad") for _ in range(20))
    for _ in range(2):
        assert "5 objects failed in a row" in rig.export(expect="failed").error
        assert Registration.objects.filter(attempts__gt=0).count() == 4
    rig.set(handler=None)
    assert rig.export().exported == 16


@pytest.mark.parametrize(("on_error", "status"), [("stop", "failed"), ("set_aside", "finished")])
def test_a_2_mb_row_fails_visibly(make_bus, on_error, status):
    rig = make_bus(Product, on_error=on_error)
    Product.objects.bulk_create(Product(pk=pk, name="x" * (2_000_000 if pk == 2 else 1)) for pk in (1, 2, 3))
    rig.export(expect=status)
    assert "too large" in rig.bus.messages.get(status="export_failed", key="2").text
    assert (set(rig.state()), rig.waiting()) == ({"1", "3"}, 1)


@pytest.mark.kafka
def test_the_brokers_own_limit_fails_only_the_large_row(make_bus, make_topic, settings):
    settings.EXCHANGE = {"KAFKA": {"linger.ms": 50}}  # So that they share a batch.
    rig = make_bus(Product, on_error="set_aside", topic=make_topic(partitions=1, config={"max.message.bytes": 5000}))
    noise = random.Random(1).randbytes(10_000).hex()
    Product.objects.bulk_create(Product(pk=pk, name=noise if pk == 2 else "x") for pk in (1, 2, 3))
    rig.export()
    assert (set(rig.state()), Registration.objects.get().key) == ({"1", "3"}, "2")


def test_an_overlong_key_fails_alone(make_bus):
    rig = make_bus((Article, {"key_fields": ["sku"]}), on_error="set_aside", idempotent=True)
    Article.objects.bulk_create([Article(sku="x" * 4000), Article(sku="short")])
    rig.export()
    assert list(rig.state()) == ["short"]
    assert "longer than 2000 bytes" in rig.bus.messages.get(status="export_failed").text
