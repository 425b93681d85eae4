"""What was last sent for each object, by which a repeat is recognised."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from exchange.admin.outgoing.outgoing_message import registered_again
from exchange.admin.outgoing.per_source import PerSourceAdmin
from exchange.admin.shared import display
from exchange.admin.shared.filters import BusOfSourceFilter, SourceFilter, SubscriptionFilter
from exchange.models import MessageHash
from exchange.monitoring.lookup import find_hashes
from exchange.outgoing.resend import send_again


class MessageHashAdmin(PerSourceAdmin):
    introduction = _(
        "A bus or subscription that cancels repeats compares each message with its key's hash. "
        "Without the hash, the next message is sent or processed even if nothing changed."
    )
    list_display = ("short_key", "source_model", "flow_link", "short_digest", "stored")
    list_filter = (BusOfSourceFilter, SourceFilter, SubscriptionFilter)
    fields = ("key", "source_model", "flow_link", "whole_digest", "stored")
    readonly_fields = fields
    actions = ("send_again", "delete_selected")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("subscription")

    def search(self, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
        return find_hashes(rows, term)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("exchange.delete_messagehash")

    @admin.action(description=_("Send again"), permissions=["run"])
    def send_again(self, request: HttpRequest, queryset: QuerySet[MessageHash]) -> HttpResponse | None:
        return self.act_on(request, queryset, send_again, registered_again)

    # Replaces Django's action, which loads, lists and logs every row. Deleting a hash at worst lets a repeat through.
    @admin.action(description=_("Delete selected hashes"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[MessageHash]) -> HttpResponse | None:
        return self.act_on(
            request,
            queryset,
            lambda hashes: hashes.delete()[0],
            lambda count: ngettext("Deleted %(count)s hash.", "Deleted %(count)s hashes.", count),
        )

    @admin.display(description=_("bus or subscription"))
    def flow_link(self, obj: MessageHash) -> str:
        return self.bus_link(obj) if obj.source_id else self.link(getattr(obj, "subscription", None))

    @admin.display(description=_("SHA-256"))
    def short_digest(self, obj: MessageHash) -> str:
        return display.code(obj.digest.hex(), 17)

    @admin.display(description=_("SHA-256"))
    def whole_digest(self, obj: MessageHash) -> str:
        return display.code(obj.digest.hex(), 64)

    @admin.display(description=_("stored"))
    def stored(self, obj: MessageHash) -> str:
        return display.timestamp(obj.created_at)
