"""Changes that wait for export, and the objects that were set aside."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.outgoing.per_source import PerSourceAdmin
from exchange.admin.outgoing.waiting import StateFilter, WaitingColumns
from exchange.admin.shared import display
from exchange.admin.shared.filters import BusOfSourceFilter, SourceFilter
from exchange.models import Registration
from exchange.monitoring.lookup import find_registrations
from exchange.outgoing.hidden import hides_keys
from exchange.outgoing.resend import retry


class RegistrationAdmin(WaitingColumns, PerSourceAdmin):
    introduction = _("Changes that wait for export. Each stays here until Kafka has acknowledged its message.")
    list_display = ("object_key", "source_model", "bus_link", "state", "registered", "next_attempt")
    list_filter = (StateFilter, BusOfSourceFilter, SourceFilter)
    fields = ("key", "via", "source_model", "bus_link", "state", "forced", "registered", "next_attempt")
    readonly_fields = fields
    actions = ("retry",)
    after_last_attempt = _("After a retry or a new change")

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        found = find_registrations(rows, term)
        # A match would confirm a guess at a hidden value.
        for source_id, via in set(found.order_by().values_list("source_id", "via").distinct()):
            if hides_keys(source_id, via):
                found = found.exclude(source_id=source_id, via=via)
        return found

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        return lookup.partition("__")[0] != "key" and super().lookup_allowed(lookup, value, request)

    @admin.action(description=_("Retry selected set-aside objects"), permissions=["run"])
    def retry(self, request: HttpRequest, queryset: QuerySet[Registration]) -> HttpResponse | None:
        return self.act_on(request, queryset, retry, _retried)

    @admin.display(description=_("key"))
    def object_key(self, obj: Registration) -> str:
        if obj.via == Registration.EVERYTHING:
            return gettext("All objects")
        if obj.via == Registration.WITHDRAWN:
            return str(_("objects that no longer match the filter"))
        if obj.via in (Registration.EXACT, Registration.UNPARSED):
            return self.short_key(obj)
        return format_html(
            '{} <span class="quiet">({})</span>', self.short_key(obj), obj.via.removeprefix(Registration.FORMER)
        )

    @admin.display(description=_("registered"))
    def registered(self, obj: Registration) -> str:
        return display.timestamp(obj.created_at)


def _retried(count: int) -> str:
    if not count:
        return gettext("Nothing was retried: none of the selected objects is set aside.")
    return ngettext(
        "The next run tries %(count)s object afresh.", "The next run tries %(count)s objects afresh.", count
    )
