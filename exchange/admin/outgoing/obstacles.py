"""Why a change or an event that has not been set aside is not going out."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Min
from django.http import HttpRequest
from django.utils.translation import gettext as _

from exchange.admin.shared import display
from exchange.admin.shared.viewer import Viewer
from exchange.models import Bus, Event, ExportRun, LoggedChange, Registration
from exchange.monitoring.flows import FlowReport

Waiting = Registration | Event | LoggedChange


@dataclass(frozen=True)
class Obstacle:
    label: str
    tone: str
    #: The part of the cause that the viewer may see.
    cause: str
    run: ExportRun | None = None


class Obstacles:
    """Finds the obstacles of the rows on one page, reading each bus's state only once."""

    def __init__(self, request: HttpRequest, rows: Iterable[Any]) -> None:
        self._viewer = Viewer.of(request)
        self._rows = [row for row in rows if isinstance(row, Waiting)]
        self._reports: dict[Bus, FlowReport] = {}

    def note(self) -> None:
        """Stores each row's obstacle on the row, where `obstacle_of` finds it."""
        for row in self._rows:
            # A logged change keeps its count of attempts while it is tried again.
            if not (row.due_at if isinstance(row, LoggedChange) else row.attempts):
                vars(row)["obstacle"] = self._find(row)

    def _find(self, row: Waiting) -> Obstacle | None:
        # A row can outlive its flow until the purge.
        if (bus := getattr(getattr(row, "source", row), "bus", None)) is None:
            return None
        report = self._reports.setdefault(bus, FlowReport(bus))
        if report.hold:
            return Obstacle(_("Held"), "warn", report.hold)
        run = report.last_failure
        if isinstance(row, LoggedChange) and row.state == LoggedChange.State.HELD:
            return Obstacle(_("Held"), "warn", _("An earlier change of its key is set aside."))
        if isinstance(row, LoggedChange) and row.state == LoggedChange.State.SENT:
            return Obstacle(_("Sent"), "busy", _("It will be sent again, since an earlier message may arrive late."))
        if report.setup_error or (run and run.finished_at and row.created_at <= run.finished_at):
            cause = display.headline(self._viewer.cause(bus, report.cause))
            label = _("Stops the bus") if row.pk in report.stopping_changes else _("Cannot be sent")
            return Obstacle(label, "bad", cause, None if report.setup_error else run)
        if isinstance(row, Event) and self._first_set_aside.get((bus.pk, row.topic_suffix, row.key), row.pk) < row.pk:
            return Obstacle(_("Held"), "warn", _("An earlier event of its key is set aside."))
        return None

    @cached_property
    def _first_set_aside(self) -> dict[tuple[Any, ...], int]:
        """For the page's events: the id of the first set-aside event of each bus, topic suffix and key."""
        keys = {row.key for row in self._rows if isinstance(row, Event) and row.key is not None}
        failed = Event.objects.filter(due_at__isnull=False, key__in=keys).order_by()
        return {row[:3]: row[3] for row in failed.values_list("bus", "topic_suffix", "key").annotate(Min("pk"))}


def obstacle_of(row: Waiting) -> Obstacle | None:
    return vars(row).get("obstacle")
