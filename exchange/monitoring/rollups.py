"""Per-minute samples for charts and counters, made from rows that the flows write anyway."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from django.db import transaction
from django.db.models import QuerySet, Sum
from django.db.models.functions import TruncMinute
from django.utils import timezone

from exchange.models import IncomingMessage, JournalRow, Sample, Tally
from exchange.models.entries import entries_in_row
from exchange.monitoring.delays import Delays
from exchange.monitoring.flows import FlowReport

KEPT = dt.timedelta(hours=25)
# A row with a lower id may commit later. So a row is counted only at this age, when its neighbours have committed.
COMMIT_MARGIN = dt.timedelta(seconds=5)
_ROWS_AT_ONCE = 20_000
_TOP_UP_EVERY = dt.timedelta(seconds=10)
_COUNTED: dict[str, tuple[Any, dict[str, str]]] = {
    "bus": (JournalRow, {"status": JournalRow.Status.EXPORTED}),
    "subscription": (IncomingMessage, {}),
}


def roll_up(reports: list[FlowReport]) -> None:
    for kind in _COUNTED:
        _sample(kind, reports, lambda report: report.backlog.estimate())
        while _count_some(kind):
            pass
    Sample.objects.filter(minute__lt=timezone.now() - KEPT).delete()


def top_up(reports: list[FlowReport]) -> None:
    """A short form of `roll_up` for pages: one step of counting, and no estimate of the backlog."""
    fresh = set(Tally.objects.filter(rolled_at__gt=timezone.now() - _TOP_UP_EVERY).values_list("kind", flat=True))
    for kind in _COUNTED.keys() - fresh:
        _sample(kind, reports, lambda report: None)
        _count_some(kind)


def this_minute() -> dt.datetime:
    return timezone.now().replace(second=0, microsecond=0)


def _sample(kind: str, reports: list[FlowReport], waiting: Callable[[FlowReport], int | None]) -> None:
    seen = [(report, waiting(report)) for report in reports if report.kind == kind]
    minute = this_minute()
    with _locked_tally(kind) as tally:
        if tally is None:
            return
        with _samples(kind, {(minute, report.flow.pk) for report, _count in seen}) as samples:
            for report, count in seen:
                sample = samples[minute, report.flow.pk]
                # A disabled bus gathers changes on purpose, and would dwarf every other delay.
                age = report.backlog.age if report.flow.enabled else None
                sample.delay = max(sample.delay or 0, age.total_seconds() if age else 0)
                sample.waiting = sample.waiting if count is None else count
        tally.rolled_at = timezone.now()


def _count_some(kind: str) -> bool:
    """Add the next rows to the samples and totals. Returns whether there may be more rows."""
    model, wanted = _COUNTED[kind]
    with _locked_tally(kind) as tally:
        if tally is None:
            return False
        ids = model.objects.filter(pk__gt=tally.last_id).order_by("pk").values_list("pk", flat=True)
        if (first := ids.first()) is None:
            return False
        step = ids.filter(pk__lt=first + _ROWS_AT_ONCE)
        if (last := step.filter(created_at__lt=timezone.now() - COMMIT_MARGIN).last()) is None:
            return False
        rows = model.objects.filter(pk__range=(first, last), **wanted)
        counts, delays = _by_minute(rows, kind), _delays_by_minute(rows) if model is JournalRow else {}
        recent = {key for key in counts if key[0] > timezone.now() - KEPT}
        with _samples(kind, recent) as samples:
            for key in recent:
                samples[key].messages += counts[key]
            for key in recent & delays.keys():
                samples[key].delays = asdict(Delays.load(samples[key].delays) + delays[key])
        for (_minute, flow_id), count in counts.items():
            tally.totals[str(flow_id)] = tally.totals.get(str(flow_id), 0) + count
        tally.delays = tally.delays or {}
        for (_minute, flow_id), seen in delays.items():
            tally.delays[str(flow_id)] = asdict(Delays.load(tally.delays.get(str(flow_id))) + seen)
        tally.last_id = last
        return not step.filter(pk__gt=last).exists()


def _by_minute(rows: QuerySet[Any], flow: str) -> dict[tuple[dt.datetime, int], int]:
    count = Sum(entries_in_row(rows.model))
    groups = rows.values_list(TruncMinute("created_at", tzinfo=dt.UTC), flow).annotate(count=count)
    return {(minute, flow_id): count for minute, flow_id, count in groups}


def _delays_by_minute(rows: QuerySet[Any]) -> dict[tuple[dt.datetime, int], Delays]:
    """A batch's rows of the journal are written as soon as Kafka has acknowledged it."""
    found: dict[tuple[dt.datetime, int], Delays] = defaultdict(Delays)
    batches = rows.exclude(committed_ms=None).values_list("bus", "created_at", "committed_ms").annotate(Sum("size"))
    for bus_id, sent_at, committed_ms, count in batches:
        seconds = max(sent_at.timestamp() - committed_ms / 1000, 0)
        found[sent_at.replace(second=0, microsecond=0), bus_id].observe(seconds, count)
    return found


@contextmanager
def _locked_tally(kind: str) -> Iterator[Tally | None]:
    """Lock the tally, and save it at the end. Gives None if another process has it locked."""
    Tally.objects.get_or_create(kind=kind)
    with transaction.atomic():
        tally = Tally.objects.select_for_update(skip_locked=True).filter(kind=kind).first()
        yield tally
        if tally:
            tally.save()


@contextmanager
def _samples(kind: str, keys: set[tuple[dt.datetime, int]]) -> Iterator[dict[tuple[dt.datetime, int], Sample]]:
    """The samples of these minutes and flows, made where missing and saved at the end."""
    samples = {(minute, pk): Sample(kind=kind, minute=minute, flow_id=pk) for minute, pk in keys}
    stored = Sample.objects.filter(kind=kind, minute__in={minute for minute, _pk in keys})
    for values in stored.values("minute", "flow_id", "messages", "waiting", "delay", "delays"):
        if (key := (values["minute"], values["flow_id"])) in samples:
            samples[key] = Sample(kind=kind, **values)
    yield samples
    Sample.objects.bulk_create(
        samples.values(),
        update_conflicts=True,
        unique_fields=("minute", "kind", "flow_id"),
        update_fields=("messages", "waiting", "delay", "delays"),
    )
