"""exchange_claim: lifts the copy guard from a restored database."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from exchange.flows import copy_guard
from exchange.management.base import ExchangeCommand


class Command(ExchangeCommand):
    help = "Let a database that belongs to another environment send and receive in this one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "role",
            choices=["moved", "copy"],
            help="moved: it replaces the original; copy: it gets its own ce_source and consumer groups",
        )

    def handle(self, *_: Any, **options: Any) -> None:
        if not copy_guard.mismatch():
            raise CommandError("The database already belongs to this environment: there is nothing to claim.")
        copy_guard.claim(as_copy=options["role"] == "copy")
        self.stdout.write("Claimed. The hashes were dropped, and the flows may run again.")
