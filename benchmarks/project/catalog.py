"""A search document of three levels, as each contender builds it."""

from typing import Any

from django.db import connection
from django.db.models import Prefetch, prefetch_related_objects

from benchmarks.project import floor, ours
from benchmarks.project.models import AttributeValue, Product, Stock

SOURCE = {
    "model": Product._meta.label,
    "fields": [
        *("categories.id", "categories.name"),
        *("values.text", "values.attribute.code", "values.attribute.label"),
        *("stock.quantity", "stock.price", "stock.partner.name"),
    ],
}

_FILL = """
INSERT INTO category SELECT id, 'Category ' || id FROM generate_series(1, 500) AS id;
INSERT INTO attribute SELECT id, 'code' || id, 'Label ' || id FROM generate_series(1, 50) AS id;
INSERT INTO partner SELECT id, 'Partner ' || id FROM generate_series(1, 20) AS id;
INSERT INTO product SELECT id, 'Product ' || md5(id::text), mod(id, 3) > 0 FROM generate_series(1, {0}) AS id;
INSERT INTO product_categories (product_id, category_id)
    SELECT id, 1 + mod(id * 7 + n, 500) FROM product, generate_series(1, 2) AS n;
INSERT INTO attribute_value (product_id, attribute_id, text)
    SELECT id, 1 + mod(id + n, 50), left(md5(id || '/' || n), 12) FROM product, generate_series(1, 4) AS n;
INSERT INTO stock (product_id, partner_id, quantity, price)
    SELECT id, 1 + mod(id + n, 20), mod(id * n, 100), mod(id * 79, 10000) / 100.0
    FROM product, generate_series(1, 2) AS n
"""

_SELECT = """
SELECT convert_to(id::text, 'UTF8'), convert_to(row_to_json(document)::text, 'UTF8') FROM (
    SELECT *, (
        SELECT json_agg(one) FROM (
            SELECT c.id, c.name FROM product_categories JOIN category AS c ON c.id = category_id
            WHERE product_id = product.id ORDER BY c.id) AS one
    ) AS categories, (
        SELECT json_agg(one) FROM (
            SELECT text, (SELECT row_to_json(a) FROM (SELECT code, label FROM attribute WHERE id = attribute_id) AS a)
                AS attribute
            FROM attribute_value WHERE product_id = product.id ORDER BY id) AS one
    ) AS "values", (
        SELECT json_agg(one) FROM (
            SELECT quantity, price::text,
                (SELECT row_to_json(p) FROM (SELECT name FROM partner WHERE id = partner_id) AS p) AS partner
            FROM stock WHERE product_id = product.id ORDER BY id) AS one
    ) AS stock
    FROM product
) AS document
"""


def fill(products: int, embeds: bool) -> None:
    """Create a bus and queue the products for it. Without `embeds`, the source names no related rows."""
    ours.add_bus(source=SOURCE if embeds else {"model": Product._meta.label})
    connection.cursor().execute(_FILL.format(products))


def export_by_hand(topic: str) -> dict[str, float]:
    connection.cursor().execute("SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off")
    return floor.export_table(topic, _SELECT)


def prefetch(products: list[Product]) -> None:
    prefetch_related_objects(
        products,
        Prefetch("categories", to_attr="its_categories"),
        Prefetch("values", AttributeValue.objects.select_related("attribute").order_by("pk"), to_attr="its_values"),
        Prefetch("stock", Stock.objects.select_related("partner").order_by("pk"), to_attr="its_stock"),
    )


def document(product: Any) -> dict[str, Any]:
    return {
        "id": product.id,
        "name": product.name,
        "is_public": product.is_public,
        "categories": [{"id": one.id, "name": one.name} for one in product.its_categories],
        "values": [
            {"text": one.text, "attribute": {"code": one.attribute.code, "label": one.attribute.label}}
            for one in product.its_values
        ],
        "stock": [
            {"quantity": one.quantity, "price": str(one.price), "partner": {"name": one.partner.name}}
            for one in product.its_stock
        ],
    }


def documents(ids: list[int]) -> dict[int, dict[str, Any]]:
    prefetch(products := list(Product.objects.filter(pk__in=ids)))
    return {product.pk: document(product) for product in products}
