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
from exchange.monitoring.delays import Delays
from exchange.monitoring.flows import FlowReport
from exchange.monitoring.rollups import this_minute

_WINDOW = dt.timedelta(minutes=5)
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Branch:
    """A bus with its tables, or a subscription with its models."""

    report: FlowReport
    waiting: str
    names: list[str]
    #: Messages per minute.
    rate: str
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
class Lane:
    #: None for a local queue.
    cluster: Cluster | None
    topic: str
    buses: list[Branch] = field(default_factory=list)
    subscriptions: list[Branch] = field(default_factory=list)


def lanes(rows: list[FlowRow]) -> list[Lane]:
    """The buses' rows have to come first. A subscription is in the lane of each bus that it reads."""
    found: dict[tuple[Cluster | None, str], Lane] = {}

    def lane_of(flow: Bus | Subscription) -> Lane:
        return found.setdefault((flow.cluster, flow.topic), Lane(flow.cluster, flow.topic))

    for branch in _branches(rows):
        flow = branch.report.flow
        if isinstance(flow, Bus):
            lane_of(flow).buses.append(branch)
            continue
        written = [lane for lane in found.values() if lane.buses and lane.cluster == flow.cluster]
        for lane in [lane for lane in written if overlap(lane.topic, flow.topic)] or [lane_of(flow)]:
            lane.subscriptions.append(branch)
    return list(found.values())


def _branches(rows: list[FlowRow]) -> list[Branch]:
    start = this_minute() - _WINDOW
    minutes = (timezone.now() - start) / dt.timedelta(minutes=1)
    messages, delays = Counter[str](), defaultdict[str, Delays](Delays)
    samples = Sample.objects.filter(minute__gte=start, messages__gt=0)
    for kind, pk, count, stored in samples.values_list("kind", "flow_id", "messages", "delays"):
        messages[f"{kind}-{pk}"] += count
        delays[f"{kind}-{pk}"] += Delays.load(stored)
    return [
        Branch(row.report, row.waiting, _names(row.report.flow), _rate(messages[slug] / minutes), delays[slug])
        for row in rows
        for slug in [row.report.slug]
    ]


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
