"""Models of every shape that a source can have."""

import uuid
from dataclasses import dataclass

from django.contrib.postgres import fields as postgres
from django.contrib.postgres.search import SearchVectorField
from django.db import models


class Category(models.Model):
    name = models.CharField(max_length=100)


class Tag(models.Model):
    name = models.CharField(max_length=100)


class Product(models.Model):
    name = models.TextField()
    price = models.DecimalField(max_digits=10, decimal_places=2, default=0)
    category = models.ForeignKey(Category, models.CASCADE, null=True, blank=True, related_name="products")
    tags = models.ManyToManyField(Tag, blank=True)


class VisibleManager(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(hidden=False)


class Article(models.Model):
    sku = models.CharField(max_length=5000, unique=True)
    title = models.TextField(default="")
    hidden = models.BooleanField(default=False)
    password = models.CharField(max_length=100, default="secret")
    updated_at = models.DateTimeField(auto_now=True)

    objects = VisibleManager()


class Order(models.Model):
    number = models.CharField(max_length=20, unique=True)


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    position = models.IntegerField(default=0)
    quantity = models.IntegerField(default=1)

    class Meta:
        ordering = ["position"]


class Stock(models.Model):
    warehouse = models.CharField(max_length=20)
    shelf = models.IntegerField(null=True)
    quantity = models.IntegerField(default=0)


class Seat(models.Model):
    pk = models.CompositePrimaryKey("row", "number")
    row = models.CharField(max_length=5)
    number = models.IntegerField()
    taken = models.BooleanField(default=False)


class Place(models.Model):
    name = models.CharField(max_length=100)


class Restaurant(Place):
    cuisine = models.CharField(max_length=100, default="")


class Review(models.Model):
    restaurant = models.ForeignKey(Restaurant, models.CASCADE)


class Gadget(Product):
    class Meta:
        proxy = True


class Legacy(models.Model):
    """Tests create this model's table themselves, as a plain table, a partitioned table or a view."""

    id = models.IntegerField(primary_key=True)
    name = models.TextField()

    class Meta:
        managed = False
        db_table = "Legacy Table"


def keyed_by(name, field):
    attributes = {"__module__": __name__, "id": field, "note": models.TextField(default="")}
    return type(name, (models.Model,), attributes)


TextKeyed = keyed_by("TextKeyed", models.CharField(primary_key=True, max_length=100))
UuidKeyed = keyed_by("UuidKeyed", models.UUIDField(primary_key=True, default=uuid.uuid4))
DateKeyed = keyed_by("DateKeyed", models.DateField(primary_key=True))
MomentKeyed = keyed_by("MomentKeyed", models.DateTimeField(primary_key=True))
TimeKeyed = keyed_by("TimeKeyed", models.TimeField(primary_key=True))
DurationKeyed = keyed_by("DurationKeyed", models.DurationField(primary_key=True))
DecimalKeyed = keyed_by("DecimalKeyed", models.DecimalField(primary_key=True, max_digits=8, decimal_places=2))
FloatKeyed = keyed_by("FloatKeyed", models.FloatField(primary_key=True))
BytesKeyed = keyed_by("BytesKeyed", models.BinaryField(primary_key=True))
BoolKeyed = keyed_by("BoolKeyed", models.BooleanField(primary_key=True))
AddressKeyed = keyed_by("AddressKeyed", models.GenericIPAddressField(primary_key=True))


@dataclass(frozen=True)
class Colour:
    red: int
    green: int


class ColourField(models.TextField):
    def from_db_value(self, value, expression, connection):
        return self.to_python(value)

    def to_python(self, value):
        return Colour(*map(int, value.split("/"))) if isinstance(value, str) else value

    def get_prep_value(self, value):
        return value and f"{value.red}/{value.green}"


class Everything(models.Model):
    big = models.BigIntegerField(null=True)
    small = models.PositiveSmallIntegerField(null=True)
    flag = models.BooleanField(null=True)
    text = models.TextField(null=True)
    email = models.EmailField(null=True)
    amount = models.DecimalField(max_digits=14, decimal_places=8, null=True)
    ratio = models.FloatField(null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    time = models.TimeField(null=True)
    duration = models.DurationField(null=True)
    uuid = models.UUIDField(null=True)
    blob = models.BinaryField(null=True)
    file = models.FileField(null=True)
    address = models.GenericIPAddressField(null=True)
    document = models.JSONField(null=True)
    colour = ColourField(null=True)
    doubled = models.GeneratedField(
        expression=models.F("small") * 2, output_field=models.IntegerField(), db_persist=True
    )


class Flat(models.Model):
    """Only fields that PostgreSQL reads from JSON, one of them under an awkward name."""

    big = models.BigIntegerField(null=True)
    flag = models.BooleanField(null=True)
    text = models.CharField(max_length=12, null=True, db_column="Some text")
    amount = models.DecimalField(max_digits=14, decimal_places=8, null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    uuid = models.UUIDField(null=True)
    tag = models.ForeignKey(Tag, models.SET_NULL, null=True, related_name="+")


class PostgresTypes(models.Model):
    """Tests create this model's table themselves, because it needs the hstore extension."""

    amounts = postgres.ArrayField(postgres.ArrayField(models.DecimalField(max_digits=6, decimal_places=2)))
    labels = postgres.HStoreField()
    numbers = postgres.IntegerRangeField()
    prices = postgres.DecimalRangeField()
    days = postgres.DateRangeField()
    moments = postgres.DateTimeRangeField()
    search = SearchVectorField()

    class Meta:
        managed = False
        required_db_vendor = "postgresql"
