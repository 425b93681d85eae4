"""Is it flowing? Every flow, its health and its traffic on one page, with the pause switches."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.db import transaction
from django.http import Http404, HttpRequest
from django.urls import URLPattern, path
from django.utils.translation import gettext as _

from exchange.admin.overview.charts import PERIODS, Traffic
from exchange.admin.overview.checklist import checklist_lines, remedy_link
from exchange.admin.overview.flow_map import map_lines
from exchange.admin.overview.page import PageAdmin
from exchange.admin.shared.base import PAUSE
from exchange.flows.pauses import SWITCHES
from exchange.flows.schedules import queue_task
from exchange.models import Cluster, Heartbeat, Installation, Overview, Trace
from exchange.monitoring import rollups
from exchange.monitoring.status import Status

_RECENT_ACTIONS = 8


class OverviewAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        def home(**arguments: Any) -> str:
            return self.url(Overview, "changelist")

        def button(act: Any) -> Any:
            return self.admin_site.admin_view(self.post(act, PAUSE, home))

        return [
            path("live/", self.view("overview/live.html"), name="exchange_overview_live"),
            path("check/", button(self.check_now), name="exchange_overview_check"),
            *(
                path(
                    f"{verb}/<slug:switch>/<int:pk>/",
                    button(partial(self.flip, paused=verb == "pause")),
                    name=f"exchange_overview_{verb}",
                )
                for verb in ("pause", "resume")
            ),
            *super().get_urls(),
        ]

    def context(self, request: HttpRequest) -> dict[str, Any]:
        status = Status()
        rollups.top_up(status.flows)
        chosen = next((r for r in status.flows if r.slug == request.GET.get("flow")), None)
        period = request.GET.get("period", "")
        traffic = Traffic(status.flows, period if period in PERIODS else "hour", chosen)
        reached = {check.subject: check for check in status.checks if check.kind == "cluster"}
        buses, subscriptions = traffic.rows("bus"), traffic.rows("subscription")
        return {
            "status": status,
            "installation": Installation.get(),
            "traffic": traffic,
            "buses": buses,
            "subscriptions": subscriptions,
            "map_lines": map_lines(buses + subscriptions),
            "clusters": [(cluster, reached.get(cluster)) for cluster in Cluster.objects.all()],
            "failures": [(check, *remedy_link(self, check, status)) for check in status.failing],
            "checklist": checklist_lines(status.checks),
            "passing": sum(check.status == "ok" for check in status.checks),
            "unknown": sum(check.status == "unknown" for check in status.checks),
            "may_trace": self.admin_site.get_model_admin(Trace).has_view_permission(request),
            "actions": self._recent_actions(request),
        }

    def _recent_actions(self, request: HttpRequest) -> list[LogEntry]:
        """The latest actions of all users. The admin's front page shows only the user's own."""
        visible = [
            model._meta.model_name
            for model in self.opts.app_config.get_models()
            if request.user.has_perm(f"exchange.view_{model._meta.model_name}")
        ]
        entries = LogEntry.objects.filter(content_type__app_label="exchange", content_type__model__in=visible)
        return list(entries.select_related("user").order_by("-pk")[:_RECENT_ACTIONS])

    def flip(self, request: HttpRequest, switch: str, pk: int, *, paused: bool) -> None:
        Installation.get()  # The row is made on first use.
        chosen = SWITCHES.get(switch)
        if chosen is None or (target := chosen.model._default_manager.filter(pk=pk).first()) is None:
            raise Http404
        with transaction.atomic():
            if chosen.set(target, paused=paused):
                self.report(request, target, (chosen.paused_text if paused else chosen.resumed_text) % {"name": target})
            else:
                text = _("That was paused already.") if paused else _("That was not paused.")
                self.message_user(request, text, messages.WARNING)

    def check_now(self, request: HttpRequest) -> None:
        if Heartbeat.alive(Heartbeat.QCLUSTER):
            queue_task("exchange.monitoring.tasks.watch")
            self.message_user(request, _("A worker is asked to check. The results appear here by themselves."))
        else:
            text = _("No worker is running to do the checks. Start manage.py qcluster, or run exchange_status.")
            self.message_user(request, text, messages.WARNING)
