"""The form that moves a subscription back in its topics."""

import datetime as dt
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared import display
from exchange.mapping.topics import validate_topic
from exchange.models import Subscription


class RewindForm(forms.Form):
    to = forms.ChoiceField(
        label=_("Rewind to"),
        choices={"start": _("The oldest message that Kafka has"), "offset": _("An offset"), "time": _("A time")},
        initial="start",
    )
    offset = forms.IntegerField(
        label=_("Offset"),
        required=False,
        min_value=0,
        max_value=2**63 - 1,
        help_text=_("Each partition counts its own offsets, so you will usually name one below."),
    )
    time = forms.DateTimeField(
        label=_("Time"), required=False, widget=forms.DateTimeInput({"type": "datetime-local", "step": 1})
    )
    topic = forms.CharField(
        label=_("Only the topic"),
        required=False,
        validators=[validate_topic],
        widget=forms.TextInput({"class": "vTextField"}),
        help_text=_("Empty: every topic that the subscription reads."),
    )
    partition = forms.IntegerField(
        label=_("Only the partition"), required=False, min_value=0, help_text=_("Empty: every partition.")
    )
    confirmed = forms.BooleanField(
        label=_("Yes, process these messages again"),
        error_messages={"required": _("Tick this to confirm. A rewind cannot be undone.")},
    )

    def __init__(self, subscription: Subscription, data: Any) -> None:
        super().__init__(data)
        self.fields["time"].help_text = gettext("In the time zone %(zone)s.") % {
            "zone": timezone.get_current_timezone_name()
        }
        if not subscription.topic.endswith("*"):
            del self.fields["topic"]

    def clean(self) -> dict[str, Any] | None:
        to = self.cleaned_data.get("to")
        for name in ("offset", "time"):
            if name != to:
                self.errors.pop(name, None)  # The page hides this field, so its error could not be corrected.
            elif self.cleaned_data.get(name, 0) is None:
                self.add_error(name, self.fields[name].error_messages["required"])
        return super().clean()

    def ask_to_skip(self, count: int) -> None:
        """Adds a checkbox that confirms skipping. Its value is the count shown, so a tick allows no more than that."""
        shown = {"count": display.number(count)}
        label = ngettext("Yes, skip %(count)s message", "Yes, skip %(count)s messages", count) % shown
        box = forms.CheckboxInput({"value": str(count)}, check_test=lambda _value: False)
        self.fields["skip"] = forms.BooleanField(label=label, required=False, widget=box)
        self.data = {name: value for name, value in self.data.items() if name != "skip"}
        text = ngettext(
            "Nothing was moved yet. This would skip about %(count)s message that is still to be received.",
            "Nothing was moved yet. This would skip about %(count)s messages that are still to be received.",
            count,
        )
        self.add_error(None, text % shown)

    @property
    def may_skip(self) -> int:
        try:
            return max(int(self.data.get("skip", 0)), 0)
        except ValueError:
            return 0

    @property
    def target(self) -> int | dt.datetime:
        return self.cleaned_data.get(self.cleaned_data["to"], 0)

    @property
    def scope(self) -> dict[str, Any]:
        return {"topic": self.cleaned_data.get("topic", ""), "partition": self.cleaned_data["partition"]}

    def describe(self, subscription: Subscription) -> str:
        """Words the rewind for the admin's history."""
        topic, partition = self.scope["topic"] or subscription.topic, self.scope["partition"]
        texts = {
            "start": gettext("Rewound %(place)s to the oldest message."),
            "offset": gettext("Rewound %(place)s to offset %(target)s."),
            "time": gettext("Rewound %(place)s to %(target)s."),
        }
        place = topic if partition is None else f"{topic}[{partition}]"
        return texts[self.cleaned_data["to"]] % {"place": place, "target": self.target}
