"""Published events: their transactions, their order and their failures."""

import random
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.db import transaction

from exchange.api import ExchangeError, publish
from exchange.handlers import NULL, ExportHandler
from exchange.models import Event
from exchange.outgoing import events
from tests.sample.models import Category

HUGE = "x" * 2_000_000


@dataclass
class OrderPaid:
    total: Decimal


def of_key(rig, wanted):
    return [value for key, value in rig.messages() if key == wanted]


def test_an_event_commits_with_its_transaction_and_goes_after_the_objects(make_bus):
    class NoHooks(ExportHandler):
        def message_value(self, change):
            return "object"

    rig = make_bus(Category, name="orders", handler=NoHooks)
    with transaction.atomic():
        publish("orders", "undone")
        transaction.set_rollback(True)
    message_id = publish("orders", OrderPaid(Decimal("9.50")), key="42", headers={"trace": "a\0b", "none": None})
    Category.objects.create(pk=1, name="c")
    rig.export()

    assert rig.messages() == [("1", "object"), ("42", {"total": "9.50"})]
    headers = rig.records()[1].headers
    assert (headers["ce_id"].decode(), headers["ce_type"]) == (message_id, b"OrderPaid")
    assert (headers["trace"], headers["none"], "ce_sequence" in headers) == (b"a\0b", None, False)
    assert rig.bus.messages.get(message_id=message_id).offset == 1
    assert not Event.objects.exists()


def test_events_are_neither_merged_nor_cancelled_and_keep_their_keys_order(make_bus, monkeypatch):
    monkeypatch.setattr(events, "_PAGE", 7)
    rig = make_bus(name="orders", idempotent=True, threads=4)
    values = [1, 1, *range(2, 12)]
    for value in values:
        for key in "ab":
            publish("orders", value, key=key)
    publish("orders", NULL, key="a")
    run = rig.export()
    assert (of_key(rig, "a"), of_key(rig, "b")) == ([*values, None], values)
    assert run.total == run.exported == 25


def test_a_resend_keeps_the_id(make_bus, monkeypatch):
    rig = make_bus(name="orders")
    message_id = publish("orders", 1)
    with monkeypatch.context() as crash:
        crash.setattr("exchange.outgoing.journal.record", lambda *_: 1 / 0)
        rig.export(expect="failed")
    rig.export()
    assert [(r.key, r.headers["ce_id"].decode()) for r in rig.records()] == [(None, message_id)] * 2


@pytest.mark.parametrize(("on_error", "status"), [("stop", "failed"), ("set_aside", "finished")])
def test_a_failed_event_holds_back_the_later_ones_of_its_key(make_bus, on_error, status):
    rig = make_bus(name="orders", on_error=on_error, retry_delay=999)
    for key, value in (("a", 1), ("a", HUGE), ("a", 3), ("b", 1)):
        publish("orders", value, key=key)
    rig.export(expect=status)
    publish("orders", 4, key="a")
    publish("orders", 2, key="b")
    rig.export(expect=status)
    assert (of_key(rig, "a"), of_key(rig, "b")) == ([1], [1, 2])

    Event.objects.filter(message_id=rig.bus.messages.filter(status="export_failed").first().message_id).delete()
    rig.export()
    assert of_key(rig, "a") == [1, 3, 4]


def test_a_suffix_picks_the_topic(make_bus, make_topic):
    topic = make_topic()
    rig = make_bus(name="orders", topic=f"{topic[:-4]}*")
    with pytest.raises(ExchangeError, match="needs a suffix"):
        publish("orders", 1)
    publish("orders", 1, type="order.paid", topic_suffix=topic[-4:])
    rig.export()
    assert [record.headers["ce_type"] for record in rig.records(topic)] == [b"order.paid"]


@pytest.mark.parametrize(
    ("bus", "value", "options", "message"),
    [
        ("order", 1, {}, 'no bus named "order"'),
        ("orders", Category(), {}, "type Category"),
        ("orders", {"then": lambda: 1}, {}, "type function"),
        ("orders", None, {}, "Message value is not defined"),
        ("orders", 1, {"key": 42}, "takes str, not int"),
        ("orders", 1, {"headers": {"n": 1}}, "takes str, not int"),
        ("orders", 1, {"topic_suffix": "x"}, "takes no suffix"),
        ("orders", 1, {"type": "a\0"}, "printable"),
    ],
)
def test_a_mistake_raises_at_the_call(make_bus, bus, value, options, message):
    make_bus(name="orders")
    with pytest.raises(ExchangeError, match=message):
        publish(bus, value, **options)
    assert not Event.objects.exists()


@pytest.mark.kafka
@pytest.mark.parametrize(("on_error", "status"), [("stop", "failed"), ("set_aside", "finished")])
def test_no_event_passes_one_of_its_key_that_the_broker_refuses(make_bus, make_topic, on_error, status):
    topic = make_topic(config={"max.message.bytes": "20000"})
    # A small batch.size puts the events after the refused one into later requests.
    rig = make_bus(name="orders", topic=topic, on_error=on_error, retry_delay=999, kafka_options={"batch.size": 2000})
    noise = random.Random(1).randbytes(40_000).hex()
    with transaction.atomic():
        for number in range(40):
            for key in "abc":
                publish("orders", noise if (key, number) == ("a", 10) else number, key=key)
    rig.export(expect=status)
    assert of_key(rig, "a") == list(range(10))
    assert [list(dict.fromkeys(of_key(rig, key))) for key in "bc"] == [list(range(40))] * 2

    Event.objects.filter(message_id=rig.bus.messages.get(status="export_failed").message_id).delete()
    rig.export()
    assert of_key(rig, "a") == [number for number in range(40) if number != 10]
