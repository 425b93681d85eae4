"""The journal: what became of each object in each run."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared import display
from exchange.admin.shared.filters import BusOfRunFilter, ModelFilter, RunFilter
from exchange.admin.shared.large_table import LargeTableAdmin
from exchange.errors import ExchangeError
from exchange.kafka.fetch import fetch
from exchange.models import Bus, ExportRun, OutgoingMessage
from exchange.monitoring.lookup import find_outgoing
from exchange.outgoing.resend import resend


class OutgoingMessageAdmin(LargeTableAdmin):
    introduction = _("What became of each object in each run, newest first.")
    list_display = ("short_key", "model_label", "outcome", "result", "origin", "time")
    list_filter = (RunFilter, "status", BusOfRunFilter, ModelFilter)
    search_help_text = _('A message id, or an object\'s whole key, such as 42, or [7,"A"] for several fields.')
    fieldsets = (
        (None, {"fields": ("key", "model_label", "outcome", "bus_link", "run_link", "time", "log_text")}),
        (_("In Kafka"), {"fields": ("topic", "partition", "offset", "message_id")}),
    )
    readonly_fields = ("model_label", "outcome", "bus_link", "run_link", "time", "log_text")
    actions = ("resend",)

    def get_urls(self) -> list[URLPattern]:
        body = self.fragment("body", "admin/exchange/outgoingmessage/body.html", _from_kafka, shows_bodies=True)
        return [body, *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # Not a join: a message can outlive its bus until the purge.
        return super().get_queryset(request).prefetch_related("bus")

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return find_outgoing(rows, term)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.fieldsets if obj and obj.topic else self.fieldsets[:1]

    @admin.action(description=_("Send selected objects again"), permissions=["run"])
    def resend(self, request: HttpRequest, queryset: QuerySet[OutgoingMessage]) -> HttpResponse | None:
        warning = gettext(
            "A bus that sends changes does not repeat a past change. It sends the row as it is now, with the op r, "
            "as a backfill does."
        )
        has_log = queryset.filter(bus__in=list(Bus.objects.filter(sends=Bus.Sends.CHANGES))).exists()
        return self.act_on(request, queryset, resend, registered_again, warning=warning if has_log else "")

    # A column named "model" would find ModelAdmin.model.
    @admin.display(description=_("model"))
    def model_label(self, obj: OutgoingMessage) -> str:
        return obj.model

    @admin.display(description=_("status"))
    def outcome(self, obj: OutgoingMessage) -> str:
        return display.status_badge(obj)

    @admin.display(description=_("result"))
    def result(self, obj: OutgoingMessage) -> str:
        return display.position(obj) or display.headline(obj.text, 120)

    @admin.display(description=_("bus"))
    def bus_link(self, obj: OutgoingMessage) -> str:
        return self.link(getattr(obj, "bus", None))

    @admin.display(description=_("run"))
    def run_link(self, obj: OutgoingMessage) -> str:
        return self.link(ExportRun(pk=obj.run_id))

    @admin.display(description=_("bus, run"))
    def origin(self, obj: OutgoingMessage) -> str:
        return format_html("{} {}", self.bus_link(obj), self.run_link(obj))

    @admin.display(description=_("time"))
    def time(self, obj: OutgoingMessage) -> str:
        return display.timestamp(obj.created_at)

    @admin.display(description=_("log text"))
    def log_text(self, obj: OutgoingMessage) -> str:
        return display.log_block(obj.text) if obj.text else self.get_empty_value_display()


def _from_kafka(request: HttpRequest, row: OutgoingMessage) -> dict[str, Any]:
    bus = getattr(row, "bus", None)
    if bus is None or row.partition is None or row.offset is None:
        return {"problem": gettext("It is not known where this message is.")}
    try:
        message = fetch(bus.cluster, row.topic, row.partition, row.offset)
    except ExchangeError as error:
        return {"problem": str(error)}
    if message is None:
        return {"problem": gettext("Kafka no longer has it: it has expired, or compaction has kept only a newer one.")}
    if row.message_id and dict(message.headers).get("ce_id") != str(row.message_id).encode():
        mismatch = gettext(
            "The message at this offset has another ce_id. Unless the handler sets its own ids, it is a different "
            "message: the topic was deleted and created again, or the bus has moved to another cluster."
        )
        return {"message": message, "sender": bus, "problem": mismatch}
    return {"message": message, "sender": bus}


def registered_again(count: int) -> str:
    if not count:
        return gettext("Nothing was registered: only objects that a bus still watches can be sent again.")
    return ngettext(
        "The next run sends %(count)s object again, as it is by then.",
        "The next run sends %(count)s objects again, as they are by then.",
        count,
    )
