from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from exchange.management.base import COMMAND_LINE, ExchangeCommand
from exchange.models import Bus, ExportRun
from exchange.outgoing.exporter import export


class Command(ExchangeCommand):
    help = "Export a bus's registered changes now. Waits its turn if another run holds the bus."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bus", help="the bus's name")

    def handle(self, *_: Any, **options: Any) -> None:
        run = export(Bus.named(options["bus"]), started_by=COMMAND_LINE, on_hang=self.on_hang)
        assert run
        if options["verbosity"]:
            self.stdout.write(
                f"Run {run} {run.status}: {run.exported} exported, {run.cancelled} cancelled as repeats, "
                f"{run.skipped} skipped, {run.failed} failed."
            )
        if run.status in (ExportRun.Status.FAILED, ExportRun.Status.IN_DOUBT):
            raise CommandError(run.error.partition("\n\n")[0])
