"""Runs: the list, and one run's progress, result and log."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import format_html_join
from django.utils.translation import gettext, pgettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.outgoing.progress import RunProgress
from exchange.admin.shared import display
from exchange.admin.shared.base import EXPORT
from exchange.admin.shared.filters import BusFilter
from exchange.admin.shared.large_table import LargeTableAdmin
from exchange.models import ExportRun
from exchange.monitoring.lookup import spellings
from exchange.outgoing.requests import cancel_run, notice_dead_runs


class ExportRunAdmin(LargeTableAdmin):
    introduction = _("Newest first. A scheduled run that finds nothing to send is not recorded.")
    list_display = ("number", "bus_link", "outcome", "result", "requested", "starter", "took")
    list_filter = ("status", BusFilter)
    search_fields = ("id",)
    search_help_text = _("A run's number, or the user name of whoever started it.")
    fields = ("status",)
    actions = None

    def get_urls(self) -> list[URLPattern]:
        return [
            self.button("cancel", self.cancel, EXPORT),
            self.fragment("progress", "admin/exchange/exportrun/progress.html", self._progress),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        runs = super().get_queryset(request).prefetch_related("bus")
        # A log or a traceback can be long, and the list shows one line. Only a whole line can be translated.
        return runs.defer("log", "error").annotate(error_start=Left("error", 1000))

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        notice_dead_runs()
        return super().get_object(request, object_id, from_field)

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        number = term.strip().removeprefix("#")
        if number.isdecimal() and len(number) < 19:
            return rows.filter(pk=int(number))
        return rows.filter(started_by__in=spellings(term))

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        notice_dead_runs()
        return super().changelist_view(request, extra_context)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        run = context["original"]
        context |= self._progress(request, run)
        context |= {"title": gettext("Export run %(number)s") % {"number": run}, "subtitle": None}
        return super().render_change_form(request, context, *args, **kwargs)

    def _progress(self, request: HttpRequest, run: ExportRun) -> dict[str, Any]:
        return {"progress": RunProgress(run), "bus_link": self.bus_link(run)}

    def cancel(self, request: HttpRequest, run: ExportRun) -> None:
        if run.status not in ExportRun.ACTIVE:
            text = gettext("Run %(run)s had already ended.") % {"run": run}
            self.message_user(request, text, messages.WARNING)
            return
        cancel_run(run, request.user.get_username())
        text = gettext("Cancelled run %(run)s. Whatever it has not sent stays registered.") % {"run": run}
        self.report(request, run, text)

    @admin.display(description=_("run"))
    def number(self, obj: ExportRun) -> str:
        return str(obj)

    @admin.display(description=_("bus"))
    def bus_link(self, obj: ExportRun) -> str:
        return self.link(getattr(obj, "bus", None))

    @admin.display(description=_("status"))
    def outcome(self, obj: ExportRun) -> str:
        return display.status_badge(obj)

    @admin.display(description=_("result"))
    def result(self, obj: Any) -> str:
        counts = [
            (gettext("Exported"), obj.exported),
            (gettext("Repeats cancelled"), obj.cancelled),
            (gettext("Skipped by handler"), obj.skipped),
            (pgettext("count", "Failed"), obj.failed),
        ]
        lines = [f"{label}: {display.number(count)}" for label, count in counts if count]
        if obj.error_start:
            lines.append(display.headline(obj.error_start, 70))
        return format_html_join("", "<div>{}</div>", zip(lines))

    @admin.display(description=_("requested"))
    def requested(self, obj: ExportRun) -> str:
        return display.timestamp(obj.created_at)

    @admin.display(description=_("started by"))
    def starter(self, obj: ExportRun) -> str:
        return display.starter(obj.started_by)

    @admin.display(description=_("duration"))
    def took(self, obj: ExportRun) -> str:
        return display.span(obj.duration)
