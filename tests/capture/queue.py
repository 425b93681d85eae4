"""Reading the queue in tests."""

from exchange.models import QueueRow, Registration


def take_keys():
    """Empties the queue, and returns the keys that were in it, sorted."""
    keys = sorted(Registration.objects.values_list("key", flat=True))
    QueueRow.objects.all().delete()
    return keys
