"""What a verification found, in a form to compare."""

from exchange.models import Registration
from exchange.verify.verifying import verify
from tests.sample.models import Product


def check(rig, expect, *, repair=False):
    """Verifies the bus. Returns the Kafka keys by kind of finding, or the object's key where a finding has none."""
    record = verify(rig.bus, "test", repair=repair)
    assert record.status == expect, (record.error, record.samples)
    return {kind: [row["key"] or row["object"] for row in rows] for kind, rows in record.samples.items()}


def details(rig, kind):
    return [row["detail"] for row in rig.bus.verifications.latest("pk").samples[kind]]


def products(*names):
    """Creates products with the keys 1, 2 and so on."""
    Product.objects.bulk_create(Product(pk=pk, name=name) for pk, name in enumerate(names, 1))


def rename(pk, name):
    Product.objects.filter(pk=pk).update(name=name)


def delete(pk):
    Product.objects.filter(pk=pk).delete()


def lose_changes():
    Registration.objects.all().delete()
