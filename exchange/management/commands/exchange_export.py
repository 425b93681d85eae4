"""exchange_export: exports one bus's waiting changes once."""

from argparse import ArgumentParser
from typing import Any

from exchange.management.exporting import ExportingCommand
from exchange.models import Bus


class Command(ExportingCommand):
    help = "Export a bus's registered changes now. Waits its turn if another run holds the bus."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bus", help="the bus's name")

    def handle(self, *_: Any, **options: Any) -> None:
        self.export(Bus.named(options["bus"]), options["verbosity"])
