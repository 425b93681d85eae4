"""exchange_consume: imports one subscription's messages once."""

from argparse import ArgumentParser
from typing import Any

from exchange.incoming.drain import consume
from exchange.management.base import ExchangeCommand
from exchange.models import IncomingMessage, Subscription

Status = IncomingMessage.Status


class Command(ExchangeCommand):
    help = "Receive up to the topic's present end, process what is due, and exit."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("subscription", help="the subscription's name")

    def handle(self, *_: Any, **options: Any) -> None:
        drained = consume(Subscription.named(options["subscription"]), on_hang=self.on_hang)
        counts = drained.counts
        if options["verbosity"]:
            self.stdout.write(
                f"{drained.received} received, {counts[Status.PROCESSED]} processed, "
                f"{counts[Status.CANCELLED]} cancelled, {counts[Status.RETRYING]} to be retried, "
                f"{counts[Status.DEAD]} dead."
            )
            for text in drained.notes:
                self.stdout.write(text)
