from django.db import models


class Named(models.Model):
    name = models.TextField()

    class Meta:
        abstract = True


class Order(Named):
    pass


class Line(Named):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")


class Note(Named):
    pass


class Page(Named):
    pass


class Customer(Named):
    pass


class Receipt(Named):
    """One for each message that the import handler was given."""
