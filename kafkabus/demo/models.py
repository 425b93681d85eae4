"""Ordinary models. Nothing here knows about Kafka."""

from django.db import models
from django.utils import timezone


class Category(models.Model):
    name = models.CharField(max_length=100)

    class Meta:
        verbose_name_plural = "categories"

    def __str__(self) -> str:
        return self.name


class Tag(models.Model):
    name = models.CharField(max_length=50)

    def __str__(self) -> str:
        return self.name


class Product(models.Model):
    name = models.CharField(max_length=100)
    category = models.ForeignKey(Category, models.PROTECT, related_name="products")
    price = models.DecimalField(max_digits=10, decimal_places=2)
    tags = models.ManyToManyField(Tag, blank=True, related_name="products")
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name


class Listing(models.Model):
    product = models.OneToOneField(Product, models.CASCADE)
    is_public = models.BooleanField(default=True)

    def __str__(self) -> str:
        return f"Listing of {self.product}"


class Attribute(models.Model):
    label = models.CharField(max_length=50)

    def __str__(self) -> str:
        return self.label


class AttributeValue(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="attributes")
    attribute = models.ForeignKey(Attribute, models.PROTECT, related_name="values")
    value = models.CharField(max_length=100)

    def __str__(self) -> str:
        return f"{self.attribute}: {self.value}"


class Partner(models.Model):
    name = models.CharField(max_length=100)
    phone = models.CharField(max_length=30)

    def __str__(self) -> str:
        return self.name


class StockRecord(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="stock")
    partner = models.ForeignKey(Partner, models.PROTECT, null=True, blank=True, related_name="stock")
    warehouse = models.CharField(max_length=50)
    quantity = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"{self.product} in {self.warehouse}"


class Customer(models.Model):
    name = models.CharField(max_length=100)
    email = models.EmailField()

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        NEW = "new"
        PAID = "paid"
        SHIPPED = "shipped"

    customer = models.ForeignKey(Customer, models.PROTECT, related_name="orders")
    status = models.CharField(max_length=10, choices=Status, default=Status.NEW)
    placed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Order {self.pk}"


class OrderLine(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT, related_name="+")
    quantity = models.PositiveIntegerField(default=1)
    price = models.DecimalField(max_digits=10, decimal_places=2)

    def __str__(self) -> str:
        return f"{self.quantity} of {self.product}"


class ShopSettings(models.Model):
    name = models.CharField(max_length=100)
    currency = models.CharField(max_length=3, default="EUR")
    free_shipping_from = models.DecimalField(max_digits=10, decimal_places=2)

    class Meta:
        verbose_name = verbose_name_plural = "shop settings"

    def __str__(self) -> str:
        return self.name


class Sale(models.Model):
    """Filled from the order topic, as another service would fill a table of its own."""

    order = models.PositiveBigIntegerField(primary_key=True)
    status = models.CharField(max_length=10, choices=Order.Status)
    items = models.PositiveIntegerField()
    total = models.DecimalField(max_digits=24, decimal_places=2)

    class Meta:
        ordering = ("order",)

    def __str__(self) -> str:
        return f"Sale of order {self.order}"
