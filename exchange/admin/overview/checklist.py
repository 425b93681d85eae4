"""The health checks as the overview shows them."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.utils.translation import gettext as _

from exchange.admin.shared import display
from exchange.admin.shared.base import ExchangeAdmin
from exchange.models import Bus, IncomingMessage, Installation, Registration
from exchange.monitoring.check import Check
from exchange.monitoring.status import Status
from exchange.outgoing import holding


@dataclass(frozen=True)
class Line:
    """The checks of one kind, with the status of the worst one."""

    title: str
    status: str
    note: str


def checklist_lines(checks: list[Check]) -> list[Line]:
    lines = []
    for _kind, group in groupby(checks, lambda check: check.kind):
        alike = list(group)
        status = next(s for s in ("failing", "unknown", "ok") if any(check.status == s for check in alike))
        names = ", ".join(str(check.subject) for check in alike if check.subject and check.status == status)
        if status == "unknown":
            names = _("Not checked: %(names)s") % {"names": names}
        notes = [] if status == "ok" else [names]
        if times := [check.checked_at for check in alike if check.checked_at and check.status == status]:
            notes.append(_("last checked %(when)s") % {"when": display.ago(min(times))})
        lines.append(Line(alike[0].title, status, " · ".join(filter(None, notes))))
    return lines


def remedy_link(screen: ExchangeAdmin, check: Check, status: Status) -> tuple[str, str]:
    """The URL and title of the page where a failure can be corrected, if there is one."""
    subject = check.subject
    if check.kind == "copy_guard":
        return screen.url(Installation, "changelist"), _("Claim this database")
    if subject is None:
        return "", ""
    report = next((report for report in status.flows if report.flow == subject), None)
    if check.kind == "export" and report and report.failed_run:
        return screen.url(report.failed_run, "change", report.failed_run.pk), _("Open the run")
    if check.kind == "dead" and isinstance(subject, Bus):
        failed: list[Any] = [subject.events.all(), holding.set_aside().filter(source__bus=subject)]
        queue = next((rows.model for rows in failed if rows.filter(due_at=Registration.NEVER).exists()), Registration)
        return f"{screen.url(queue, 'changelist')}?bus={subject.pk}&state=used_up", _("Show them")
    if check.kind == "dead":
        inbox = screen.url(IncomingMessage, "changelist")
        return f"{inbox}?subscription={subject.pk}&status__exact=dead", _("Show them")
    if check.kind == "topic" and report and report.flow.cluster:
        subject = report.flow.cluster
    return screen.url(subject, "change", subject.pk), _("Open “%(name)s”") % {"name": subject}
