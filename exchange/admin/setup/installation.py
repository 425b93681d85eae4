"""Which environment the database belongs to, and the claim that lifts the copy guard."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from exchange.admin.setup.singleton import SingletonAdmin
from exchange.conf import options
from exchange.flows import copy_guard
from exchange.models import Installation


class InstallationAdmin(SingletonAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.button("claim", self.claim, "exchange.change_installation"), *super().get_urls()]

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        # First, because `mismatch()` stores the environment's name if the installation has none yet.
        context["mismatch"] = copy_guard.mismatch()
        context |= {"installation": Installation.get(), "environment": options().ENVIRONMENT}
        return super().render_change_form(request, context, *args, **kwargs)

    def claim(self, request: HttpRequest, installation: Installation) -> None:
        choice = request.POST.get("as")
        # A second click must not drop the hashes or change the identity again.
        if not copy_guard.mismatch():
            self.message_user(request, _("The database already belongs to this environment."), messages.WARNING)
        elif choice == "copy":
            copy_guard.claim(as_copy=True)
            self.report(request, installation, _("Claimed the database as a copy, with an identity of its own."))
        elif choice == "moved":
            copy_guard.claim(as_copy=False)
            self.report(request, installation, _("Claimed the database as moved. It keeps its identity."))
        else:
            self.message_user(request, _("Say whether the database is a copy or has moved."), messages.ERROR)
