"""A handler that fails on request, and messages for it."""

from exchange.api import enqueue
from exchange.handlers import Decline, PermanentError
from tests.incoming.exchange_handlers import Effects
from tests.sample.models import Stock

ERRORS = {"retry": ValueError, "dead": PermanentError, "decline": Decline}


class Fussy(Effects):
    """Writes first, then fails as the message says, until `stop_failing()`."""

    def handle(self, message):
        super().handle(message)
        if "fail" in message.value and not Stock.objects.filter(warehouse="mended").exists():
            raise ERRORS[message.value["fail"]]("not today")


def stop_failing():
    Stock.objects.create(warehouse="mended")


def put(feed, key, n, sequence=None, **more):
    headers = {"ce_source": "a", "ce_sequence": str(sequence)} if sequence else None
    return enqueue(feed.subscription.name, {"n": n, **more}, key=key, headers=headers)
