"""Repairs a bus's differences through an ordinary run, so that order, hooks, hashes and the journal all apply."""

from contextlib import closing

from django.db import transaction
from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange.capture import matches
from exchange.capture.registering import register_keys
from exchange.db.scratch import Finding
from exchange.models import ExportRun, SentKey, Verification
from exchange.outgoing import sent_keys
from exchange.outgoing.exporter import export
from exchange.verify import flight
from exchange.verify.cases import Kind
from exchange.verify.comparison import BusComparison, Stage
from exchange.verify.leftovers import Leftovers
from exchange.verify.owners import stand_in_key

_CHUNK = 1000


def repair(comparison: BusComparison, differences: int, started_by: str) -> tuple[int, str]:
    """Returns how many differences a second look no longer finds, and the run's error. Raises FlowHeld."""
    comparison.progress(Stage.REPAIRING, 0, 0)
    comparison.require_unchanged()
    if _register(comparison) and (error := _send(comparison, started_by)):
        return 0, error
    comparison.scratch.suspect_only([kind.value for kind in Verification.DIFFERENCES])
    with closing(Leftovers(comparison.bus, comparison.sources)) as leftovers:
        remaining = _count(comparison, differences, leftovers)
    if leftovers.removed:
        if error := _send(comparison, started_by):
            return differences - remaining, error
        remaining = _count(comparison, differences)
    return differences - remaining, ""


def _send(comparison: BusComparison, started_by: str) -> str:
    run = export(comparison.bus, started_by=started_by)
    if run and run.status in (ExportRun.Status.FAILED, ExportRun.Status.IN_DOUBT):
        return gettext_noop("The repairs are registered, but run %(run)s did not send them all. %(error)s") % {
            "run": run,
            "error": run.error,
        }
    return ""


def _count(comparison: BusComparison, total: int, leftovers: Leftovers | None = None) -> int:
    """How many differences remain."""
    return sum(_remains(finding) for finding, _ in comparison.confirm(Stage.REPAIRING, total, leftovers))


# One transaction, or a run that starts meanwhile might send a child without its parent.
@transaction.atomic
def _register(comparison: BusComparison) -> int:
    bus, count = comparison.bus, 0
    for source in comparison.sources:
        for remedies in chunked(comparison.scratch.remedies(source.pk), _CHUNK):
            stand_ins = [
                SentKey(
                    source=source,
                    key=key,
                    topic=destination.topic,
                    message_key=destination.key,
                    destination=sent_keys.destination(bus.pk, *destination),
                    held=False,
                )
                for key, destination in remedies
                if key == stand_in_key(bus, destination)
            ]
            SentKey.objects.bulk_create(stand_ins, ignore_conflicts=True)
            matches.remember(source.pk, [key for key, _destination in remedies])
            # Forced, because the stored hash may well say that the topic has this very message.
            count += register_keys(source.pk, [key for key, _destination in remedies], forced=True)
    return count


def _remains(finding: Finding) -> bool:
    if finding.kind == Kind.WAITING:
        return finding.detail != flight.CHANGED  # Any reason but a newer change means that the repair is unsent.
    return finding.kind in (*Verification.DIFFERENCES, Kind.STRAY)
