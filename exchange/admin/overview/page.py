"""Screens that are one page, and only borrow a model to be listed in the admin's index."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.text import capfirst
from django.views.decorators.http import require_safe

from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.subpage import subpage


class PageAdmin(ExchangeAdmin):
    def get_urls(self) -> list[URLPattern]:
        name = f"exchange_{self.opts.model_name}"
        view = self.view(f"{self.opts.model_name}/page.html")
        return [path("", view, name=name), path("", view, name=f"{name}_changelist")]

    def view(self, template: str) -> Any:
        @require_safe
        def show(request: HttpRequest) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return subpage(self, request, template, capfirst(self.opts.verbose_name), **self.context(request))

        return self.admin_site.admin_view(show)

    def context(self, request: HttpRequest) -> dict[str, Any]:
        raise NotImplementedError

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": self.has_view_permission(request)}
