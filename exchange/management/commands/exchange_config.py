"""exchange_config: writes or applies the configuration file."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from exchange.capture.editing import edit
from exchange.incoming.starting import start_warnings
from exchange.management.base import ExchangeCommand
from exchange.models import Subscription
from exchange.transfer.whole import apply_file, configuration_text


class Command(ExchangeCommand):
    help = "Write or apply clusters, handlers, buses, sources and subscriptions as one JSON file, without secrets."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        write = actions.add_parser("write", help="write the configuration")
        write.add_argument("file", type=Path, nargs="?", help="default: standard output")
        apply = actions.add_parser("apply", help="add and change what the file names, all or nothing")
        apply.add_argument("file", type=Path)
        apply.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
        apply.add_argument(
            "--prune", action="store_true", help="also delete what the file's sections leave out, with its messages"
        )

    def handle(self, *_: Any, **options: Any) -> None:
        if options["action"] == "write":
            self._write(options["file"])
            return
        if options["dry_run"]:
            self._print(*apply_file(options["file"], preview=True, prune=options["prune"]))
            self._print("This was a dry run: nothing was changed.")
            return
        with edit():  # What the file does is printed before it is committed.
            self._print(*apply_file(options["file"], prune=options["prune"]))
        self._print(*(f"note: {warning}" for warning in start_warnings(Subscription.objects.all())))
        self._print("The file is applied.")

    def _print(self, *lines: str) -> None:
        for line in lines:
            self.stdout.write(line)
        self.stdout.flush()

    def _write(self, file: Path | None) -> None:
        text = configuration_text()
        if file is None:
            self.stdout.write(text)
            return
        try:
            file.write_text(text, encoding="utf-8")
        except OSError as error:
            raise CommandError(f"Cannot write {file}: {error.strerror}.") from None
