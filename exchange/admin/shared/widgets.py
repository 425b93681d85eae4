"""Inputs for names that code defines: handlers, serdes, models and their fields."""

import json
import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.forms.fields import InvalidJSONInput
from django.utils.translation import gettext as _

from exchange import handlers
from exchange.models import Handler


def picker(choices: dict[str, Any], current: str) -> forms.Select:
    """A select that keeps a stored name which the code has lost, so that saving reports it instead of swapping it."""
    if current and current not in choices:
        choices = choices | {current: _("%(name)s (not available)") % {"name": current}}
    return forms.Select(choices=list(choices.items()))


def handlers_of(kind: type, current: int | None) -> QuerySet[Handler]:
    """The handlers whose class is a subclass of `kind`, plus the current handler, as in `picker`."""
    names = [name for name, cls in handlers.registry.classes.items() if issubclass(cls, kind)]
    return Handler.objects.filter(Q(implementation__in=names) | Q(pk=current))


def json_input(rows: int) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": "vLargeTextField exchange-code", "spellcheck": "false"})


class NamesField(forms.CharField):
    """A list of names, typed with commas between them.

    A name in double quotes may hold spaces, as a column's name can.
    """

    _BARE = r"""[^\s,;\[\]"']+"""

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        return ", ".join(name if re.fullmatch(self._BARE, name) else f'"{name}"' for name in value)

    def to_python(self, value: Any) -> Any:
        # Brackets and quotes are dropped, so that a list pasted from code works too.
        names = re.findall(f'"[^"]+"|{self._BARE}', super().to_python(value) or "")
        return list(dict.fromkeys(name.strip('"') for name in names))

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(self.to_python(self.prepare_value(initial)) != self.to_python(data))


class ObjectField(forms.JSONField):
    """A JSON object. An empty input is an empty object."""

    def prepare_value(self, value: Any) -> Any:
        return "" if value in ({}, None) else super().prepare_value(value)

    def bound_data(self, data: Any, initial: Any) -> Any:
        return InvalidJSONInput(data or "")  # Shown again just as it was typed.

    def to_python(self, value: Any) -> Any:
        try:
            parsed = super().to_python(value and value.strip())
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
        except (RecursionError, ValueError):
            raise ValidationError(self.error_messages["invalid"], code="invalid") from None
        if not isinstance(parsed, dict | None):
            raise ValidationError(_("This must be a JSON object, in curly brackets."))
        return parsed or {}

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return super().has_changed(initial or {}, data)
        except ValidationError:
            return True
