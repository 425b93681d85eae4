"""An action for the host project's own model admins."""

from typing import Any

from django.contrib import admin, messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from exchange.admin.shared import display
from exchange.admin.shared.base import EXPORT
from exchange.capture.registering import buses_watching, register
from exchange.errors import ExchangeError


@admin.action(description=gettext_lazy("Register for export"), permissions=["view"])
def register_for_export(model_admin: admin.ModelAdmin, request: HttpRequest, queryset: QuerySet[Any]) -> None:
    """Register the selected objects on every bus that watches their model. Needs `exchange.export_bus`."""
    # Checked here, since `permissions` can only name methods of the host's admin class.
    if not request.user.has_perm(EXPORT):
        text = _('Registering for export needs the permission "Can start and cancel runs".')
        model_admin.message_user(request, text, messages.ERROR)
        return
    buses = buses_watching(queryset.model)
    if not buses:
        text = _("No bus watches %(model)s. Add it to a bus as a source first.")
        model_admin.message_user(request, text % {"model": queryset.model._meta.label}, messages.WARNING)
    for bus in buses:
        try:
            with transaction.atomic():
                count = register(bus, queryset)
                text = ngettext(
                    'Registered %(count)s object of %(model)s for export on "%(bus)s".',
                    'Registered %(count)s objects of %(model)s for export on "%(bus)s".',
                    count,
                ) % {"count": display.number(count), "model": queryset.model._meta.label, "bus": bus}
                model_admin.log_change(request, bus, text)
        except ExchangeError as error:
            model_admin.message_user(request, str(error), messages.ERROR)
        else:
            model_admin.message_user(request, text, messages.SUCCESS)
