"""exchange_cleanup: applies retention now."""

from typing import Any

from exchange.management.base import ExchangeCommand
from exchange.operations.cleanup import clean_up


class Command(ExchangeCommand):
    help = "Remove hashes, messages and runs that are past their retention. Nothing unsent is removed."

    def handle(self, *_: Any, **options: Any) -> None:
        for kind, count in clean_up().items():
            self.stdout.write(f"Removed {kind}: {count}")
