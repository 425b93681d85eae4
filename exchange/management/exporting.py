"""What exchange_export and `exchange_backfill --now` share."""

from functools import partial

from django.core.management.base import CommandError
from django.db.models import F, Max, QuerySet, Sum

from exchange.management.base import COMMAND_LINE, ExchangeCommand
from exchange.management.progress import Progress
from exchange.models import Bus, ExportRun
from exchange.outgoing import backfill
from exchange.outgoing.exporter import export


class ExportingCommand(ExchangeCommand):
    def export(self, bus: Bus, verbosity: int) -> None:
        """Exports the bus, to the end of any backfill. Raises CommandError if a run fails or is in doubt."""
        runs = bus.runs.filter(started_by=COMMAND_LINE, pk__gt=bus.runs.aggregate(last=Max("pk"))["last"] or 0)
        with self.showing(partial(_progress, bus, runs), verbosity):
            run = export(bus, started_by=COMMAND_LINE, on_hang=self.on_hang)
        assert run
        if verbosity:
            self.stdout.write(_summary([*runs.filter(pk__lt=run.pk).order_by("pk"), run]))
        if run.status in (ExportRun.Status.FAILED, ExportRun.Status.IN_DOUBT):
            raise CommandError(run.error.partition("\n\n")[0])


def _summary(runs: list[ExportRun]) -> str:
    """Adds up the runs, since a large backfill takes several. The status is that of the last."""
    first, last = runs[0], runs[-1]
    subject = f"Run {last} {last.status}" if first is last else f"Runs {first} to {last}, the last {last.status}"
    exported, cancelled, skipped, failed = (
        sum(getattr(run, count) for run in runs) for count in ("exported", "cancelled", "skipped", "failed")
    )
    return f"{subject}: {exported} exported, {cancelled} cancelled as repeats, {skipped} skipped, {failed} failed."


def _progress(bus: Bus, runs: QuerySet[ExportRun]) -> Progress:
    done = F("exported") + F("cancelled") + F("skipped") + F("failed")
    counts = runs.aggregate(done=Sum(done), selected=Sum("total"))
    if counts["done"] is None:
        return Progress("Waiting for the bus")
    to_come = sum(max(one.total - one.registered, 0) for one in backfill.unfinished(bus.pk).filter(exhausted=False))
    return Progress("Exporting", counts["done"], counts["selected"] + to_come)
