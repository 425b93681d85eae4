"""The subscription's fields."""

from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared.widgets import handlers_of, json_input, picker
from exchange.formats import serdes
from exchange.handlers import ImportHandler
from exchange.incoming.replica.coverage import check_mapped

FIELDSETS: Any = (
    (None, {"fields": ("name", "cluster", "topic", "handler", "mode", "idempotent", "enabled")}),
    (_("Schedule"), {"fields": ("continuous", "schedule_minutes", "schedule_cron")}),
    (_("Messages"), {"classes": ("collapse",), "fields": ("start", "key_serde", "value_serde", "muted_buses")}),
    (
        _("Failures"),
        {
            "classes": ("collapse",),
            "fields": ("max_attempts", "retry_delay", "retry_factor", "dead_holds_key", "max_age", "owner"),
        },
    ),
    (
        _("Connection"),
        {"classes": ("collapse",), "fields": ("group_id", "max_backlog", "timeout", "time_limit", "kafka_options")},
    ),
)


class SubscriptionForm(forms.ModelForm):
    class Meta:
        widgets = {"kafka_options": json_input(rows=3)}
        help_texts = {
            "enabled": _("A disabled subscription neither receives nor processes. Its inbox is kept."),
            "group_id": _(
                'No other consumer may use this group. Leave it empty to get a new group, which begins at "Start at".'
            ),
            "idempotent": _("Cancel a message whose body equals the last one processed for its key."),
            "kafka_options": _('A JSON object, such as {"fetch.min.bytes": 1024}. It overrides the cluster\'s.'),
            "max_attempts": _("A message that has failed this many times becomes a dead letter."),
            "mode": _("A message that waits for a retry holds back whatever has to stay in order with it."),
            "start": _(
                '"New" means sent after you save this form. Once the topic has been read, use Rewind to change the '
                "position."
            ),
            "max_backlog": _(
                "Receiving waits while this many new messages are unprocessed. Messages that wait behind a "
                "failed message of their key are not counted."
            ),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in self.fields.items():
            if name.endswith("_serde"):
                field.widget = picker({serde: serde for serde in serdes.registry.classes}, getattr(self.instance, name))
        if isinstance(cluster := self.fields.get("cluster"), forms.ModelChoiceField):
            cluster.empty_label = _("None: a local queue")
        if isinstance(handler := self.fields.get("handler"), forms.ModelChoiceField):
            handler.queryset = handlers_of(ImportHandler, self.instance.handler_id)
            handler.help_text = render_to_string("admin/exchange/subscription/handler_help.html")

    def clean_kafka_options(self) -> Any:
        return self.cleaned_data["kafka_options"] or {}

    def clean(self) -> dict[str, Any] | None:
        data = self.cleaned_data
        # One that is stored with this fault can still be paused or otherwise edited.
        is_changed = not self.instance.pk or {"handler", "topic"} & set(self.changed_data)
        # The model refuses a cluster without a topic.
        has_topic = "topic" in data and (data["topic"] or not data.get("cluster"))
        if is_changed and has_topic and data.get("handler"):
            try:
                check_mapped(data["handler"], data["topic"])
            except forms.ValidationError as error:
                self.add_error("handler", error)
        return super().clean()
