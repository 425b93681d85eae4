"""exchange_triggers: checks, repairs or removes the capture triggers."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from exchange.capture import triggers
from exchange.management.base import ExchangeCommand


class Command(ExchangeCommand):
    help = "Check the capture triggers; exits 1 if one is missing, disabled or outdated."

    def add_arguments(self, parser: ArgumentParser) -> None:
        action = parser.add_mutually_exclusive_group()
        action.add_argument("--mend", action="store_true", help="install what is needed, and remove the rest")
        action.add_argument("--remove", action="store_true", help="remove them all until --mend, to uninstall")

    def handle(self, *_: Any, **options: Any) -> None:
        if options["remove"]:
            triggers.set_uninstalled(True)
            self.stdout.write("All triggers are removed. No change is captured until exchange_triggers --mend.")
            return
        if options["mend"]:
            for problem in triggers.problems():
                if problem.remedy:
                    self.stdout.write(f"Mending: {problem.text}")
            triggers.set_uninstalled(False)
        if found := triggers.problems():
            lines = [f"{problem.source.bus}, {problem.source}: {problem.text}" for problem in found]
            remedy = ["Run exchange_triggers --mend."] if any(problem.remedy for problem in found) else []
            raise CommandError("\n".join(lines + remedy))
        self.stdout.write("All triggers are current.")
