"""The overview's map: for each topic, the buses that write it and the subscriptions that read it."""

import datetime as dt
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from django.utils import formats, timezone
from django.utils.translation import gettext as _

from exchange.admin.overview.charts import FlowRow
from exchange.admin.shared import display
from exchange.errors import ExchangeError
from exchange.incoming.replica.handler import ModelsHandler
from exchange.mapping.topics import overlap
from exchange.models import Bus, Cluster, Sample, Subscription
from exchange.monitoring.backlog import COUNT_CAP
from exchange.monitoring.delays import Delays
from exchange.monitoring.flows import FlowReport
from exchange.monitoring.rollups import this_minute

_WINDOW = dt.timedelta(minutes=5)
_OLDEST_SAMPLE = dt.timedelta(minutes=2)
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Branch:
    """A bus with its tables, or a subscription with its models."""

    report: FlowReport
    waiting: str
    names: list[str]
    #: Messages per minute, to or from the topic.
    rate: str
    #: Per minute, the changes that come from a bus's tables or the messages that a subscription processes.
    #: Empty if that is not known.
    database_rate: str
    delays: Delays

    @property
    def tone(self) -> str:
        return display.tone(self.report.state)

    @property
    def shown_names(self) -> list[str]:
        return self.names[:_NAMES_SHOWN]

    @property
    def further_names(self) -> list[str]:
        return self.names[_NAMES_SHOWN:]

    @property
    def median(self) -> str:
        return _duration(self.delays.quantile(0.5))

    @property
    def p99(self) -> str:
        return _duration(self.delays.quantile(0.99))


@dataclass
class MapLine:
    #: None for a local queue.
    cluster: Cluster | None
    topic: str
    buses: list[Branch] = field(default_factory=list)
    subscriptions: list[Branch] = field(default_factory=list)


def map_lines(rows: list[FlowRow]) -> list[MapLine]:
    """The buses' rows have to come first. A subscription is in the line of each bus that it reads."""
    found: dict[tuple[Cluster | None, str], MapLine] = {}

    def line_of(flow: Bus | Subscription) -> MapLine:
        return found.setdefault((flow.cluster, flow.topic), MapLine(flow.cluster, flow.topic))

    for branch in _branches(rows):
        flow = branch.report.flow
        if isinstance(flow, Bus):
            line_of(flow).buses.append(branch)
            continue
        written = [line for line in found.values() if line.buses and line.cluster == flow.cluster]
        for line in [line for line in written if overlap(line.topic, flow.topic)] or [line_of(flow)]:
            line.subscriptions.append(branch)
    return list(found.values())


def _branches(rows: list[FlowRow]) -> list[Branch]:
    start = this_minute() - _WINDOW
    minutes = (timezone.now() - start) / dt.timedelta(minutes=1)
    messages, delays = Counter[str](), defaultdict[str, Delays](Delays)
    samples = Sample.objects.filter(minute__gte=start, messages__gt=0)
    for kind, pk, count, stored in samples.values_list("kind", "flow_id", "messages", "delays"):
        messages[f"{kind}-{pk}"] += count
        delays[f"{kind}-{pk}"] += Delays.load(stored)
    growth = _backlog_growth([row.report for row in rows], start)
    branches = []
    for row in rows:
        report, count = row.report, messages[row.report.slug]
        # Whatever has entered a queue has either left it, or has made its backlog longer.
        sign, database_rate = 1 if report.kind == "bus" else -1, ""
        if report.slug in growth:
            database_rate = _rate(max(count + sign * growth[report.slug], 0) / minutes)
        names = _names(report.flow)
        branches.append(Branch(report, row.waiting, names, _rate(count / minutes), database_rate, delays[report.slug]))
    return branches


def _backlog_growth(reports: list[FlowReport], start: dt.datetime) -> dict[str, int]:
    """By slug, how much each backlog has grown since `start`. A flow is missing if the samples do not tell."""
    before: dict[str, int | None] = {}
    latest: dict[str, int | None] = {}
    samples = Sample.objects.filter(minute__gte=start - _OLDEST_SAMPLE).exclude(waiting=None).order_by("minute")
    for kind, pk, minute, waiting in samples.values_list("kind", "flow_id", "minute", "waiting"):
        (before if minute < start else latest)[f"{kind}-{pk}"] = waiting
    growth = {}
    for report in reports:
        # A page counts a backlog only up to a cap. The samples have the whole figure.
        now = report.backlog.waiting if report.backlog.waiting <= COUNT_CAP else latest.get(report.slug)
        then = before.get(report.slug, 0 if now == 0 else None)
        if now is not None and then is not None:
            growth[report.slug] = now - then
    return growth


def _names(flow: Bus | Subscription) -> list[str]:
    if isinstance(flow, Bus):
        return [source.model for source in flow.sources.all()]
    # Only the built-in handler tells where it writes. Parameters that it refuses show in the flow's state.
    with suppress(ExchangeError, AttributeError, KeyError, TypeError):
        if issubclass(flow.handler_class(), ModelsHandler):
            lines = flow.handler.parameters["topics"].values()
            return list(dict.fromkeys(f"{line['app']}.*" if "app" in line else str(line["model"]) for line in lines))
    return []


def _rate(per_minute: float) -> str:
    return formats.number_format(round(per_minute, 1)) if 0 < per_minute < 10 else display.number(round(per_minute))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return _("%(milliseconds)d ms") % {"milliseconds": round(seconds * 1000)}
    return display.span(dt.timedelta(seconds=seconds))
