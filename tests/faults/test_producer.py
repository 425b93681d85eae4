"""A producer whose queue is full, or that fails for good."""

import pytest

from exchange.api import publish
from tests.export.test_runs import categories
from tests.faults.scenes import assert_in_step
from tests.sample.models import Category, Product
from tests.support import wait_until

pytestmark = pytest.mark.once


@pytest.fixture
def queue_of_ten(settings):
    settings.EXCHANGE = {"KAFKA": {"queue.buffering.max.messages": 10}}


@pytest.mark.parametrize(("threads", "count"), [(1, 1000), (3, 3000)])
def test_batches_of_a_thousand_pass_through_a_queue_of_ten(queue_of_ten, make_bus, threads, count):
    rig = make_bus((Category, {"batch_size": 1000}), threads=threads)
    categories(count)
    assert rig.export().exported == len(rig.records()) == count
    assert_in_step(rig)


def test_events_keep_their_order_through_a_full_queue(queue_of_ten, make_bus):
    rig = make_bus(name="shop")
    for number in range(90):
        publish("shop", number + 1, key=str(number % 30))
    rig.export()
    assert [value for _, value in rig.messages()] == list(range(1, 91))


@pytest.mark.kafka
def test_a_fatal_error_ends_the_run_and_the_producer_is_replaced(make_bus, make_topic, manage, tmp_path):
    # With this option librdkafka answers any refusal by the broker with a fatal error.
    (tmp_path / "gapless.py").write_text(
        "from tests.settings import *\n"
        "EXCHANGE['KAFKA'] = {'enable.gapless.guarantee': True, 'compression.type': 'none'}\n"
    )
    topic = make_topic(partitions=1, config={"max.message.bytes": 5000})
    rig = make_bus((Product, {"batch_size": 2}), topic=topic, threads=3, on_error="set_aside")
    Product.objects.bulk_create(Product(pk=pk, name="x" * (9000 if pk == 3 else 1)) for pk in range(1, 21))
    manage("exchange_worker", env={"PYTHONPATH": str(tmp_path), "DJANGO_SETTINGS_MODULE": "gapless"})
    wait_until(rig.bus.runs.exists, timeout=60)
    failed = wait_until(rig.bus.runs.exclude(error="").order_by("pk").first)
    # Only one thread is told the cause.
    assert "gap-less guarantee" in failed.error or "Fatal error" in failed.error

    Product.objects.filter(pk=3).update(name="x")
    wait_until(lambda: not rig.waiting(), timeout=60)
    assert {key: value["name"] for key, value in rig.state().items()} == {str(pk): "x" for pk in range(1, 21)}
