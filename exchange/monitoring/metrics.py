"""Prometheus metrics. They come from the database, so every process gives the same answer."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from exchange.models import Tally
from exchange.monitoring import rollups
from exchange.monitoring.delays import Delays
from exchange.monitoring.flows import FlowReport
from exchange.monitoring.status import Status

_FLOW = ("kind", "flow")
_GAUGES: dict[str, tuple[str, Callable[[FlowReport], float | None]]] = {
    "waiting": ("Changes, events or messages that wait.", lambda report: report.backlog.estimate()),
    "oldest_age_seconds": (
        "Age of the oldest item that waits.",
        lambda report: report.backlog.age.total_seconds() if report.backlog.age else 0,
    ),
    "retrying": ("Items that have failed and will be tried again.", lambda report: report.backlog.retrying),
    "dead": ("Dead letters, or items that are out of attempts.", lambda report: report.backlog.dead),
    "lag": ("Messages in Kafka that a subscription has not received.", lambda report: report.lag),
    "held": ("1 while the flow is disabled, paused or held.", lambda report: bool(report.hold)),
}


class Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        status = Status()
        rollups.top_up(status.flows)
        yield GaugeMetricFamily("exchange_healthy", "1 unless a health check fails.", not status.failing)

        checks = GaugeMetricFamily("exchange_check_ok", "1 if the check passes.", labels=("check", "kind", "name"))
        for check in status.checks:
            if check.problem is not None:
                checks.add_metric((check.kind, check.subject_type, str(check.subject or "")), not check.problem)
        yield checks

        totals = dict(Tally.objects.values_list("kind", "totals"))
        messages = CounterMetricFamily("exchange_messages", "Messages exported, or received.", labels=_FLOW)
        for report in status.flows:
            messages.add_metric(_labels(report), totals.get(report.kind, {}).get(str(report.flow.pk), 0))
        yield messages

        stored = Tally.objects.filter(kind="bus").values_list("delays", flat=True).first() or {}
        meaning = "From the commit of a change or an event until Kafka has its message."
        histogram = HistogramMetricFamily("exchange_export_delay_seconds", meaning, labels=_FLOW)
        for report in status.of_kind("bus"):
            delays = Delays.load(stored.get(str(report.flow.pk)))
            histogram.add_metric(_labels(report), delays.buckets(), delays.seconds)
        yield histogram

        for name, (meaning, measure) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"exchange_{name}", meaning, labels=_FLOW)
            for report in status.flows:
                if (value := measure(report)) is not None:
                    gauge.add_metric(_labels(report), value)
            yield gauge


def _labels(report: FlowReport) -> tuple[str, str]:
    return report.kind, report.flow.name
