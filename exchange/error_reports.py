"""Keeps secrets out of Django's error pages and mails."""

import re
from typing import Any

from django.views.debug import SafeExceptionReporterFilter

_LOGIN_IN_URL = re.compile(r"://.*@")


class WithoutSecrets(SafeExceptionReporterFilter):
    """Django's own filter goes by names alone, skips local variables, and shows sensitive input while DEBUG is on."""

    # The development server puts the whole environment into each request.
    hidden_settings = re.compile(f"{SafeExceptionReporterFilter.hidden_settings.pattern}|^KAFKA$", re.IGNORECASE)

    def is_active(self, request: Any) -> bool:
        return True

    def cleanse_setting(self, key: Any, value: Any) -> Any:
        if isinstance(value, str) and key and _LOGIN_IN_URL.search(str(value)):
            return self.cleansed_substitute
        return super().cleanse_setting(key, value)

    def get_traceback_frame_variables(self, request: Any, tb_frame: Any) -> Any:
        variables = super().get_traceback_frame_variables(request, tb_frame)
        return [(name, self.cleanse_setting("", value) if type(value) is dict else value) for name, value in variables]
