"""What the lists of registrations, events and logged changes share: a row waits, or has been set aside."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.outgoing.obstacles import Obstacles, Waiting, obstacle_of
from exchange.admin.shared import display
from exchange.admin.shared.base import ExchangeAdmin
from exchange.models import OutgoingMessage, Registration
from exchange.monitoring.backlog import set_aside_among


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("waiting", _("Waiting")), ("set_aside", _("Set aside")), ("used_up", _("Out of attempts"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        set_aside = set_aside_among(queryset)
        return {
            "waiting": queryset.filter(attempts=0),
            "set_aside": set_aside,
            "used_up": set_aside.filter(due_at=Registration.NEVER),
        }.get(self.value() or "", queryset)


def state_badge(row: Waiting) -> str:
    if obstacle := obstacle_of(row):
        return display.badge(obstacle.label, obstacle.tone)
    if not row.attempts:
        return display.badge(_("Waiting"))
    if row.due_at == Registration.NEVER:
        return display.badge(_("Out of attempts"), "bad")
    return display.badge(_("Set aside"), "warn")


class WaitingColumns(ExchangeAdmin):
    after_last_attempt: Any

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        Obstacles(request, changelist.result_list).note()
        return changelist

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        row = super().get_object(request, object_id, from_field)
        Obstacles(request, [row]).note()
        return row

    def failures_term(self, obj: Any) -> str:
        """The search term that finds the row's failures in the journal."""
        return obj.key

    @admin.display(description=_("state"))
    def state(self, obj: Waiting) -> str:
        if obstacle := obstacle_of(obj):
            run = self.link(obstacle.run, gettext("Run %(run)s") % {"run": obstacle.run}) if obstacle.run else ""
            cause = Truncator(obstacle.cause).chars(160)
            return format_html('{} {}<div class="quiet">{}</div>', state_badge(obj), run, cause)
        if not obj.attempts:
            return state_badge(obj)
        return format_html(
            '{} <a href="{}?{}">{}</a>',
            state_badge(obj),
            self.url(OutgoingMessage, "changelist"),
            urlencode({"q": self.failures_term(obj), "status__exact": OutgoingMessage.Status.FAILED}),
            ngettext("%(count)d failure", "%(count)d failures", obj.attempts) % {"count": obj.attempts},
        )

    @admin.display(description=_("next attempt"))
    def next_attempt(self, obj: Waiting) -> str:
        if obj.due_at == Registration.NEVER:
            return self.after_last_attempt
        return display.timestamp(obj.due_at) if obj.due_at else gettext("Next run")
