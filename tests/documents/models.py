"""A catalogue with every kind of relation."""

import uuid

from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models


class Note(models.Model):
    # An app without migrations gets its tables before the content types do.
    content_type = models.ForeignKey(ContentType, models.CASCADE, related_name="+", db_constraint=False)
    object_id = models.CharField(max_length=40)
    subject = GenericForeignKey()
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)
    author = models.ForeignKey("Person", models.SET_NULL, null=True, related_name="notes")

    class Meta:
        indexes = [models.Index(fields=["content_type", "object_id"])]


class Person(models.Model):
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)
    email = models.CharField(max_length=100, null=True, unique=True)
    password = models.CharField(max_length=100, default="secret")
    last_seen = models.DateTimeField(null=True)
    friends = models.ManyToManyField("self")


class Passport(models.Model):
    holder = models.OneToOneField(Person, models.CASCADE)
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)


class Section(models.Model):
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)
    parent = models.ForeignKey("self", models.SET_NULL, null=True, related_name="subsections")

    class Meta:
        ordering = ["-rank"]


class Maker(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    code = models.CharField(max_length=40, unique=True)
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)
    remarks = GenericRelation(Note)


class Partner(Person):
    since = models.DateField(null=True)


class Item(models.Model):
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)
    data = models.JSONField(null=True)
    maker = models.ForeignKey(Maker, models.SET_NULL, to_field="code", null=True, related_name="items")
    author = models.ForeignKey(Person, models.SET_NULL, null=True, related_name="written")
    editor = models.ForeignKey(Person, models.SET_NULL, null=True, related_name="edited")
    sections = models.ManyToManyField(Section, related_name="items")
    partners = models.ManyToManyField(Partner, through="Offer", related_name="stocked")
    remarks = GenericRelation(Note, related_query_name="item")


class Offer(models.Model):
    item = models.ForeignKey(Item, models.CASCADE)
    partner = models.ForeignKey(Partner, models.CASCADE, related_name="offers")
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)
    data = models.JSONField(null=True)
    until = models.DateField(null=True)

    class Meta:
        unique_together = [("item", "partner")]


class Notice(models.Model):
    item = models.ForeignKey(Item, models.CASCADE, related_name="notices")
    rank = models.IntegerField(default=0)

    class Meta:
        db_table = "t"  # An alias in generated SQL could have the same name, and hide the table.
        ordering = [models.Case(models.When(rank=1, then=0), default=1)]


class Attribute(models.Model):
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)

    class Meta:
        ordering = ["rank"]


class Shown(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(rank__lt=100)


class Value(models.Model):
    item = models.ForeignKey(Item, models.CASCADE, related_name="values")
    attribute = models.ForeignKey(Attribute, models.CASCADE, related_name="values")
    text = models.TextField(default="")
    rank = models.IntegerField(default=0)

    objects = Shown()

    class Meta:
        ordering = ["attribute"]
