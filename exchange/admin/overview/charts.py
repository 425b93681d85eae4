"""The overview's figures and charts, from the roll-ups. A chart is drawn on a plane of 100 by 100 and stretched."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

from django.db.models import Max, Sum
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from exchange.admin.shared import display
from exchange.models import Sample
from exchange.monitoring import backlog
from exchange.monitoring.flows import FlowReport
from exchange.monitoring.rollups import this_minute

#: How many steps each period has, and how many minutes a step.
PERIODS = {"hour": (60, 1), "day": (96, 15)}
_KINDS = ("bus", "subscription")
_ROUND_SECONDS = (2, 10, 30, 60, 120, 240, 600, 1200, 3600, 7200, 21600, 43200, 86400)
_ESTIMATE_LASTS = dt.timedelta(minutes=3)

Series = Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    #: An SVG path for each kind of flow.
    paths: dict[str, str]
    #: From the top down.
    scale: list[str]
    times: list[str]
    #: What each step says when pointed at.
    tips: list[str]


@dataclass(frozen=True)
class FlowRow:
    report: FlowReport
    waiting: str
    last_hour: int
    sparkline: str


class Traffic:
    def __init__(self, reports: list[FlowReport], period: str, chosen: FlowReport | None) -> None:
        self.reports, self.period, self.chosen = reports, period, chosen
        self.steps, self.minutes = PERIODS[period]
        self.now = this_minute()
        self.step = dt.timedelta(minutes=self.minutes)
        self.start = self.now - dt.timedelta(minutes=self.now.minute % self.minutes) - self.step * (self.steps - 1)
        self.kinds = [kind for kind in _KINDS if any(r.kind == kind for r in ([chosen] if chosen else reports))]
        self._messages = {kind: [0] * self.steps for kind in self.kinds}
        self._delays: dict[str, list[float | None]] = {kind: [None] * self.steps for kind in self.kinds}
        samples = Sample.objects.filter(minute__range=(self.start, self.now), kind__in=self.kinds)
        if chosen:
            samples = samples.filter(flow_id=chosen.flow.pk)
        for kind, minute, messages, delay in samples.values_list("kind", "minute").annotate(
            Sum("messages"), Max("delay")
        ):
            index = (minute - self.start) // self.step
            self._messages[kind][index] += messages
            if delay is not None:
                self._delays[kind][index] = max(self._delays[kind][index] or 0, delay)

    @property
    def totals(self) -> dict[str, int]:
        return {kind: sum(series) for kind, series in self._messages.items()}

    @property
    def throughput(self) -> Chart:
        stacks = [sum(step) for step in zip(*self._messages.values(), strict=True)]
        top = next(top for top in _round_numbers() if top >= max(stacks))
        paths, floor = {}, [0] * self.steps
        for kind, series in self._messages.items():
            paths[kind], floor = _bars(series, floor, top), list(series)
        return self._chart(paths, top, self._messages, lambda value: display.number(int(value)))

    @property
    def delay(self) -> Chart:
        longest = max((value or 0 for series in self._delays.values() for value in series), default=0)
        days = (86400 * number for number in _round_numbers())
        top = next((top for top in _ROUND_SECONDS if top >= longest), 0) or next(top for top in days if top >= longest)
        paths = {kind: _line(series, top) for kind, series in self._delays.items()}
        return self._chart(paths, top, self._delays, lambda value: display.span(dt.timedelta(seconds=value)))

    def _chart(self, paths: dict[str, str], top: int, series: dict[str, Any], word: Callable[[float], str]) -> Chart:
        names = {"bus": pgettext("direction", "Export"), "subscription": pgettext("direction", "Import")}
        times = [display.clock(self.start + self.step * index) for index in range(self.steps)]
        tips = [
            " · ".join([time, *(f"{names[k]} {'—' if s[i] is None else word(s[i])}" for k, s in series.items())])
            for i, time in enumerate(times)
        ]
        return Chart(paths, [word(top), word(top / 2), "0"], [*times[:: self.steps // 4], _("now")], tips)

    def rows(self, kind: str) -> list[FlowRow]:
        return [self._row(report) for report in self.reports if report.kind == kind]

    def _row(self, report: FlowReport) -> FlowRow:
        samples = self._last_hour[report.kind, report.flow.pk]
        series = [0] * 30
        for minute, messages, _waiting in samples:
            series[29 - (self.now - minute) // dt.timedelta(minutes=2)] += messages
        estimates = [waiting for minute, _n, waiting in samples if waiting and self.now - minute < _ESTIMATE_LASTS]
        waiting = display.capped(report.backlog.waiting)
        if report.backlog.waiting > backlog.COUNT_CAP and estimates and estimates[-1] > backlog.COUNT_CAP:
            waiting = f"≈ {display.number(estimates[-1])}"
        return FlowRow(report, waiting, sum(series), _bars(series, [0] * 30, max(series)))

    @cached_property
    def _last_hour(self) -> dict[tuple[str, int], list[Any]]:
        samples = Sample.objects.filter(minute__range=(self.now - dt.timedelta(minutes=59), self.now))
        by_flow = defaultdict(list)
        for kind, pk, *values in samples.order_by("minute").values_list(
            "kind", "flow_id", "minute", "messages", "waiting"
        ):
            by_flow[kind, pk].append(values)
        return by_flow


def _round_numbers() -> Iterator[int]:
    """Tops for a chart's scale. They are even, so that the middle mark is a whole number."""
    yield from (2, 4)
    yield from (digits * 10**power for power in count() for digits in (10, 20, 30, 40, 60, 80))


def _bars(series: Sequence[int], floor: Sequence[int], top: int) -> str:
    width = 100 / len(series)
    return "".join(
        # The least height keeps a single message visible beside a million.
        f"M{(index + 0.12) * width:.2f} {100 - below / top * 100:.2f}v-{max(value / top * 100, 1):.2f}"
        f"h{width * 0.76:.2f}v{max(value / top * 100, 1):.2f}z"
        for index, (value, below) in enumerate(zip(series, floor, strict=True))
        if value
    )


def _line(series: Series, top: int) -> str:
    """An SVG path with gaps where nothing was measured. A point between two gaps is a dot."""
    parts = []
    for index, value in enumerate(series):
        if value is not None:
            point = f"{(index + 0.5) * 100 / len(series):.2f} {100 - value / top * 100:.2f}"
            parts.append(f"L{point}" if index and series[index - 1] is not None else f"M{point}h0")
    return "".join(parts)
