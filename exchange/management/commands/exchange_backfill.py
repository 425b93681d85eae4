"""exchange_backfill: sends a bus's existing objects."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from exchange.management.base import COMMAND_LINE
from exchange.management.exporting import ExportingCommand
from exchange.models import Bus
from exchange.outgoing.backfill import start_backfill
from exchange.transfer.reading import parse_json


class Command(ExportingCommand):
    help = "Start a backfill: the bus's next runs send its existing objects, or a part of them, even if unchanged."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bus", help="the bus's name")
        parser.add_argument("--source", default="", metavar="MODEL", help="only this source, such as shop.Order")
        parser.add_argument(
            "--filter", default="{}", metavar="JSON", help='only the objects that match, such as {"id__gte": 1000}'
        )
        parser.add_argument("--now", action="store_true", help="start those runs, and wait until they have ended")

    def handle(self, *_: Any, **options: Any) -> None:
        bus = Bus.named(options["bus"])
        try:
            given = parse_json(options["filter"])
        except ValueError as error:
            raise CommandError(f"--filter is not valid JSON: {error}") from None
        rows = start_backfill(bus, COMMAND_LINE, source=options["source"], filter=given)
        if options["now"]:
            self.export(bus, options["verbosity"])
        else:
            self.stdout.write(f'The next runs of "{bus}" send about {rows} rows. exchange_export starts them now.')
