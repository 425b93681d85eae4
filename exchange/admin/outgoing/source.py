"""The sources on a bus's form."""

import json
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared.widgets import NamesField, ObjectField, json_input, picker
from exchange.errors import ExchangeError
from exchange.mapping.parents import ancestors
from exchange.mapping.watchable import watchable_models
from exchange.models import Bus, Source

_LAST_ORDER = 32767


def setting_field(name: str) -> forms.Field:
    """The input that holds a document's setting. The editor writes into it."""
    stored: Any = Source._meta.get_field(name)
    options = {"label": capfirst(stored.verbose_name), "help_text": stored.help_text, "required": False}
    if name in Source.NAME_LISTS:
        field: forms.Field = NamesField(
            widget=forms.TextInput({"class": "vTextField", "spellcheck": "false"}), **options
        )
    else:
        field = ObjectField(widget=json_input(rows=2), **options)
    field.widget.attrs["data-setting"] = name
    return field


class SourceForm(forms.ModelForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        labels = [model._meta.label for model in watchable_models()]
        field = self.fields["model"]
        field.widget = picker({"": "---------"} | {label: label for label in labels}, self.instance.model)
        field.disabled = self.instance.pk is not None
        order = self.fields["order"]
        order.required, order.initial = False, None
        order.help_text = _("Lower orders are sent first. Empty: after the models that this one refers to.")
        if self.instance.pk is None:
            self.initial.pop("order", None)
        if self.is_bound:
            self._fill_omitted()

    def _fill_omitted(self) -> None:
        """Keeps stored settings that the request omits, or a script for the first release's form would drop a mask."""
        self.data = self.data.copy()  # type: ignore[attr-defined]
        for name in ("filter", "mask", "rename"):
            self.data.setdefault(self.add_prefix(name), json.dumps(getattr(self.instance, name), ensure_ascii=False))

    def clean(self) -> None:
        super().clean()
        # The text input cannot represent every stored list, so a list that the user did not touch stays as it is.
        for name in self.cleaned_data.keys() & set(Source.NAME_LISTS) - set(self.changed_data):
            self.cleaned_data[name] = getattr(self.instance, name)

    def has_changed(self) -> bool:
        return super().has_changed() and (self.instance.pk is not None or self.changed_data != ["order"])

    def _post_clean(self) -> None:
        # Without a model, Source.clean() could only say so a second time.
        if "model" not in self.errors:
            super()._post_clean()  # type: ignore[misc]


class SourceFormSet(forms.BaseInlineFormSet):
    def clean(self) -> None:
        added = self._added_meanwhile()
        super().clean()
        kept = [form for form in self.forms if not form.cleaned_data.get("DELETE")]
        # The topic is empty if the bus's own form has refused it.
        if any(form.errors for form in kept) or not self.instance.topic:
            return
        sources = [*(form.instance for form in kept if form.instance.model), *added]
        _propose_orders(sources)
        try:
            self.instance.check_sources(sources)
        except forms.ValidationError as error:
            raise forms.ValidationError(error.messages) from None  # A formset has no fields to put them on.
        except ExchangeError:
            return  # An unknown handler or serde, which the bus's own form reports.

    def _added_meanwhile(self) -> list[Source]:
        """The sources that someone else has added since the page was opened.

        Raises ValidationError if the form conflicts with what is stored now.
        """
        shown = [form.instance.pk for form in self.initial_forms]
        added = list(self.instance.sources.exclude(pk__in=filter(None, shown))) if self.instance.pk else []
        if None in shown:
            text = _("Someone has deleted a source since you opened this page. Open the bus again.")
        elif {source.model for source in added} & {form.instance.model for form in self.extra_forms}:
            text = _("Someone has added this model since you opened this page. Open the bus again.")
        else:
            return added
        for form in self.forms:
            form.errors.clear()  # The forms' own errors would only mislead.
        raise forms.ValidationError(text)


def _propose_orders(sources: list[Source]) -> None:
    """Gives each source without an order one that comes after its parents, and not after its children."""
    above = ancestors(source.model for source in sources)
    for source in sorted(sources, key=lambda source: len(above[source.model])):
        if source.order is None:
            parents = [other.order for other in sources if other.model in above[source.model]]
            children = [o.order for o in sources if source.model in above[o.model] and o.order is not None]
            # Within one order, a run sends parents first.
            source.order = min([max(parents, default=0) + 1, *children, _LAST_ORDER])


class SourceInline(admin.StackedInline):
    model = Source
    form = SourceForm
    formset = SourceFormSet
    readonly_fields = ("settings",)

    def get_fieldsets(self, request: HttpRequest, obj: Bus | None = None) -> Any:
        if obj and obj.pk and not self.admin_site.get_model_admin(Bus).has_change_permission(request, obj):
            return [(None, {"fields": ("model", "order", "batch_size", "settings")})]
        return [
            (None, {"fields": ("model", "order", "batch_size")}),
            (_("Fields, key and filter"), {"classes": ("collapse",), "fields": Source.DOCUMENT_SETTINGS}),
        ]

    @admin.display(description=_("Fields, key and filter"))
    def settings(self, source: Source) -> str:
        shown = {name: getattr(source, name) for name in Source.DOCUMENT_SETTINGS}
        # As pairs, since a template would take a field named "items" for the method.
        shown |= {"mask": list(source.mask.items()), "rename": list(source.rename.items())}
        if source.filter:
            shown["filter"] = json.dumps(source.filter, indent=2, ensure_ascii=False)
        rows = [(name, setting_field(name).label, value) for name, value in shown.items() if value]
        return render_to_string("admin/exchange/source/settings.html", {"rows": rows})

    def get_extra(self, request: HttpRequest, obj: Bus | None = None, **kwargs: Any) -> int:
        return 0 if obj and obj.pk and obj.sources.exists() else 1

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> forms.Field | None:
        if db_field.name in Source.DOCUMENT_SETTINGS:
            return setting_field(db_field.name)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    # Sources are part of their bus, and are checked against it on every save, so its permissions decide.

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("exchange.change_bus" if obj and obj.pk else "exchange.add_bus")

    has_add_permission = has_delete_permission = has_change_permission
