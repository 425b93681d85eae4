"""The base class of every screen: URLs on its own admin site, buttons, and entries in the admin's history."""

import re
from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import quote, unquote
from django.core.exceptions import PermissionDenied
from django.db.models import BinaryField, Model
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods, require_POST

from exchange.admin.shared.counts import counted
from exchange.admin.shared.links import hiding_forbidden_links
from exchange.admin.shared.viewer import Viewer
from exchange.errors import ExchangeError
from exchange.models import Cluster

EXPORT = "exchange.export_bus"
PAUSE = "exchange.pause_flows"
_PRIVATE = (*Cluster.SECRETS, "headers", "text", "error", "samples")


class ExchangeAdmin(admin.ModelAdmin):
    empty_value_display = "—"
    #: The model's name in the accusative, for "Add …" in Russian. Django would put `verbose_name` there unchanged.
    accusative: Any = None

    @property
    def urls(self) -> list[Any]:
        return hiding_forbidden_links(self.admin_site, self.get_urls())

    def message_user(self, request: HttpRequest, message: Any, *args: Any, **kwargs: Any) -> None:
        # Django's message after "Delete selected" needs the right plural form in Russian.
        if type(message) is str and request.POST.get("action") == "delete_selected":
            uncounted = rf"(\d+) {re.escape(str(self.opts.verbose_name_plural))}\b"
            message = re.sub(uncounted, lambda n: f"{n[1]} {counted(self.opts.model_name, int(n[1]))}", message)
        super().message_user(request, message, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return self._decline_title(super().changelist_view(request, extra_context))

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._decline_title(super().changeform_view(request, *args, **kwargs))

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        # Django lets a URL filter on any column, which would reveal a secret or a body letter by letter.
        private = {f.name for f in self.opts.fields if isinstance(f, BinaryField) or f.name.endswith(_PRIVATE)}
        return lookup.partition("__")[0] not in private and super().lookup_allowed(lookup, value, request)

    def has_run_permission(self, request: HttpRequest) -> bool:
        """Covers whatever makes a bus send: runs, backfills, retries and resends."""
        return request.user.has_perm(EXPORT)

    def url(self, model: type[Model] | Model, view: str, *args: Any) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, args=[quote(arg) for arg in args], current_app=self.admin_site.name)

    def link(self, obj: Model | None, text: Any = None) -> str:
        if obj is None:
            return self.get_empty_value_display()
        return format_html('<a href="{}">{}</a>', self.url(obj, "change", obj.pk), text or obj)

    def button(self, name: str, act: Callable[[HttpRequest, Any], HttpResponse | None], permission: str) -> URLPattern:
        """A URL for a button that acts on one object.

        Unless `act` returns a response, the user is sent back to their page.
        """

        def press(request: HttpRequest, object_id: str) -> HttpResponse | None:
            return act(request, self._object(request, object_id))

        def home(object_id: str) -> str:
            return self.url(self.model, "change", unquote(object_id))

        return self._route(name, self.post(press, permission, home))

    def post(self, act: Callable[..., HttpResponse | None], permission: str, home: Callable[..., str]) -> Any:
        """Builds the view behind a button.

        `act` does the work, and `home` gives the URL to return to if there is no referer. Both get the URL's arguments.
        """

        @require_POST
        def view(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not request.user.has_perm(permission):
                raise PermissionDenied
            try:
                if response := act(request, **arguments):
                    return response
            except ExchangeError as error:
                self.message_user(request, str(error), messages.ERROR)
            referer = request.headers.get("Referer", "")
            is_ours = url_has_allowed_host_and_scheme(referer, {request.get_host()})
            return HttpResponseRedirect(referer if is_ours else home(**arguments))

        return view

    def fragment(
        self,
        name: str,
        template: str,
        context: Callable[[HttpRequest, Any], dict[str, Any]],
        *,
        shows_bodies: bool = False,
        method: str = "GET",
    ) -> URLPattern:
        """A URL for a part of one object's page, which a script fetches."""

        @require_http_methods([method])
        def view(request: HttpRequest, object_id: str) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            obj = self._object(request, object_id)
            if shows_bodies and not Viewer.of(request).sees_bodies(obj):
                raise PermissionDenied
            request.current_app = self.admin_site.name
            return TemplateResponse(request, template, context(request, obj))

        return self._route(name, view)

    def report(self, request: HttpRequest, obj: Model, text: str, level: int = messages.SUCCESS) -> None:
        """Tell the user what was done, and keep it in the object's history."""
        self.log_change(request, obj, text)
        self.message_user(request, text, level)

    def _decline_title(self, response: HttpResponse) -> HttpResponse:
        """Puts the model's name in the page's title into the accusative."""
        context = getattr(response, "context_data", None) or {}
        if self.accusative and "title" in context:
            context["title"] = str(context["title"]).replace(str(self.opts.verbose_name), str(self.accusative))
        return response

    def _route(self, name: str, view: Callable[..., HttpResponse]) -> URLPattern:
        return path(
            f"<path:object_id>/{name}/",
            self.admin_site.admin_view(view),
            name=f"{self.opts.app_label}_{self.opts.model_name}_{name}",
        )

    def _object(self, request: HttpRequest, object_id: str) -> Any:
        obj = self.get_object(request, unquote(object_id))
        if obj is None:
            raise Http404
        return obj
