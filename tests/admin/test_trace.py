import datetime as dt

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from exchange import handlers
from exchange.incoming.drain import consume
from exchange.models import Bus, Subscription, Trace
from exchange.monitoring import trace
from exchange.outgoing.exporter import export
from tests.admin.pages import text, url
from tests.sample.models import Category, Line, Order, Product

MESSAGE_ID = "0b9d1a52-6a0e-4c0e-9d55-0123456789ab"


def steps(client, term, **query):
    return [step.title for step, *_ in client.get(url(Trace), {"q": term, **query}).context["steps"]]


class FailsOnce(handlers.ImportHandler):
    def handle(self, message):
        if message.attempt == 1:
            raise TimeoutError("The ledger did not answer")


@pytest.mark.once
def test_one_timeline_from_the_change_to_its_processing(admin_client, bus, topic, make_handler):
    Bus.objects.update(topic=topic)
    handler = make_handler(FailsOnce)
    subscription = Subscription.objects.create(
        name="s", cluster=bus.cluster, topic=topic, handler=handler, retry_delay=0
    )
    group = Group.objects.create(name="editors")
    run = export(bus)
    consume(subscription)
    consume(subscription)
    group.save()
    sent = bus.messages.get()

    journey = [f"Run {run} started", "Exported", "Received", "Waiting for retry", "Processed"]
    assert steps(admin_client, f" {group.pk} ") == [*journey, "Registered"]
    assert steps(admin_client, str(sent.message_id).upper()) == journey
    page = text(admin_client.get(url(Trace), {"q": group.pk}))
    assert f"{topic} partition {sent.partition}, offset 0" in page
    assert "TimeoutError: The ledger did not answer" in page


@pytest.fixture
def renamed(bus, subscription):
    """A message whose handler gave it another key."""
    bus.messages.create(run_id=0, model="auth.Group", key="7", status="exported", message_id=MESSAGE_ID)
    subscription.messages.create(topic="stock", key="group-7", message_id=MESSAGE_ID)


def test_a_message_is_followed_by_its_id_in_both_directions(admin_client, renamed):
    assert steps(admin_client, "7") == steps(admin_client, "group-7") == ["Exported", "Received"]


def test_narrowing_to_one_model(admin_client, bus, renamed):
    bus.events.create(type="paid", key=b"7")

    assert steps(admin_client, "7", model="auth.Group") == ["Exported", "Received"]
    assert steps(admin_client, "7", model="event:paid") == ["Published"]


def test_each_step_needs_the_permission_of_its_list(staff, renamed):
    assert steps(staff("view_incomingmessage", view=False), "7") == ["Received"]


def test_a_busy_key_is_cut(admin_client, bus, monkeypatch):
    monkeypatch.setattr(trace, "LIMIT", 2)
    for _ in range(3):
        bus.events.create(key=b"7")

    assert steps(admin_client, "7") == ["Published"] * 2
    assert "Only the newest" in text(admin_client.get(url(Trace), {"q": "7"}))


def test_long_keys_that_begin_alike_are_told_apart(admin_client, bus):
    for key in ("я" * 3000 + "a", "я" * 3000 + "b"):
        bus.sources.get().registrations.create(key=key)
        bus.events.create(key=key.encode())

    assert sorted(steps(admin_client, key)) == ["Published", "Registered"]


@pytest.mark.parametrize("term", ["\0", "%", "<i>x</i>"])
def test_odd_terms_find_nothing(admin_client, renamed, term):
    response = admin_client.get(url(Trace), {"q": term, "model": term})

    assert "Nothing was found" in text(response)
    assert b"<i>" not in response.content


@pytest.mark.parametrize("message_id", [MESSAGE_ID, None])
@pytest.mark.parametrize("lead", [0, 1])
def test_a_message_is_exported_before_it_is_received_whatever_the_clocks_say(
    admin_client, bus, subscription, lead, message_id
):
    now, place = timezone.now(), {"topic": "stock", "partition": 0, "offset": 3, "key": "7"}
    run = bus.runs.create(started_at=now)
    bus.messages.create(run=run, status="exported", message_id=message_id, created_at=now, **place)
    subscription.messages.create(message_id=MESSAGE_ID, created_at=now - dt.timedelta(seconds=lead), **place)

    assert steps(admin_client, "7") == [f"Run {run} started", "Exported", "Received"]


def test_a_change_of_an_embedded_row_waits_in_its_owners_trace(admin_client, make_bus):
    category = Category.objects.create(pk=50)
    product, _other = Product.objects.bulk_create([Product(pk=1, category=category), Product(pk=2)])
    order = Order.objects.create(pk=3, number="a")
    Order.objects.create(pk=4, number="b")
    make_bus((Product, {"related": ["category"]}), (Order, {"children": ["lines"]}), topic="unused.*")

    Category.objects.update(name="new")
    Line.objects.create(pk=70, order=order)

    found = {key: steps(admin_client, key) for key in (1, 2, 3, 4, 50, 70, "9" * 30)}
    assert {key: titles for key, titles in found.items() if titles} == {1: ["Registered"], 3: ["Registered"]}
    assert "through an embedded row" in text(admin_client.get(url(Trace), {"q": product.pk}))
    assert steps(admin_client, 1, model="sample.Order") == []


def test_more_sources_do_not_make_a_trace_read_the_queue_more_often(admin_client, make_bus):
    def reads():
        with CaptureQueriesContext(connection) as queries:
            steps(admin_client, " 7 ")
        return sum('FROM "exchange_queue"' in query["sql"] for query in queries)

    rig = make_bus(Product, topic="unused.*")
    with_one = reads()
    for model in ("sample.Order", "sample.Category"):
        rig.bus.sources.create(model=model)
    assert reads() == with_one > 0
