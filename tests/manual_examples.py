"""The manual's examples, as they stand in its pages. test_manual.py runs this in a project with the demo's models."""

import json
import re
from pathlib import Path

import pytest
from django.db import transaction

from exchange.api import publish
from exchange.handlers import NULL
from exchange.models import Bus, Cluster, Handler, Subscription
from exchange.testing import deliver, run_export, run_import
from kafkabus.demo.models import Category, Customer, Order, Product, StockRecord, Tag


def examples(page):
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    return re.findall(r"```(?:python|json)\n(.*?)```", text, re.DOTALL)


def run(example):
    exec(example, {"__name__": __name__})


# The examples are unpacked into names, so that a new example without a test here is an error.
PRODUCT_MESSAGE, FROM_CODE = examples("buses.md")
SEARCH_SOURCE, SEARCH_DOCUMENT = examples("documents.md")
PRICE_LIST, STOCK_COUNTS, HEX = examples("handlers.md")
AUDIT_BUS, ENVELOPE, WITH_CONTEXT, TRANSITIONS = examples("change-log.md")
WAREHOUSE_BUS, TYPED_PRICES = examples("schemas.md")
(PUBLISHING,) = examples("events.md")
WHOLE_APP, REPLICATION, FROM_DEBEZIUM, WITH_SEQUENCES = examples("replicas.md")
ASKABLE, BY_KEYS = examples("export-requests.md")[:2]

for definition in (PRICE_LIST, STOCK_COUNTS, HEX, TRANSITIONS, TYPED_PRICES):
    run(definition)


@pytest.fixture
def cluster(db):
    return Cluster.objects.create(name="nowhere", bootstrap_servers="127.0.0.1:1")


def handler(implementation, **parameters):
    row = Handler(name=implementation, implementation=implementation, parameters=parameters)
    row.full_clean()
    row.save()
    return row


def catalog(cluster, **fields):
    bus = Bus.objects.create(name="catalog", cluster=cluster, topic="shop.*", **fields)
    bus.sources.create(model="shop.Product")
    return bus


def product(name="Green tea", price="9.50", **fields):
    category, _ = Category.objects.get_or_create(pk=2, name="Tea")
    return Product.objects.create(name=name, price=price, category=category, **fields)


def test_a_product_gives_the_message_shown(cluster):
    catalog(cluster)
    product(pk=7).tags.set(Tag.objects.create(pk=pk) for pk in (4, 1))
    Product.objects.update(updated_at="2025-03-01T10:00:00+01:00")

    (message,) = run_export("catalog")

    assert (message.topic, message.key, message.value) == ("shop.product", "7", json.loads(PRODUCT_MESSAGE))


def test_code_registers_some_products_and_changes_all_unseen(cluster):
    product("Cheap", "5.00")
    product("Dear", "5.01")
    catalog(cluster)

    run(FROM_CODE)

    assert [(sent.value["name"], sent.value["price"]) for sent in run_export("catalog")] == [("Dear", "1.00")]
    assert not Product.objects.exclude(price=1).exists()


def test_the_price_list_sends_prices_and_withdraws_what_has_none(cluster):
    catalog(cluster, handler=handler("price-list", currency="USD"))
    product()

    (message,) = run_export("catalog")
    Product.objects.update(price=0)
    (tombstone,) = run_export("catalog")

    assert (message.value, message.headers["currency"]) == ({"name": "Green tea", "price": "9.50"}, "USD")
    assert (tombstone.key, tombstone.value) == (message.key, NULL)


def test_the_search_document_is_as_shown(cluster):
    Bus.objects.create(name="catalog", cluster=cluster, topic="shop.*")
    run(SEARCH_SOURCE)
    tea = product()
    product("Sample", "0")
    tea.tags.set([Tag.objects.create(name="Organic")])

    assert [sent.value for sent in run_export("catalog")] == [{**json.loads(SEARCH_DOCUMENT), "id": tea.pk}]


def test_stock_counts_are_applied_declined_or_refused(cluster):
    Subscription.objects.create(name="stock", cluster=cluster, topic="stock", handler=handler("stock-counts"))
    tea = product().pk
    values = [*({"product": tea, "quantity": quantity} for quantity in (3, 8, -1, "many")), NULL]

    statuses = [deliver("stock", value, key="North").status for value in values]

    assert statuses == ["processed", "processed", "dead", "dead", "processing_cancelled"]
    assert list(StockRecord.objects.values_list("product", "warehouse", "quantity")) == [(tea, "North", 8)]


def test_the_hex_serde_writes_and_reads(cluster):
    Bus.objects.create(name="numbers", cluster=cluster, topic="numbers", value_serde="hex")
    publish("numbers", 255)

    (message,) = run_export("numbers")

    assert (message.raw_value, message.value, message.headers["content-type"]) == (b"ff", 255, "text/plain")


