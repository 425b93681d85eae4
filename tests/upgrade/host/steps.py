"""What the host does on either release."""

import itertools
import time
from pathlib import Path

from django.apps import apps
from django.db import transaction

import exchange

from .models import Order


def folder_of_exchange():
    return str(Path(exchange.__file__).parent)


def rows(model, *fields, **filters):
    found = apps.get_model(model).objects.filter(**filters).order_by("pk")
    return list(found.values_list(*fields, flat=len(fields) == 1))


def save(model, ids, name):
    with transaction.atomic():
        apps.get_model(model).objects.bulk_create(
            [apps.get_model(model)(pk=pk, name=name) for pk in ids],
            update_conflicts=True,
            unique_fields=["id"],
            update_fields=["name"],
        )


def password(cluster):
    return str.__str__(apps.get_model("exchange.Cluster").objects.get(name=cluster).sasl_password.reveal())


def keep_writing(begun, stop):
    """Each order is written once, so a later change cannot make up for one that was not captured."""
    for pk in itertools.count(1000):
        Order.objects.create(pk=pk, name="meanwhile")
        Path(begun).touch()
        if Path(stop).exists():
            return
        time.sleep(0.005)
