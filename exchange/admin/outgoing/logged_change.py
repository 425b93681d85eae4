"""The changes that wait on buses which send every one."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.outgoing.per_source import PerSourceAdmin
from exchange.admin.outgoing.waiting import StateFilter, WaitingColumns
from exchange.admin.shared import display
from exchange.admin.shared.filters import BusOfSourceFilter, SourceFilter
from exchange.admin.shared.viewer import Viewer
from exchange.models import LoggedChange
from exchange.monitoring.flows import flow_reports
from exchange.monitoring.history import waiting_revision
from exchange.monitoring.lookup import find_logged
from exchange.outgoing import holding

# These columns hold unmasked values, which a filter in the URL could reveal letter by letter.
_STORED = ("old_row", "new_row", "context")


class LogStateFilter(StateFilter):
    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [*super().lookups(request, model_admin), ("stopping", _("Stops the bus"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() == "stopping":
            return queryset.filter(pk__in=[pk for report in flow_reports() for pk in report.stopping_changes])
        if self.value() == "waiting":
            return queryset.filter(due_at=None)
        return super().queryset(request, queryset)


class LoggedChangeAdmin(WaitingColumns, PerSourceAdmin):
    introduction = _("Inserts, updates and deletes that wait on buses which send every change, newest first.")
    list_display = ("short_key", "op", "source_model", "bus_link", "standing", "logged", "next_attempt")
    list_filter = (LogStateFilter, BusOfSourceFilter, SourceFilter)
    search_help_text = _(
        "A message id, or an object's whole key. In a very long log, only the oldest and newest changes are "
        "searched by key."
    )
    fields = ("key", "op", "source_model", "bus_link", "id", "standing", "logged", "next_attempt")
    readonly_fields = (*fields, "difference")
    actions = ("retry", "delete_selected")
    after_last_attempt = _("After a retry")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).defer(*_STORED)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.readonly_fields if Viewer.of(request).sees_bodies(obj) else self.fields

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return find_logged(rows, term)

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        return lookup.partition("__")[0] not in _STORED and super().lookup_allowed(lookup, value, request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("exchange.delete_loggedchange")

    def delete_model(self, request: HttpRequest, obj: LoggedChange) -> None:
        holding.drop(LoggedChange.objects.filter(pk=obj.pk))

    @admin.action(description=_("Retry selected set-aside changes"), permissions=["run"])
    def retry(self, request: HttpRequest, queryset: QuerySet[LoggedChange]) -> HttpResponse | None:
        return self.act_on(request, queryset, holding.retry, _retried)

    @admin.action(description=_("Drop selected changes"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[LoggedChange]) -> HttpResponse | None:
        return self.act_on(
            request,
            queryset,
            holding.drop,
            lambda count: ngettext("Dropped %(count)s change.", "Dropped %(count)s changes.", count),
            warning=gettext(
                "A dropped change never reaches Kafka, and leaves a gap in its object's history. Later changes go on."
            ),
        )

    # A column named "state" would show the model's field instead of the method.
    @admin.display(description=_("state"))
    def standing(self, obj: LoggedChange) -> str:
        return self.state(obj)

    @admin.display(description=_("time"))
    def logged(self, obj: LoggedChange) -> str:
        return display.timestamp(obj.created_at)

    @admin.display(description=_("difference"))
    def difference(self, obj: LoggedChange) -> str:
        return render_to_string("admin/exchange/trace/revision.html", {"revision": waiting_revision(obj)})


def _retried(count: int) -> str:
    if not count:
        return gettext("Nothing was retried: none of the selected changes is set aside.")
    return ngettext(
        "The next run tries %(count)s change afresh.", "The next run tries %(count)s changes afresh.", count
    )
