"""The JSON endpoints that the source editor's scripts call."""

from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.urls import URLPattern, path

from exchange.admin.outgoing.source_fields import describe
from exchange.admin.outgoing.source_hints import hints
from exchange.admin.outgoing.source_preview import draft_report
from exchange.admin.shared.base import ExchangeAdmin
from exchange.errors import storable
from exchange.mapping.watchable import watchable_model


class SourceEditor(ExchangeAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            path("fields/", self.admin_site.admin_view(self.fields_view), name="exchange_bus_fields"),
            path("draft/", self.admin_site.admin_view(self.draft_view), name="exchange_bus_draft"),
            path("hints/", self.admin_site.admin_view(self.hints_view), name="exchange_bus_hints"),
            *super().get_urls(),
        ]

    def fields_view(self, request: HttpRequest) -> HttpResponse:
        self._require_editing(request)
        try:
            return JsonResponse(describe(watchable_model(storable(request.GET.get("model", "")))))
        except ValidationError as error:
            return JsonResponse({"fields": [], "relations": [], "refusal": " ".join(error.messages)})

    def draft_view(self, request: HttpRequest) -> HttpResponse:
        self._require_editing(request)
        return JsonResponse(draft_report(request)) if request.method == "POST" else HttpResponseNotAllowed(["POST"])

    def hints_view(self, request: HttpRequest) -> HttpResponse:
        self._require_editing(request)
        return JsonResponse(hints(request.GET))

    def _require_editing(self, request: HttpRequest) -> None:
        if not (self.has_add_permission(request) or self.has_change_permission(request)):
            raise PermissionDenied
