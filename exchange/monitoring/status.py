"""Everything that monitoring knows at one moment, for the overview, the command and the URLs."""

import datetime as dt
from typing import Any

from django.utils import timezone

from exchange.monitoring.check import Check
from exchange.monitoring.flows import FlowReport, flow_reports
from exchange.monitoring.health import checklist


class Status:
    def __init__(self) -> None:
        self.flows = flow_reports()
        self.checks = checklist(self.flows)
        self.failing = [check for check in self.checks if check.problem]

    def of_kind(self, kind: str) -> list[FlowReport]:
        return [report for report in self.flows if report.kind == kind]

    def as_json(self) -> dict[str, Any]:
        return {
            "healthy": not self.failing,
            "buses": [_flow(report) for report in self.of_kind("bus")],
            "subscriptions": [
                _flow(report) | {"lag": report.lag, "lag_age_seconds": _age(report.lag_at)}
                for report in self.of_kind("subscription")
            ],
            "checks": [_check(check) for check in self.checks],
        }


def _flow(report: FlowReport) -> dict[str, Any]:
    backlog = report.backlog
    return {
        "name": report.flow.name,
        "state": report.state.value,
        "waiting": backlog.estimate(),
        "oldest_seconds": None if backlog.age is None else round(backlog.age.total_seconds(), 1),
        "retrying": backlog.retrying,
        "dead": backlog.dead,
        "error": report.cause,
    }


def _check(check: Check) -> dict[str, Any]:
    return {
        "check": check.kind,
        "subject_type": check.subject_type,
        "subject": str(check.subject or ""),
        "status": check.status,
        "problem": check.problem or "",
        "remedy": check.remedy if check.problem else "",
        "age_seconds": _age(check.checked_at),
    }


def _age(moment: dt.datetime | None) -> int | None:
    return max(round((timezone.now() - moment).total_seconds()), 0) if moment else None
