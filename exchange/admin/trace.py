"""Where is my order? One timeline for a key or a message id."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from exchange.admin import display
from exchange.admin.page import PageAdmin
from exchange.admin.reader import Reader
from exchange.admin.waiting import state_badge
from exchange.errors import storable
from exchange.models import Attempt, Event, ExportRun, IncomingMessage, OutgoingMessage, Registration
from exchange.monitoring.trace import LIMIT, Findings

_TRACED = (Registration, Event, ExportRun, OutgoingMessage, IncomingMessage)


@dataclass(frozen=True)
class Step:
    time: dt.datetime
    #: Whose page tells more, and whose permission decides who sees the step.
    row: Model
    flow: Model | None
    title: str
    tone: str = "plain"
    #: What it is about: a model or an event's type.
    model: str = ""
    key: str = ""
    place: str = ""
    note: str = ""
    badge: str = ""


class TraceAdmin(PageAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return any(_may_see(request, model) for model in _TRACED)

    def context(self, request: HttpRequest) -> dict[str, Any]:
        findings = Findings(request.GET.get("q", ""), storable(request.GET.get("model", "")))
        if findings.term.strip():
            findings.search()
        for row in findings.rows:
            Reader.of(request).withhold_causes(row)
        steps = [step for row in findings.rows for step in _steps(row) if _may_see(request, type(step.row))]
        steps.sort(key=lambda step: step.time)
        return {
            "findings": findings,
            "limit": LIMIT,
            "steps": [(step, self.link(step.row, step.title), self.link(step.flow)) for step in steps],
            "models": sorted({step.model for step in steps if step.model}),
        }


def _may_see(request: HttpRequest, model: type[Model]) -> bool:
    return request.user.has_perm(f"exchange.view_{model._meta.model_name}")


def _steps(row: Any) -> Iterator[Step]:
    # A row can outlive its flow until the purge, hence getattr.
    bus = getattr(row, "bus", None)
    match row:
        case Registration():
            source = getattr(row, "source", None)
            flow, model = (source.bus, source.model) if source else (None, "")
            yield Step(row.created_at, row, flow, _("Registered"), "busy", model, row.key, badge=state_badge(row))
        case Event():
            about = f"event:{row.type}"
            yield Step(row.created_at, row, bus, _("Published"), "busy", about, row.key_text, badge=state_badge(row))
        case ExportRun():
            title = _("Run %(run)s started") % {"run": row}
            note = _by(display.starter(row.started_by)) if row.started_by else ""
            yield Step(row.started_at or row.created_at, row, bus, title, note=note)
        case OutgoingMessage():
            title, tone, note = row.get_status_display(), display.tone(row.status), display.headline(row.text)
            yield Step(row.created_at, row, bus, title, tone, row.model, row.key, display.place(row), note)
        case IncomingMessage():
            yield from _incoming_steps(row)
        case Attempt():
            note = " ".join(filter(None, [display.headline(row.text), _by(row.by)]))
            flow = getattr(row.message, "subscription", None)
            yield Step(row.created_at, row.message, flow, row.get_status_display(), display.tone(row.status), note=note)


def _incoming_steps(message: Any) -> Iterator[Step]:
    flow, status = getattr(message, "subscription", None), IncomingMessage.Status
    title = _("Received") if message.topic else pgettext("step of a trace", "Queued")
    badge = display.status_badge(message) if message.status in (*IncomingMessage.WAITING, status.DEAD) else ""
    yield Step(message.created_at, message, flow, title, "busy", "", message.key, display.place(message), badge=badge)
    # The other ends are lines of its history.
    if message.finished_at and message.status in (status.PROCESSED, status.CANCELLED):
        title, note = message.get_status_display(), display.headline(message.text_start)
        yield Step(message.finished_at, message, flow, title, display.tone(message.status), note=note)


def _by(name: str) -> str:
    return _("By %(name)s.") % {"name": name} if name else ""
