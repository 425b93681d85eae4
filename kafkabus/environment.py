"""Reads and validates the site's settings from environment variables."""

import dataclasses
import json
import os
from collections.abc import Callable
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

from exchange.conf import Options

DEVELOPMENT_KEY = "django-insecure-for-development-only"

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_LIST = (lambda text: [item for item in map(str.strip, text.split(",")) if item], "names between commas")
_FORMATS: dict[type, tuple[Callable[[str], Any], str]] = {
    bool: (lambda text: _BOOLEANS[text.lower()], "true or false"),
    int: (int, "a whole number"),
    float: (float, "a number"),
    list: _LIST,
    tuple: _LIST,
    dict: (lambda text: {**json.loads(text)}, "a JSON object"),
}


def variable(name: str, default: Any) -> Any:
    """The variable, read as the type of its default. An empty one counts as unset, and a misspelt value is refused."""
    text = os.environ.get(name)
    if not text:
        return default
    parse, expected = _FORMATS.get(type(default), (str, "text"))
    try:
        return parse(text)
    except (KeyError, TypeError, ValueError):
        # The message omits the value, which may hold a password.
        raise ImproperlyConfigured(f"The environment variable {name} must be {expected}.") from None


def secret_key(*, production: bool) -> str:
    if production and not os.environ.get("SECRET_KEY"):
        raise ImproperlyConfigured(
            "SECRET_KEY is not set. Make one with `openssl rand -hex 32`, keep it, and give the same one to every "
            "process. For development, set DEBUG=true instead."
        )
    return variable("SECRET_KEY", DEVELOPMENT_KEY)


def exchange_options() -> dict[str, Any]:
    """Each option of the EXCHANGE setting that has a variable of its name."""
    # The real default, None, would not give the variable a type.
    defaults = dataclasses.asdict(Options(OPENTELEMETRY=False))
    return {name: variable(name, default) for name, default in defaults.items() if os.environ.get(name)}


def admins() -> list[Any]:
    addresses = variable("ADMINS", [])
    return addresses if django.VERSION >= (6,) else [(address, address) for address in addresses]
