"""exchange_verify: compares a flow's topics with the database."""

import datetime as dt
from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.core.management.base import CommandError
from django.db import DatabaseError
from django.utils import timezone

from exchange.errors import ExchangeError
from exchange.management.base import COMMAND_LINE, ExchangeCommand
from exchange.management.progress import Progress
from exchange.models import Bus, Subscription, Verification
from exchange.verify.report import sections
from exchange.verify.verifying import verify

Status, Kind = Verification.Status, Verification.Kind

# The exit status of a check that gave no answer. As with diff, 1 means a difference.
_NO_ANSWER = 2
_UNNAMED: dict[str, str] = {"keep": Kind.LOCAL, "delete": Kind.ORPHANED}
_STRAYS: dict[str, str] = {"keep": Kind.FOREIGN, "delete": Kind.ORPHANED}
_INCOMPLETE = {
    Kind.UNCHECKED: "Objects not compared: {:,}. Correct the handler.",
    Kind.STRAY: "Stray keys: {:,}. Remove them with --repair --strays delete, or accept them with --strays keep.",
    Kind.UNCLAIMED: "Keys whose owner is unknown: {:,}. Accept them with --strays keep.",
}


class Command(ExchangeCommand):
    help = "Compare a bus's or a replica's topics with the database. Exits 1 on a difference, and 2 if it cannot tell."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bus", metavar="name", help="the name of a bus, or of a subscription of the models handler")
        parser.add_argument("--subscription", action="store_true", help="take the subscription, if a bus has its name")
        parser.add_argument("--repair", action="store_true", help="repair the differences, and check them again")
        parser.add_argument(
            "--strays",
            choices=["keep", "delete"],
            help="for keys that belong to no object and no other bus: accept them (keep), or let --repair delete them",
        )
        parser.add_argument(
            "--unnamed",
            choices=["keep", "delete"],
            help="for a replica's rows that have no message: accept them (keep), or let --repair delete them",
        )

    def handle(self, *_: Any, **options: Any) -> None:
        try:
            flow = Subscription.named(options["bus"]) if options["subscription"] else _flow(options["bus"])
            if options["unnamed"] and isinstance(flow, Bus):
                raise ExchangeError(f'"{flow}" is a bus, and --unnamed is for a subscription.')
            if options["strays"] and isinstance(flow, Subscription):
                raise ExchangeError(f'"{flow}" is a subscription, and --strays is for a bus.')
            unnamed = _STRAYS.get(options["strays"]) or _UNNAMED.get(options["unnamed"], "")
            with self.showing(partial(_progress, flow, timezone.now()), options["verbosity"]):
                record = verify(flow, COMMAND_LINE, repair=options["repair"], unnamed=unnamed)
        except (ExchangeError, DatabaseError) as error:
            raise CommandError(str(error), returncode=_NO_ANSWER) from error
        cause = record.error.partition("\n\n")[0]
        if record.status == Status.FAILED:
            raise CommandError(cause, returncode=_NO_ANSWER)
        if options["verbosity"]:
            self._report(record)
        if record.status == Status.DIFFERENT:
            remedy = "Verify again to see why." if record.repair else "Correct them with --repair."
            raise CommandError(f"Keys that differ: {record.differences - record.repaired:,}. {cause or remedy}")
        if record.status == Status.INCOMPLETE:
            raise CommandError(_why_incomplete(record), returncode=_NO_ANSWER)

    def _report(self, record: Verification) -> None:
        rare = [kind for kind in (Kind.MISPLACED, Kind.STRAY) if record.counts.get(kind)]
        kinds = (Kind.MISSING, Kind.STALE, Kind.ORPHANED, *rare)
        counts = ", ".join(f"{record.counts.get(kind, 0):,} {kind}" for kind in kinds)
        read = f"Objects: {record.objects_read:,}. Messages: {record.messages_read:,}."
        self.stdout.write(f'Verification {record} of "{record.flow}": {counts}. {read}')
        for section in sections(record):
            self.stdout.write(f"\n{section.kind.label}: {section.number:,}. {section.meaning}")
            for row in section.sample:
                self.stdout.write("  " + "  ".join(filter(None, map(row.get, ("topic", "key", "object", "detail")))))
            if section.unnamed:
                self.stdout.write(f"  and {section.unnamed:,} more")
        if record.repair and record.differences:
            self.stdout.write(f"\nRepaired {record.repaired:,} of {record.differences:,}.")


def _flow(name: str) -> Bus | Subscription:
    if found := Bus.objects.filter(name=name).first() or Subscription.objects.filter(name=name).first():
        return found
    names = ", ".join(str(flow) for kind in (Bus, Subscription) for flow in kind.objects.all()[:50]) or "none yet"
    raise ExchangeError(f'There is no bus named "{name}", and no such subscription. The admin has: {names}.')


def _progress(flow: Bus | Subscription, since: dt.datetime) -> Progress:
    record = flow.verifications.filter(started_by=COMMAND_LINE, started_at__gte=since).order_by("pk").first()
    return Progress(record.get_stage_display(), record.done, record.total) if record else Progress("")


def _why_incomplete(record: Verification) -> str:
    if record.bus_id:
        return " ".join(_INCOMPLETE[Kind(kind)].format(count) for kind, count in record.unconfirmed_counts.items())
    text = f"Rows that are not confirmed: {sum(record.unconfirmed_counts.values()):,}. The report gives the reasons."
    if record.unconfirmed_counts.keys() & {Kind.UNNAMED, Kind.EXPIRED}:
        text += " To accept rows that no message names, add --unnamed keep."
    return text
