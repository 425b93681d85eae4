"""Where is my order? One timeline for a key or a message id."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from exchange.admin.outgoing.obstacles import Obstacles, Waiting, obstacle_of
from exchange.admin.outgoing.waiting import state_badge
from exchange.admin.overview.history import histories
from exchange.admin.overview.page import PageAdmin
from exchange.admin.shared import display
from exchange.admin.shared.viewer import Viewer
from exchange.errors import storable
from exchange.incoming.decoded import inbox_key
from exchange.models import Attempt, Event, ExportRun, IncomingMessage, LoggedChange, OutgoingMessage, Registration
from exchange.monitoring.trace import LIMIT, Findings

_TRACED = (Registration, LoggedChange, Event, ExportRun, OutgoingMessage, IncomingMessage)
_STARTED, _SENT, _RECEIVED, _TRIED, _ENDED, _WAITING = range(6)


@dataclass(frozen=True)
class TraceStep:
    time: dt.datetime
    #: The step links to this row's page, and only users who may view the row see it.
    row: Model
    flow: Model | None
    title: str
    tone: str = "plain"
    #: What it is about: a model or an event's type.
    model: str = ""
    key: str = ""
    detail: str = ""
    note: str = ""
    badge: str = ""
    #: How far along a message's way the step is. It orders steps that have the same time.
    stage: int = 0


class TraceAdmin(PageAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return any(_may_see(request, model) for model in _TRACED)

    def context(self, request: HttpRequest) -> dict[str, Any]:
        findings = Findings(request.GET.get("q", ""), storable(request.GET.get("model", "")))
        if findings.term.strip():
            findings.search()
        for row in findings.rows:
            Viewer.of(request).withhold_causes(row)
        Obstacles(request, findings.rows).note()
        steps = _in_order([step for row in findings.rows for step in _steps(row, findings.term.strip())])
        steps = [step for step in steps if _may_see(request, type(step.row))]
        return {
            "findings": findings,
            "limit": LIMIT,
            "histories": histories(
                self, request, [row for row in findings.rows if _may_see(request, type(row))]
            ).items(),
            "steps": [(step, self.link(step.row, step.title), self.link(step.flow)) for step in steps],
            "models": sorted({step.model for step in steps if step.model}),
        }


def _may_see(request: HttpRequest, model: type[Model]) -> bool:
    return request.user.has_perm(f"exchange.view_{model._meta.model_name}")


def _in_order(steps: list[TraceStep]) -> list[TraceStep]:
    """Sort the steps so that a cause comes before its effect, even if its stored time is later.

    The journal is written after Kafka's answer, by when a consumer may have the message. Clocks differ too.
    """
    earliest: dict[Any, dt.datetime] = {}
    ordered = []
    for step in sorted(steps, key=lambda step: -step.stage):
        time = min([step.time, *(earliest[link] for link in _effects(step) if link in earliest)])
        for link in _causes(step):
            earliest[link] = min(time, earliest.get(link, time))
        ordered.append(replace(step, time=time))
    return sorted(ordered, key=lambda step: (step.time, step.stage))


def _effects(step: TraceStep) -> list[Any]:
    if isinstance(step.row, OutgoingMessage) and step.row.status == OutgoingMessage.Status.EXPORTED:
        return [_identity(step.row)]
    return [step.row.pk] if isinstance(step.row, ExportRun) else []


def _causes(step: TraceStep) -> list[Any]:
    if isinstance(step.row, OutgoingMessage):
        return [step.row.run_id]
    if isinstance(step.row, IncomingMessage) and step.stage == _RECEIVED:
        return [step.row.message_id, (step.row.topic, step.row.partition, step.row.offset)]
    return []


def _identity(message: OutgoingMessage) -> Any:
    return str(message.message_id) if message.message_id else (message.topic, message.partition, message.offset)


def _steps(row: Any, term: str) -> Iterator[TraceStep]:
    # A row can outlive its flow until the purge, hence getattr.
    bus = getattr(row, "bus", None)
    match row:
        case Registration():
            source = getattr(row, "source", None)
            flow, model = (source.bus, source.model) if source else (None, "")
            is_own = row.via in (Registration.EXACT, Registration.UNPARSED)
            step = _waiting(row, flow, _("Registered"), model, row.key if is_own else term)
            yield step if is_own else replace(step, detail=_origin(row))
        case LoggedChange():
            source = getattr(row, "source", None)
            flow, model = (source.bus, source.model) if source else (None, "")
            yield replace(_waiting(row, flow, _("Logged"), model, row.key), detail=row.get_op_display())
        case Event():
            yield _waiting(row, bus, _("Published"), f"event:{row.type}", row.key_text)
        case ExportRun():
            title = _("Run %(run)s started") % {"run": row}
            note = _by(display.starter(row.started_by)) if row.started_by else ""
            yield TraceStep(row.started_at or row.created_at, row, bus, title, note=note, stage=_STARTED)
        case OutgoingMessage():
            title, tone, note = row.get_status_display(), display.tone(row.status), display.headline(row.text)
            yield TraceStep(
                row.created_at, row, bus, title, tone, row.model, row.key, display.position(row), note, stage=_SENT
            )
        case IncomingMessage():
            yield from _incoming_steps(row)
        case Attempt():
            note = " ".join(filter(None, [display.headline(row.text), _by(row.by)]))
            flow = getattr(row.message, "subscription", None)
            yield TraceStep(
                row.created_at,
                row.message,
                flow,
                row.get_status_display(),
                display.tone(row.status),
                note=note,
                stage=_TRIED,
            )


def _waiting(row: Waiting, bus: Model | None, title: str, model: str, key: str) -> TraceStep:
    tone, note = (obstacle.tone, obstacle.cause) if (obstacle := obstacle_of(row)) else ("busy", "")
    return TraceStep(row.created_at, row, bus, title, tone, model, key, "", note, state_badge(row), _WAITING)


def _origin(change: Registration) -> str:
    if change.via == Registration.EVERYTHING:
        return _("with all objects")
    if change.via == Registration.WITHDRAWN:
        return _("if it no longer matches the filter")
    if change.via.startswith(Registration.FORMER):
        return _("under its former key %(key)s") % {"key": change.key}
    return _("through an embedded row (%(via)s = %(key)s)") % {"via": change.via, "key": change.key}


def _incoming_steps(message: Any) -> Iterator[TraceStep]:
    flow, status = getattr(message, "subscription", None), IncomingMessage.Status
    title = _("Received") if message.topic else pgettext("step of a trace", "Queued")
    badge = display.status_badge(message) if message.status in (*IncomingMessage.WAITING, status.DEAD) else ""
    yield TraceStep(
        message.created_at,
        message,
        flow,
        title,
        "busy",
        "",
        inbox_key(flow, message.key),
        display.position(message),
        badge=badge,
        stage=_RECEIVED,
    )
    # Failures and decisions are shown from the message's attempts instead.
    if message.finished_at and message.status in (status.PROCESSED, status.CANCELLED):
        title, note = message.get_status_display(), display.headline(message.text_start)
        yield TraceStep(
            message.finished_at, message, flow, title, display.tone(message.status), note=note, stage=_ENDED
        )


def _by(name: str) -> str:
    return _("By %(name)s.") % {"name": name} if name else ""
