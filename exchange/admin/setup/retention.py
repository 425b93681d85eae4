"""How long hashes, messages and runs are kept."""

from django.utils.translation import gettext_lazy as _

from exchange.admin.setup.singleton import SingletonAdmin


class RetentionAdmin(SingletonAdmin):
    fieldsets = (
        (
            None,
            {
                "description": _("The clean-up removes what is older than this. It never removes anything unsent."),
                "fields": ("hash_days", "outgoing_days", "run_days"),
            },
        ),
        (
            _("Incoming messages"),
            {
                "description": _("A message that is new, or waits for a retry, is never removed."),
                "fields": ("processed_days", "cancelled_days", "discarded_days", "dead_days"),
            },
        ),
    )
