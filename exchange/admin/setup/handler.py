"""Handlers: a class from code, picked by its registered name, with its parameters."""

from typing import Any

from django import forms
from django.contrib import admin
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from exchange import handlers
from exchange.admin.shared import display
from exchange.admin.shared.review import ReviewedEdits
from exchange.admin.shared.transfer import ConfigurationTransfer
from exchange.admin.shared.widgets import json_input, picker
from exchange.incoming.export_requests import check_askable
from exchange.incoming.replica.coverage import check_still_mapped
from exchange.models import Handler


class HandlerForm(forms.ModelForm):
    class Meta:
        widgets = {"parameters": json_input(rows=6)}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if field := self.fields.get("implementation"):
            classes = handlers.registry.classes
            choices = {"": "---------"} | {name: _label(name, classes[name]) for name in sorted(classes)}
            field.widget = picker(choices, self.instance.implementation)
            if not classes:
                field.help_text = _(
                    'No handler is defined yet. Write a class with @handler("name") in an installed app\'s '
                    "exchange_handlers.py. A bus works without one."
                )

    def _post_clean(self) -> None:
        super()._post_clean()  # type: ignore[misc]
        if not self.errors:
            try:
                check_askable(self.instance)
                if self.instance.pk:
                    check_still_mapped(self.instance)
            except forms.ValidationError as error:
                self.add_error(None, error)


class HandlerAdmin(ConfigurationTransfer, ReviewedEdits):
    form = HandlerForm
    list_display = ("name", "implemented_by")
    search_fields = ("name", "implementation")

    @admin.display(description=_("implementation"), ordering="implementation")
    def implemented_by(self, obj: Handler) -> str:
        cls = handlers.registry.classes.get(obj.implementation)
        note = _summary(cls) if cls else display.badge(_("Not in the code"), "bad")
        return format_html('{} <span class="quiet">{}</span>', display.code(obj.implementation), note)


def _label(name: str, cls: type) -> str:
    return f"{name} — {summary}" if (summary := _summary(cls)) else name


def _summary(cls: type) -> str:
    return (cls.__doc__ or "").strip().partition("\n")[0]
