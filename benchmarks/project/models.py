"""The benchmark's models: a flat table, and a catalogue for documents."""

from typing import Any

from django.db import models


class Columns(models.Model):
    id = models.BigIntegerField(primary_key=True)
    sku = models.CharField(max_length=20)
    name = models.CharField(max_length=100)
    description = models.TextField()
    category = models.IntegerField()
    quantity = models.IntegerField()
    price = models.DecimalField(max_digits=12, decimal_places=2)
    active = models.BooleanField()
    updated_at = models.DateTimeField()

    class Meta:
        abstract = True

    def as_message(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "sku": self.sku,
            "name": self.name,
            "description": self.description,
            "category": self.category,
            "quantity": self.quantity,
            "price": str(self.price),
            "active": self.active,
            "updated_at": self.updated_at.isoformat(),
        }


class Item(Columns):
    class Meta:
        db_table = "item"


class Twin(Columns):
    """A table like Item's that never has a trigger, for comparison."""

    class Meta:
        db_table = "twin"


class Category(models.Model):
    name = models.CharField(max_length=100)

    class Meta:
        db_table = "category"
        ordering = ("id",)


class Attribute(models.Model):
    code = models.CharField(max_length=20)
    label = models.CharField(max_length=100)

    class Meta:
        db_table = "attribute"


class Partner(models.Model):
    name = models.CharField(max_length=100)

    class Meta:
        db_table = "partner"


class Product(models.Model):
    name = models.CharField(max_length=100)
    is_public = models.BooleanField()
    categories = models.ManyToManyField(Category)

    class Meta:
        db_table = "product"


class AttributeValue(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="values")
    attribute = models.ForeignKey(Attribute, models.CASCADE)
    text = models.CharField(max_length=100)

    class Meta:
        db_table = "attribute_value"


class Stock(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="stock")
    partner = models.ForeignKey(Partner, models.CASCADE)
    quantity = models.IntegerField()
    price = models.DecimalField(max_digits=12, decimal_places=2)

    class Meta:
        db_table = "stock"
