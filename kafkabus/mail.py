"""The mail settings for EMAIL_URL, in the form that this version of Django takes."""

from typing import Any

import django
import environ

from kafkabus.environment import variable

# Without a time-out, a silent mail server would hold the worker that sends an alert for ever.
_TIMEOUT = 30


def mail_settings() -> dict[str, Any]:
    given = environ.Env.email_url_config(variable("EMAIL_URL", "smtp://localhost:25"))
    if django.VERSION < (6, 1):
        return given | {"EMAIL_TIMEOUT": _TIMEOUT}
    # A backend refuses options that it does not know.
    options = {}
    if ".smtp." in given["EMAIL_BACKEND"]:
        options = {
            "host": given["EMAIL_HOST"],
            "port": given["EMAIL_PORT"] or None,
            "username": given["EMAIL_HOST_USER"],
            "password": given["EMAIL_HOST_PASSWORD"],
            "use_tls": bool(given.get("EMAIL_USE_TLS")),
            "use_ssl": bool(given.get("EMAIL_USE_SSL")),
            "timeout": _TIMEOUT,
        }
    elif ".filebased." in given["EMAIL_BACKEND"]:
        options = {"file_path": given["EMAIL_FILE_PATH"]}
    return {"MAILERS": {"default": {"BACKEND": given["EMAIL_BACKEND"], "OPTIONS": options}}}
