"""All buses' sources in one list, to look through and to move as a file. They are edited on their bus's page."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared import display
from exchange.admin.shared.transfer import ConfigurationTransfer
from exchange.models import Source
from exchange.transfer.importing import Action
from exchange.transfer.writing import cell_text


class SourceAdmin(ConfigurationTransfer):
    list_display = ("watched", "bus_link", "order", "batch_size", "embeds", "matching", "masks", "renames")
    list_display_links = None
    list_filter = ("bus",)
    list_select_related = ("bus",)
    ordering = ("bus__name", "order", "pk")
    search_fields = ("model", "bus__name")

    # Sources are part of their bus, so its permissions decide.

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return any(map(request.user.has_perm, ("exchange.view_bus", "exchange.change_bus")))

    def may_import(self, request: HttpRequest, action: Action) -> bool:
        return request.user.has_perm("exchange.change_bus")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Django asks this before it deletes a bus with its sources.
        own_page = request.resolver_match and (request.resolver_match.url_name or "").startswith("exchange_source_")
        return obj is not None and not own_page

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        introduction = _("The models that each bus watches. Add and change them on the bus's page, or by a file.")
        context = {"title": _("Sources"), "introduction": introduction}
        return super().changelist_view(request, context | (extra_context or {}))

    @admin.display(description=_("model"), ordering="model")
    def watched(self, source: Source) -> str:
        return display.code(source.model)

    @admin.display(description=_("bus"), ordering="bus__name")
    def bus_link(self, source: Source) -> str:
        return self.link(source.bus)

    @admin.display(description=_("embeds"))
    def embeds(self, source: Source) -> str | None:
        return ", ".join([*source.children, *source.related]) or None

    @admin.display(description=_("filter"))
    def matching(self, source: Source) -> str | None:
        return display.code(Truncator(cell_text(source.filter)).chars(120)) if source.filter else None

    @admin.display(description=_("mask"))
    def masks(self, source: Source) -> str | None:
        return ", ".join(f"{path}: {mask}" for path, mask in sorted(source.mask.items())) or None

    @admin.display(description=_("rename"))
    def renames(self, source: Source) -> str | None:
        return ", ".join(f"{path} → {name}" for path, name in sorted(source.rename.items())) or None
