"""Reads objects in both ways, with the JSON written by PostgreSQL or by Python, each in a transaction of its own."""

from django.db import transaction

from exchange.formats import jsontext
from exchange.models import Source
from exchange.outgoing.reading import Read, load, render


def document_of(model, **settings):
    return Source(model=model._meta.label, **settings).document()


def by_sql(document, keys):
    with transaction.atomic():
        return render(document, keys)


def by_python(document, keys):
    with transaction.atomic():
        loaded = load(document, keys)
        read = Read({}, loaded.failed, loaded.deferred)
        for key, rows in loaded.found.items():
            try:
                read.found[key] = jsontext.dumps(document.value(rows))
            except Exception as error:
                read.failed[key] = error
        return read
