"""The form that starts a backfill of a bus, or of a part of it."""

from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from exchange.models import Bus
from exchange.transfer.reading import parse_json
from exchange.transfer.writing import cell_text


class BackfillForm(forms.Form):
    source = forms.ChoiceField(label=_("Source"), required=False)
    filter = forms.CharField(
        label=_("Filter"),
        required=False,
        widget=forms.Textarea({"rows": 4, "class": "vLargeTextField", "spellcheck": "false"}),
        help_text=_('Lookups as JSON, such as {"id__gte": 1000}. Empty: every object that the source sends.'),
    )

    def __init__(self, bus: Bus, data: Any) -> None:
        super().__init__(data)
        labels = [(source.model, source.model) for source in bus.sources.all()]
        field: Any = self.fields["source"]
        field.choices = labels if len(labels) == 1 else [("", gettext("All sources")), *labels]

    def clean_filter(self) -> Any:
        try:
            return parse_json(self.cleaned_data["filter"] or "{}")
        except ValueError as error:
            raise forms.ValidationError(gettext("This is not valid JSON: %(error)s") % {"error": error}) from None

    def describe(self) -> str:
        """Words the started backfill for the user and for the admin's history."""
        model, given = self.cleaned_data["source"], self.cleaned_data["filter"]
        if given:
            text = gettext("Started a backfill: the next runs send the objects that match %(filter)s.")
        elif model:
            text = gettext("Started a backfill: the next runs send every existing object of %(model)s.")
        else:
            text = gettext("Started a backfill: the next runs send every existing object.")
        return text % {"model": model, "filter": cell_text(given)}
