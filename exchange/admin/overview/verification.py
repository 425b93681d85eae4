"""Verifications: the card on a flow's page, the list, and one report."""

import datetime as dt
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.utils import timezone
from django.utils.html import format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.incoming.subscription import IMPORT
from exchange.admin.shared import display
from exchange.admin.shared.base import EXPORT, ExchangeAdmin
from exchange.admin.shared.filters import BusFilter, SubscriptionFilter
from exchange.admin.shared.large_table import LargeTableAdmin
from exchange.admin.shared.viewer import Viewer
from exchange.models import Bus, Heartbeat, Subscription, Verification
from exchange.verify.report import Section, sections
from exchange.verify.verifying import repair_hold, request_stray_removal, request_verification

Status = Verification.Status

_TONES = {
    Status.MATCHED: "good",
    Status.REPAIRED: "good",
    Status.INCOMPLETE: "warn",
    Status.DIFFERENT: "bad",
    Status.FAILED: "bad",
}
_SILENCE = dt.timedelta(minutes=2)


@dataclass(frozen=True)
class Shown:
    """A verification as pages show it."""

    record: Verification

    @property
    def active(self) -> bool:
        return self.record.status in Verification.ACTIVE

    @property
    def badge(self) -> str:
        return display.badge(self.record.get_status_display(), _TONES.get(Status(self.record.status), "busy"))

    @property
    def stage(self) -> str:
        if self.record.subscription_id and self.record.stage == Verification.Stage.CONFIRMING:
            return gettext("Confirming")
        return self.record.get_stage_display()

    @property
    def sections(self) -> list[Section]:
        return sections(self.record)

    @property
    def obstacle(self) -> str:
        if self.record.status == Status.QUEUED and not Heartbeat.alive(Heartbeat.QCLUSTER):
            return gettext("No worker is running, so this verification has to wait. Start one with: manage.py qcluster")
        if self.active and timezone.now() - self.record.seen_at > _SILENCE:
            return gettext(
                "It has not moved for some time. Either it waits for a long run or a free worker, "
                "or its process has died: then verify again."
            )
        return ""


def card(flow: Bus | Subscription) -> dict[str, Any]:
    last = flow.verifications.order_by("pk").last()
    return {
        "flow": flow,
        "kind": flow._meta.model_name,
        "repair_hold": repair_hold(flow),
        "shown": last and Shown(last),
    }


class VerificationAdmin(LargeTableAdmin):
    introduction = _("The last comparisons with Kafka. Start one on the page of a bus or of a replica's subscription.")
    list_display = ("number", "flow_link", "outcome", "result", "requested")
    list_filter = ("status", BusFilter, SubscriptionFilter)
    search_fields = ("bus__name",)
    search_help_text = _("The name of a bus or a subscription.")
    fields = ("status",)
    actions = None

    def get_urls(self) -> list[Any]:
        return [
            path("bus/", include(self._urls_of(Bus, EXPORT))),
            path("subscription/", include(self._urls_of(Subscription, IMPORT))),
            self.fragment("report", "admin/exchange/verification/report.html", self._report),
            *super().get_urls(),
        ]

    def _urls_of(self, model: type[Bus | Subscription], permission: str) -> list[Any]:
        flows = ExchangeAdmin(model, self.admin_site)
        strays = [flows.button("remove_strays", partial(self.remove_strays, flows), permission)] if model is Bus else []
        return [
            *strays,
            flows.button("verify", partial(self.verify, flows, repair=False), permission),
            flows.button("repair", partial(self.verify, flows, repair=True), permission),
            flows.fragment("verification", "admin/exchange/verification/card.html", lambda _request, flow: card(flow)),
        ]

    def verify(self, flows: ExchangeAdmin, request: HttpRequest, flow: Bus | Subscription, *, repair: bool) -> None:
        if repair:
            Viewer.of(request).check_unbarred(flow)
        record = request_verification(flow, request.user.get_username(), repair=repair)
        if repair:
            text = gettext("Requested verification %(number)s, with repair.")
        else:
            text = gettext("Requested verification %(number)s.")
        flows.report(request, flow, text % {"number": record})

    def remove_strays(self, flows: ExchangeAdmin, request: HttpRequest, bus: Bus) -> None:
        Viewer.of(request).check_unbarred(bus)
        record = request_stray_removal(bus, request.user.get_username())
        text = gettext("Requested verification %(number)s, with repair and the removal of stray keys.")
        flows.report(request, bus, text % {"number": record})

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return rows.filter(Q(bus__name=term.strip()) | Q(subscription__name=term.strip()))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Verification]:
        return super().get_queryset(request).select_related("bus", "subscription")

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        record = context["original"]
        title = gettext("Verification %(number)s") % {"number": record}
        context |= self._report(request, record) | {"title": title, "subtitle": None}
        return super().render_change_form(request, context, *args, **kwargs)

    def _report(self, request: HttpRequest, record: Verification) -> dict[str, Any]:
        return {"shown": Shown(record), "flow_link": self.flow_link(record)}

    @admin.display(description=_("number"))
    def number(self, record: Verification) -> str:
        return str(record)

    @admin.display(description=_("bus or subscription"))
    def flow_link(self, record: Verification) -> str:
        return self.link(record.flow)

    @admin.display(description=_("status"))
    def outcome(self, record: Verification) -> str:
        return Shown(record).badge

    @admin.display(description=_("result"))
    def result(self, record: Verification) -> str:
        counts = ((section.kind.label, display.number(section.number)) for section in sections(record))
        return format_html_join("", "<div>{}: {}</div>", counts) or display.headline(record.error, 70)

    @admin.display(description=_("requested"))
    def requested(self, record: Verification) -> str:
        return display.timestamp(record.created_at)
