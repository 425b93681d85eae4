"""Published events that wait for export."""

import json
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.outgoing.waiting import StateFilter, WaitingColumns
from exchange.admin.shared import bodies, display
from exchange.admin.shared.filters import BusFilter
from exchange.admin.shared.large_table import LargeTableAdmin
from exchange.admin.shared.viewer import Viewer
from exchange.models import Event
from exchange.monitoring.lookup import find_events
from exchange.outgoing.events import retry_events


class EventAdmin(WaitingColumns, LargeTableAdmin):
    introduction = _("Events from publish() that wait for export. Once sent, they are among the outgoing messages.")
    list_display = ("event_key", "type", "bus_link", "state", "published", "next_attempt")
    list_filter = (StateFilter, BusFilter)
    search_help_text = _("An event's whole key, or its message id.")
    fields = ("event_key", "type", "bus_link", "topic_suffix", "message_id", "state", "published", "next_attempt")
    readonly_fields = (*fields, "header_list", "body")
    actions = ("retry", "delete_selected")
    after_last_attempt = _("After a retry")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("bus").defer("value", "headers")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.readonly_fields if Viewer.of(request).sees_bodies(obj) else self.fields

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return find_events(rows, term)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("exchange.delete_event")

    @admin.action(description=_("Retry selected set-aside events"), permissions=["run"])
    def retry(self, request: HttpRequest, queryset: QuerySet[Event]) -> HttpResponse | None:
        return self.act_on(request, queryset, retry_events, _retried)

    @admin.action(description=_("Delete selected events"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[Event]) -> HttpResponse | None:
        return self.act_on(
            request,
            queryset,
            lambda events: events.delete()[0],
            lambda count: ngettext("Deleted %(count)s event.", "Deleted %(count)s events.", count),
            warning=gettext("A deleted event never reaches Kafka, and cannot be brought back."),
        )

    def failures_term(self, obj: Event) -> str:
        return str(obj.message_id)

    @admin.display(description=_("key"))
    def event_key(self, obj: Event) -> str:
        return display.code(obj.key_text or "—")

    @admin.display(description=_("bus"))
    def bus_link(self, obj: Event) -> str:
        return self.link(getattr(obj, "bus", None))

    @admin.display(description=_("published"))
    def published(self, obj: Event) -> str:
        return display.timestamp(obj.created_at)

    @admin.display(description=_("headers"))
    def header_list(self, obj: Event) -> str:
        return bodies.headers(json.loads(obj.headers).items())

    @admin.display(description=_("body"))
    def body(self, obj: Event) -> str:
        return bodies.body(obj.value)


def _retried(count: int) -> str:
    if not count:
        return gettext("Nothing was retried: none of the selected events is set aside.")
    return ngettext("The next run tries %(count)s event afresh.", "The next run tries %(count)s events afresh.", count)
