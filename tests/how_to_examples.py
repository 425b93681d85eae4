"""The examples of the README, the how-tos and database.md. test_manual.py runs this with the demo's models."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.db import connection
from django.utils.module_loading import import_string

from exchange.models import Bus, Cluster
from exchange.testing import deliver, run_export, run_import
from kafkabus.demo.models import Category, Customer, Listing, Order, Product, Tag

CHECKOUT = Path(__file__).parents[1]


def examples(page, languages="python|json"):
    return re.findall(rf"```(?:{languages})\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def run(example, **names):
    names["__name__"] = __name__
    exec(example, names)
    return SimpleNamespace(**names)


def shortened(value, shown):
    """The parts of a value that a shortened example shows."""
    return {name: shortened(value[name], part) for name, part in shown.items()} if isinstance(shown, dict) else value


def backfill(bus):
    call_command("exchange_backfill", bus)
    return run_export(bus)


def feed(consumer, messages):
    for message in messages:
        consumer(message.raw_key, message.raw_value, message.headers)


@pytest.fixture(autouse=True)
def cluster(db):
    return Cluster.objects.create(name="main", bootstrap_servers="127.0.0.1:1")


@pytest.fixture
def tea():
    category = Category.objects.create(pk=2, name="Tea")
    return Product.objects.create(pk=7, name="Green tea", price="9.50", category=category)


@pytest.fixture
def order():
    return Order.objects.create(pk=7, customer=Customer.objects.create(email="ann@example.org"))


def test_the_readme(cluster, tea):
    source, message = examples("README.md")
    run(source, bus=Bus.objects.create(name="catalog", cluster=cluster, topic="products"))

    tea.save()

    assert [sent.value for sent in run_export("catalog")] == [json.loads(message)]


def test_a_search_index(tea, monkeypatch):
    bus, document, handler, subscription = examples("docs/how-to/search-index.md")
    documents = {}
    index = SimpleNamespace(put=documents.__setitem__, delete=documents.pop)
    monkeypatch.setitem(sys.modules, "mysite.search", SimpleNamespace(index=index))
    tea.tags.create(name="Organic")
    Listing.objects.create(product=tea)
    for example in (bus, handler, subscription):
        run(example)

    deliver("indexer", *backfill("search"))
    assert documents == {"7": json.loads(document)}

    Listing.objects.update(is_public=False)
    deliver("indexer", *run_export("search"))
    assert documents == {}


def test_a_warehouse(tea):
    (bus,) = examples("docs/how-to/warehouse.md")
    run(bus)

    category, product = backfill("warehouse")

    assert (category.topic, product.topic) == ("warehouse.category", "warehouse.product")
    assert json.loads(product.raw_key)["payload"] == {"id": 7}
    types = {field["field"]: field.get("name") for field in json.loads(product.raw_value)["schema"]["fields"]}
    assert types["price"] == "org.apache.kafka.connect.data.Decimal"
    assert "tags" not in types


def test_an_audit_trail(order):
    bus, setting, change, envelope = examples("docs/how-to/audit-trail.md")
    run(bus)
    import_string(*run(setting, MIDDLEWARE=[]).MIDDLEWARE)
    start = {message.topic: message.value for message in backfill("audit")}
    assert (start["audit.order"]["op"], start["audit.customer"]["after"]["email"]) == ("r", "***")

    run(change)

    (message,) = run_export("audit")
    assert shortened(message.value, json.loads(envelope)) == json.loads(envelope)


def test_a_replica_gets_the_product_before_its_category(tea):
    bus, subscription = examples("docs/how-to/replica.md")
    tea.tags.create(name="Organic")
    run(bus)
    messages = backfill("catalog")
    for model in (Product, Category, Tag):
        model.objects.all().delete()
    run(subscription)

    for message in reversed(messages):
        deliver("catalog-copy", message)
    run_import("catalog-copy")

    assert list(Product.objects.values_list("name", "category__name", "tags__name")) == [
        ("Green tea", "Tea", "Organic")
    ]


def test_moving_from_debezium(order):
    bus, subscription = examples("docs/how-to/move-from-debezium.md")
    run(bus)
    (message,) = backfill("erp")
    key, envelope = (json.loads(part)["payload"] for part in (message.raw_key, message.raw_value))
    assert (message.topic, key, envelope["op"], envelope["after"]["status"]) == ("erp2.order", {"id": 7}, "r", "new")

    run(subscription)
    deliver("erp-orders", {"op": "u", "before": None, "after": {**envelope["after"], "status": "paid"}}, key='{"id":7}')

    assert Order.objects.get().status == "paid"


def test_a_consumer_of_state_ignores_a_late_message(cluster, tea):
    value, code, _envelope, _log_code = examples("docs/how-to/consume.md")
    consumer = run(code)
    Bus.objects.create(name="catalog", cluster=cluster, topic="products").sources.create(model="shop.Product")
    Product.objects.update(updated_at="2025-03-01T09:00:00Z")
    first = run_export("catalog")

    feed(consumer.apply_state, first * 2)
    assert consumer.products == {b"7": json.loads(value)}

    tea.delete()
    feed(consumer.apply_state, run_export("catalog") + first)
    assert consumer.products == {}


def test_a_consumer_of_changes_drops_repeats(cluster, tea):
    _value, _state_code, envelope, code = examples("docs/how-to/consume.md")
    consumer = run(code)
    bus = Bus.objects.create(name="log", cluster=cluster, topic="products", sends="changes")
    bus.sources.create(model="shop.Product")
    Product.objects.update(price=12)
    tea.delete()

    feed(consumer.record_change, run_export("log") * 2)

    assert [change["op"] for change in consumer.history] == ["u", "d"]
    assert shortened(consumer.history[0], json.loads(envelope)) == json.loads(envelope)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="the page is about PostgreSQL")
def test_the_administrator_s_queries(cluster):
    Bus.objects.create(name="catalog", cluster=cluster, topic="tags").sources.create(model="shop.Tag")
    Bus.objects.create(name="log", cluster=cluster, topic="log", sends="changes").sources.create(model="shop.Order")
    found = []
    with connection.cursor() as cursor:
        for query in examples("docs/database.md", "sql"):
            cursor.execute(query)
            found.append(cursor.fetchall())
        cursor.execute("SELECT tgrelid::regclass, tgname FROM pg_trigger WHERE NOT tgisinternal")
        triggers = {row for row in cursor.fetchall() if row[0].startswith("shop_")}
    watched, _sessions, sizes = found
    tables = {name for name, *_figures in sizes}

    assert {table for table, _name in watched} == {"shop_tag", "shop_order"}
    assert set(watched) == triggers
    disk = (CHECKOUT / "docs/database.md").read_text().split("## Disk")[1]
    assert set(re.findall(r"(?:^\| |, )`(exchange_\w+)`", disk, re.MULTILINE)) <= tables