def test_an_event_and_a_queued_message_share_the_transaction(cluster):
    Bus.objects.create(name="orders", cluster=cluster, topic="orders")
    emails = Subscription.objects.create(name="emails", handler=handler("stock-counts"))
    with transaction.atomic():
        run(PUBLISHING)
        transaction.set_rollback(True)

    run(PUBLISHING)

    (event,) = run_export("orders")
    assert (event.key, event.value, event.headers["ce_type"]) == ("42", {"order": 42, "total": "9.50"}, "OrderPaid")
    queued = emails.messages.get()
    assert (queued.status, queued.key, bytes(queued.raw_value)) == ("new", "42", b'{"order":42}')


def test_the_models_handler_rebuilds_what_a_bus_sent(cluster):
    bus = catalog(cluster)
    bus.sources.create(model="shop.Order", order=2, children=["lines"])
    bus.sources.create(model="shop.StockRecord", order=2, key_fields=["product"])
    replica = handler("models", **json.loads(REPLICATION))
    Subscription.objects.create(name="replica", cluster=cluster, topic="shop.*", handler=replica)
    tea = product()
    tea.tags.create(name="organic")
    tea.stock.create(warehouse="North", quantity=3)
    Order.objects.create(customer=Customer.objects.create()).lines.create(product=tea, quantity=2, price="9.50")
    messages = run_export("catalog")
    Order.objects.all().delete()
    tea.stock.create(warehouse="Closed", quantity=1)
    tea.tags.clear()
    Product.objects.update(name="Renamed")

    assert [deliver("replica", message).status for message in messages] == ["processed"] * 3

    assert list(Product.objects.values_list("name", "tags")) == [("Green tea", None)]
    assert list(tea.stock.values_list("warehouse", "quantity")) == [("North", 3)]
    assert list(Order.objects.values_list("lines__product", "lines__quantity")) == [(tea.pk, 2)]


@pytest.mark.parametrize("parameters", [WHOLE_APP, WITH_SEQUENCES])
def test_one_line_replicates_the_app(cluster, parameters):
    catalog(cluster).sources.create(model="shop.Category")
    replica = handler("models", **json.loads(parameters))
    Subscription.objects.create(name="replica", cluster=cluster, topic="shop.*", handler=replica)
    product()
    messages = run_export("catalog")
    Product.objects.all().delete()
    Category.objects.all().delete()

    for message in messages:
        deliver("replica", message)
    run_import("replica")

    assert list(Product.objects.values_list("name", "category__name")) == [("Green tea", "Tea")]


def test_a_topic_of_debezium_feeds_a_model(cluster):
    replica = handler("models", **json.loads(FROM_DEBEZIUM))
    Subscription.objects.create(name="erp-orders", cluster=cluster, topic="erp.public.orders", handler=replica)
    order = Order.objects.create(customer=Customer.objects.create())

    deliver("erp-orders", {"op": "d", "before": {"id": order.pk}, "after": None}, key=json.dumps({"id": order.pk}))

    assert not Order.objects.exists()


def test_a_request_has_orders_sent(cluster):
    Bus.objects.create(name="orders", cluster=cluster, topic="orders").sources.create(model="shop.Order")
    requests = handler("export-requests", **json.loads(ASKABLE))
    Subscription.objects.create(name="requests", cluster=cluster, topic="orders.requests", handler=requests)
    customer = Customer.objects.create()
    for pk in (7, 8, 9):
        Order.objects.create(pk=pk, customer=customer)
    run_export("orders")

    deliver("requests", json.loads(BY_KEYS))

    assert sorted(message.key for message in run_export("orders")) == ["7", "8"]


def test_a_change_log(cluster):
    run(AUDIT_BUS)
    Order.objects.create(customer=Customer.objects.create(), status="paid")
    run(WITH_CONTEXT)
    shown, sent = json.loads(ENVELOPE), run_export("audit")[1].value
    assert (sent.keys(), sent["source"].keys()) == (shown.keys(), shown["source"].keys())
    assert sent["source"]["context"] == {"user": "42", "reason": "refund"}

    Bus.objects.update(handler=handler("transitions"))
    Order.objects.update(status="paid")
    Order.objects.update(status="paid")
    run(WITH_CONTEXT)
    assert [message.value for message in run_export("audit")] == [
        {"from": "cancelled", "to": "paid", "by": None},
        {"from": "paid", "to": "cancelled", "by": "42"},
    ]


def test_schemas(cluster):
    run(WAREHOUSE_BUS)
    product = Product.objects.create(name="Tea", price="9.50", category=Category.objects.create())
    [message] = run_export("warehouse")
    assert (message.key, message.value["price"]) == ({"id": product.pk}, "9.50")
    Bus.objects.update(handler=handler("typed-prices"))
    product.save()
    assert run_export("warehouse")[0].value == {"name": "Tea", "amount": "9.50"}
