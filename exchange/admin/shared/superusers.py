"""Lets only superusers edit or create privileged configuration: see `operations.privileged`."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse

from exchange.admin.shared.base import ExchangeAdmin
from exchange.admin.shared.viewer import Viewer
from exchange.errors import Privileged, TableUnavailable
from exchange.operations.privileged import REASON


class SuperusersOnly(ExchangeAdmin):
    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_change_permission(request, obj) and not _is_barred(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and not _is_barred(request, obj)

    def changeform_view(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except (Privileged, TableUnavailable) as error:
            # Nothing was saved. A second pass shows the form as it was typed, with this as its error.
            request.exchange_refusal = str(error)
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)
        if not (refusal := getattr(request, "exchange_refusal", "")):
            return form

        class Refused(form):  # type: ignore[misc]
            def clean(self) -> None:
                raise ValidationError(refusal)

        return Refused

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        # Whether an edit is privileged shows only once all its rows are stored. A refusal rolls it back.
        Viewer(request.user).check_unbarred(form.instance)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if super().has_change_permission(request) and _is_barred(request, context["original"]):
            self.message_user(request, REASON, messages.WARNING)
        return super().render_change_form(request, context, *args, **kwargs)


def _is_barred(request: HttpRequest, obj: Any) -> bool:
    return obj is not None and Viewer.of(request).is_barred_from(obj)
