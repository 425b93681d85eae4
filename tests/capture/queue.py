from exchange.models import QueueRow, Registration


def take_keys():
    """The keys that wait, sorted. It empties the queue."""
    keys = sorted(Registration.objects.values_list("key", flat=True))
    QueueRow.objects.all().delete()
    return keys
