"""EXCHANGE["READ_ONLY_CONFIGURATION"]: forms become read-only, but buttons such as Export now and Pause still work."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared.base import ExchangeAdmin
from exchange.conf import options
from exchange.errors import ExchangeError

_REASON = _("This site takes its configuration from a file, so it is read-only here. Change the file and deploy it.")
_EDITING_BUTTONS = {"exclude_auto_now"}


def read_only() -> bool:
    return options().READ_ONLY_CONFIGURATION


class ReadOnlyConfiguration(ExchangeAdmin):
    #: False for a screen whose form disables its fields itself.
    locks_form = True

    def has_add_permission(self, request: HttpRequest) -> bool:
        return not read_only() and super().has_add_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not read_only() and super().has_delete_permission(request, obj)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Refused only while the form is shown, because actions and buttons need this permission too.
        return not hasattr(request, "exchange_form_locked") and super().has_change_permission(request, obj)

    def changeform_view(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        if read_only() and self.locks_form:
            request.exchange_form_locked = True
        return super().changeform_view(request, *args, **kwargs)

    def render_change_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        response: Any = super().render_change_form(request, *args, **kwargs)
        if read_only() and request.method == "GET":
            self.message_user(request, _REASON, messages.WARNING)
        if hasattr(request, "exchange_form_locked"):
            response.context_data |= {
                "has_change_permission": super().has_change_permission(request, response.context_data["original"]),
                "show_save": False,
                "show_save_and_continue": False,
            }
        return response

    def button(self, name: str, act: Callable[[HttpRequest, Any], HttpResponse | None], permission: str) -> URLPattern:
        def unless_read_only(request: HttpRequest, obj: Any) -> HttpResponse | None:
            if read_only():
                raise ExchangeError(str(_REASON))
            return act(request, obj)

        return super().button(name, unless_read_only if name in _EDITING_BUTTONS else act, permission)
