"""The health checklist. It never waits on Kafka: the results of slow checks come from `examination`."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from exchange.flows import copy_guard
from exchange.models import Bus, CheckState, Heartbeat
from exchange.monitoring import backlog
from exchange.monitoring.check import KINDS, Check
from exchange.monitoring.flows import FlowReport


def checklist(reports: list[FlowReport]) -> list[Check]:
    return sorted([*quick_checks(reports), *_stored_checks(reports)], key=lambda check: list(KINDS).index(check.kind))


def quick_checks(reports: list[FlowReport]) -> Iterator[Check]:
    enabled = [report for report in reports if report.flow.enabled]
    yield Check("scheduler", problem=_silence(Heartbeat.QCLUSTER, "qcluster"))
    if _needs_worker(enabled):
        yield Check("worker", problem=_silence(Heartbeat.WORKER, "exchange_worker"))
    yield Check("copy_guard", problem=copy_guard.mismatch())
    for report in enabled:
        flow = report.flow
        yield Check("setup", flow, report.setup_error)
        if flow.cluster:
            yield Check("export" if isinstance(flow, Bus) else "receiving", flow, report.error)
        yield Check("age", flow, _lateness(report))
        yield Check("dead", flow, _dead(report))


def _stored_checks(reports: list[FlowReport]) -> Iterator[Check]:
    states = CheckState.objects.in_bulk()
    flows = [report.flow for report in reports if report.flow.enabled]
    is_copy = bool(copy_guard.mismatch())

    def stored(check: Check, *, examined: bool = True) -> Check:
        return check.as_stored(states) if examined else check

    for cluster in dict.fromkeys(flow.cluster for flow in flows if flow.cluster):
        yield (reached := stored(Check("cluster", cluster), examined=not (cluster.paused or is_copy)))
        if any(flow.cluster == cluster and flow.needs_registry for flow in flows):
            yield stored(Check("registry", cluster), examined=not (cluster.paused or is_copy))
        for flow in flows:
            if flow.cluster == cluster:
                yield stored(Check("topic", flow), examined=reached.status == "ok")
    yield from (stored(Check("triggers", flow)) for flow in flows if isinstance(flow, Bus))
    # Disabled buses too, since their logs go on growing.
    buses = (report.flow for report in reports if isinstance(report.flow, Bus))
    yield from (stored(Check("log_size", bus)) for bus in buses if bus.sends_changes)


def _needs_worker(reports: list[FlowReport]) -> bool:
    """The worker is optional until it has run once, or a flow has nothing else to run it."""
    continuous = [report.flow for report in reports if report.flow.continuous]
    if any(not (flow.schedule_minutes or flow.schedule_cron) for flow in continuous):
        return True
    return bool(continuous) and Heartbeat.of(Heartbeat.WORKER).exists()


def _silence(name: str, command: str) -> str:
    return "" if Heartbeat.alive(name) else _("%(command)s gives no sign of life.") % {"command": command}


def _lateness(report: FlowReport) -> str:
    if not (report.is_late and report.backlog.age):
        return ""
    text = _("The oldest item has waited %(minutes)d min, and the limit is %(limit)d.")
    text %= {"minutes": report.backlog.age.total_seconds() // 60, "limit": report.flow.max_age}
    if not isinstance(report.flow, Bus) and report.flow.messages.filter(blocked=True).exists():
        text += " " + _("Messages wait for other rows. The subscription's page says for which.")
    return f"{text} {report.hold}".strip()


def _dead(report: FlowReport) -> str:
    if not (count := report.backlog.dead):
        return ""
    text = _("Out of attempts: %(count)s.") if isinstance(report.flow, Bus) else _("Dead letters: %(count)s.")
    return text % {"count": f"{backlog.COUNT_CAP}+" if count > backlog.COUNT_CAP else count}
