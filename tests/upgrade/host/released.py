"""What the first release does before the upgrade. The imports are that release's: no later rename applies here."""

import os
from unittest import mock

from django.contrib.auth.models import User
from django.test import Client
from exchange.operations.schedules import queue_task
from exchange.outgoing.ledger import Ledger

from exchange import api
from exchange.incoming import decisions
from exchange.incoming.drain import consume
from exchange.models import Bus, Cluster, Handler, Subscription
from exchange.outgoing import backfill
from exchange.outgoing.requests import notice_dead_runs, request_run
from exchange.outgoing.run import export

from .exchange_handlers import ByName
from .models import Customer, Line, Note, Order, Page


def add_bus(name, topic, model, source=None, **fields):
    cluster, _ = Cluster.objects.get_or_create(name="main", bootstrap_servers=os.environ["KAFKA_BOOTSTRAP_SERVERS"])
    bus = Bus.objects.create(name=name, cluster=cluster, topic=topic, schedule_minutes=None, **fields)
    bus.sources.create(model=f"host.{model}", **source or {})
    return bus


def orders(topic):
    """Hashes and a journal of three orders, and a subscription that has processed them."""
    bus = add_bus("orders", topic, "Order", {"children": ["lines"]}, idempotent=True)
    Order.objects.bulk_create(Order(pk=pk, name=f"first {pk}") for pk in (1, 2, 3))
    export(bus)
    handler = Handler.objects.create(name="receipts", implementation="receipts")
    consume(
        Subscription.objects.create(
            name="receipts", cluster=bus.cluster, topic=topic, handler=handler, schedule_minutes=None
        )
    )


def leave_work(events_topic, pages_topic, customers_topic):
    _leave_an_inbox()
    _leave_decisions()
    Order.objects.get(pk=1).save()  # A repeat.
    Line.objects.create(pk=1, order_id=2, name="line")
    Order.objects.filter(pk=3).delete()

    events = Bus.objects.create(name="events", cluster=Cluster.objects.get(), topic=events_topic, schedule_minutes=None)
    ids = [api.publish("events", number, key="k") for number in range(3)]
    request_run(events, "ann")

    _leave_half_a_backfill(pages_topic)
    _leave_one_set_aside(customers_topic)
    Cluster.objects.create(
        name="vault",
        bootstrap_servers=os.environ["KAFKA_BOOTSTRAP_SERVERS"],
        paused=True,
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism="PLAIN",
        sasl_username="shop",
        sasl_password="open sesame",
    )
    return ids


def _leave_an_inbox():
    Order.objects.create(pk=4, name="received")
    export(Bus.named("orders"))
    Subscription.objects.update(processing_paused=True)
    consume(Subscription.objects.get())
    Subscription.objects.update(processing_paused=False)
    assert Subscription.objects.get().messages.filter(status="new").count() == 1
    queue_task("exchange.tasks.perform_import", Subscription.objects.get().pk)


def _leave_decisions():
    """Of orders 1 to 4, the first is discarded and the second corrected."""
    model = Subscription.objects.values("cluster_id", "topic", "handler_id").get()
    subscription = Subscription.objects.create(name="decided", **model, processing_paused=True, schedule_minutes=None)
    consume(subscription)
    decisions.discard(subscription.messages.filter(key__in=("1", "2")), "ann")
    decisions.correct(subscription.messages.get(key="2"), b"{}", "ann")


def _leave_half_a_backfill(topic):
    """Ten pages are sent, ten registered, and ten not yet reached."""
    Page.objects.bulk_create(Page(pk=pk, name="page") for pk in range(1, 31))
    bus = add_bus("pages", topic, "Page")
    backfill.start_backfill(bus, "ann")
    with mock.patch.object(backfill, "ROWS_PER_RUN", 10), mock.patch.object(backfill, "finish", return_value=False):
        export(bus)
        backfill.register_next(bus)
    queue_task("exchange.tasks.export_bus", bus.pk)


def _leave_one_set_aside(topic):
    handler = Handler.objects.create(name="by name", implementation="by_name")
    bus = add_bus("customers", topic, "Customer", handler=handler, on_error="set_aside", retry_delay=1)
    Customer.objects.bulk_create([Customer(pk=1, name="ann"), Customer(pk=2, name="bob")])
    with mock.patch.object(ByName, "refused", "bob"):
        assert export(bus).failed == 1


def queue_a_resend():
    """The bulk action Send again, left to django-q2, for the first page."""
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("ann"))
    message = Bus.named("pages").messages.get(key="1")
    form = {"action": "resend", "index": 0, "_selected_action": message.pk, "_up_to": message.pk}
    with mock.patch("exchange.admin.bulk.ROWS_AT_ONCE", 0):
        assert client.post("/admin/exchange/outgoingmessage/", form).status_code == 302


def die_before_the_commit(topic):
    """Kafka gets B, while the stored hash is still A's."""
    bus = add_bus("notes", topic, "Note", idempotent=True, timeout=5)
    Note.objects.create(pk=1, name="A")
    export(bus)
    Note.objects.update(name="B")
    with mock.patch.object(Ledger, "settle", side_effect=lambda *_: os._exit(9)):
        export(bus)


def change_back_in_doubt():
    Note.objects.update(name="A")
    while not Bus.named("notes").runs.filter(status="in_doubt").exists():
        notice_dead_runs()
