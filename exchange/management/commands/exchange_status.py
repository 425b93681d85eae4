"""exchange_status: prints the flows' states and the health checks."""

import json
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from exchange.management.base import ExchangeCommand
from exchange.monitoring.examination import examine
from exchange.monitoring.status import Status

_COLUMNS = ("name", "state", "waiting", "oldest_seconds", "retrying", "dead", "lag")


class Command(ExchangeCommand):
    help = "Report each flow's backlog, age and errors, and run the health checks. Exits 1 if one fails."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print what the health URL gives")

    def handle(self, *_: Any, **options: Any) -> None:
        examine()
        status = Status()
        report = status.as_json()
        if options["json"]:
            self.stdout.write(json.dumps(report, indent=2))
        else:
            self._table("bus", report["buses"])
            self._table("subscription", report["subscriptions"])
            self._checklist(status)
        if status.failing:
            raise CommandError(f"Unhealthy: {len(status.failing)} of {len(status.checks)} checks fail.")

    def _table(self, kind: str, flows: list[dict[str, Any]]) -> None:
        if not flows:
            return
        columns = [column for column in _COLUMNS if column in flows[0]]
        rows = [[kind.upper(), *(column.upper() for column in columns[1:])]]
        rows += [["-" if flow[column] is None else str(flow[column]) for column in columns] for flow in flows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  ".join(map(str.ljust, row, widths)).rstrip())
        self.stdout.write()

    def _checklist(self, status: Status) -> None:
        styles = {"ok": self.style.SUCCESS, "failing": self.style.ERROR, "unknown": self.style.WARNING}
        for check in status.checks:
            self.stdout.write(f"{styles[check.status](check.status.ljust(8))} {check}")
            if check.problem:
                self.stdout.write(f"{'':8} {check.problem}\n{'':8} {check.remedy}")
