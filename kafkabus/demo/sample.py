"""The shop's rows, the buses that watch them, and the subscription that reads its orders back."""

from typing import Any

from django.core.management import call_command
from django.db import transaction

from exchange.models import Bus, Cluster, Handler, Subscription

BUS = "shop"
SEARCH_BUS = "search"
LOG_BUS = "audit"
SUBSCRIPTION = "sales"
# No topic on a user's own cluster is likely to start like this.
TOPIC_PREFIX = "kafkabus-demo."
SEARCH_TOPIC = "kafkabus-demo-search"
LOG_TOPIC = "kafkabus-demo-audit"

SOURCES: dict[str, dict[str, Any]] = {
    "shop.ShopSettings": {"order": 1},
    "shop.Category": {"order": 1},
    "shop.Tag": {"order": 1},
    "shop.Partner": {"order": 1},
    "shop.Customer": {"order": 1},
    # With `updated_at` in the message, no save would be a repeat.
    "shop.Product": {"order": 2, "related": ["category"], "exclude": ["updated_at"]},
    # One message holds a product's stock in all warehouses.
    "shop.StockRecord": {"order": 3, "key_fields": ["product"]},
    "shop.Order": {"order": 3, "children": ["lines"]},
}
TOPICS = [TOPIC_PREFIX + model.removeprefix("shop.").lower() for model in SOURCES]

# One document for each public product. Its paths embed the relations that lead to them.
SEARCH_DOCUMENT: dict[str, Any] = {
    "fields": [
        *("id", "name", "price", "category.name", "tags.name", "attributes.value", "attributes.attribute.label"),
        *("stock.quantity", "stock.partner.name", "stock.partner.phone"),
    ],
    "filter": {"listing__is_public": True, "stock.quantity__gt": 0},
    "mask": {"stock.partner.phone": "last4"},
    "rename": {"name": "title"},
}


def point_cluster_at(bootstrap_servers: str) -> Cluster:
    """The built-in broker has another port at every start."""
    return Cluster.objects.update_or_create(name="demo", defaults={"bootstrap_servers": bootstrap_servers})[0]


def is_loaded() -> bool:
    return Bus.objects.filter(name=BUS).exists()


@transaction.atomic
def load(cluster: Cluster) -> None:
    """Make the sample flows and rows, or put them back as they were."""
    settings = {"cluster": cluster, "topic": f"{TOPIC_PREFIX}*", "idempotent": True, "enabled": True}
    bus, _ = Bus.objects.update_or_create(name=BUS, defaults=settings)
    for model, options in SOURCES.items():
        bus.sources.update_or_create(model=model, defaults=options)
    search, _ = Bus.objects.update_or_create(name=SEARCH_BUS, defaults=settings | {"topic": SEARCH_TOPIC})
    search.sources.update_or_create(model="shop.Product", defaults=SEARCH_DOCUMENT)
    settings |= {"topic": LOG_TOPIC, "sends": Bus.Sends.CHANGES, "idempotent": False}
    log, _ = Bus.objects.update_or_create(name=LOG_BUS, defaults=settings)
    log.sources.update_or_create(model="shop.Product", defaults={"exclude": ["updated_at"]})
    handler, _ = Handler.objects.update_or_create(name="sales", defaults={"implementation": "sales"})
    settings = {"cluster": cluster, "topic": f"{TOPIC_PREFIX}order", "handler": handler, "enabled": True}
    Subscription.objects.update_or_create(name=SUBSCRIPTION, defaults=settings)
    call_command("loaddata", "shop", app_label="shop", verbosity=0)
