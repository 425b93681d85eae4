"""The bus's own fields."""

from typing import Any

from django import forms
from django.utils.text import format_lazy
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared.widgets import handlers_of, json_input, picker
from exchange.formats import kinds, serdes
from exchange.handlers import ExportHandler

FIELDSETS: Any = (
    (None, {"fields": ("name", "cluster", "topic", "sends", "idempotent", "enabled")}),
    (_("Schedule"), {"fields": ("continuous", "schedule_minutes", "schedule_cron")}),
    (
        _("Messages"),
        {
            "classes": ("collapse",),
            "fields": ("handler", "key_serde", "value_serde", "subject_strategy", "cloud_events"),
        },
    ),
    (
        _("Failures"),
        {
            "classes": ("collapse",),
            "fields": ("on_error", "max_attempts", "retry_delay", "retry_factor", "failure_streak", "max_age"),
        },
    ),
    (
        _("Speed and connection"),
        {
            "classes": ("collapse",),
            "fields": (
                "threads",
                "helpers",
                "batch_interval",
                "timeout",
                "time_limit",
                "idle_timeout",
                "kafka_options",
            ),
        },
    ),
)


_CHANGE_LOG_NOTES = {
    "idempotent": _("It has no effect on a bus that sends changes."),
    "threads": _("On a bus that sends changes, this speeds up only backfills."),
    "helpers": _("On a bus that sends changes, this speeds up only backfills."),
}


class BusForm(forms.ModelForm):
    class Meta:
        widgets = {"kafka_options": json_input(rows=3)}
        help_texts = {
            "enabled": _("A disabled bus sends nothing, but its changes are still registered."),
            "max_attempts": _(
                "How many times an object that is set aside is tried. After that, it waits until you retry it."
            ),
            "threads": _("This many threads send batches at once, from sources that have the same order."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        outgoing = {name: name for name in serdes.registry.classes if not kinds.is_ignored(name)}
        for setting in self.fields.keys() & {"key_serde", "value_serde"}:
            self.fields[setting].widget = picker(outgoing, getattr(self.instance, setting))
        if isinstance(handler := self.fields.get("handler"), forms.ModelChoiceField):
            handler.empty_label = _("Built-in")
            handler.queryset = handlers_of(ExportHandler, self.instance.handler_id)
        for setting in self.fields.keys() & _CHANGE_LOG_NOTES:
            self.fields[setting].help_text = format_lazy(
                "{} {}", self.fields[setting].help_text, _CHANGE_LOG_NOTES[setting]
            )
        for setting in self.fields.keys() & {"sends", "subject_strategy"}:
            self.fields[setting].required = False

    def clean_sends(self) -> str:
        """A script written for the first release's form does not post this field, so the stored value stays."""
        return self.cleaned_data["sends"] or self.instance.sends

    def clean_subject_strategy(self) -> str:
        return self.cleaned_data["subject_strategy"] or self.instance.subject_strategy

    def clean_kafka_options(self) -> Any:
        options = self.cleaned_data["kafka_options"]
        return {} if options is None else options
