"""A file is uploaded, previewed and then confirmed. Meanwhile a hidden input holds it, so the server stores nothing."""

import base64
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from exchange.models import Source

# Even in base64, the file must fit Django's default DATA_UPLOAD_MAX_MEMORY_SIZE.
_LARGEST = 2**20


class UploadForm(forms.Form):
    """Once valid, has the file's `name` and `content`."""

    import_file = forms.FileField(
        label=_("File"),
        help_text=_("CSV (UTF-8), XLSX or JSON, up to 1 MB. Nothing changes until you confirm the preview."),
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx,.json"}),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.confirmed = "confirmed_content" in self.data
        self.fields["import_file"].required = not self.confirmed
        self.name, self.content = "", b""
        #: A hash of the changes that the preview showed.
        self.previewed = self.data.get("previewed", "")

    def clean_import_file(self) -> None:
        if self.confirmed:
            try:
                self.content = base64.b64decode(self.data["confirmed_content"], validate=True)
            except ValueError:
                raise forms.ValidationError(_("The file was damaged on its way. Upload it again.")) from None
            self.name = self.data.get("confirmed_name", "")
        else:
            upload = self.cleaned_data["import_file"]
            self.name, self.content = upload.name, upload.read(_LARGEST + 1)
        if len(self.content) > _LARGEST:
            raise forms.ValidationError(_("The file is larger than 1 MB. Split it."))

    def confirmation(self) -> dict[str, Any]:
        """The hidden inputs that bring the same upload back."""
        others = {name: self.data[name] for name in self.fields.keys() - {"import_file"}}
        content = base64.b64encode(self.content).decode()
        return others | {"confirmed_name": self.name, "confirmed_content": content, "previewed": self.previewed}


class SourceChoice(forms.ModelChoiceField):
    def label_from_instance(self, obj: Any) -> str:
        return f"{obj.bus}: {obj}"


class KeysForm(UploadForm):
    source = SourceChoice(Source.objects.select_related("bus").order_by("bus__name", "order"), label=_("Source"))
    field_order = ("source",)
