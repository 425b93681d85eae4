"""How a model field is written to a cell and read from one.

These widgets refuse an unclear value, where django-import-export's would guess: it reads "maybe" as empty and 1.5 as 1.
"""

import json
import re
import unicodedata
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext as _
from import_export.widgets import ManyToManyWidget, Widget

from exchange.formats import jsontext
from exchange.models import Source
from exchange.transfer.reading import Converted, is_empty, parse_json
from exchange.transfer.writing import INEXACT_FROM, cell_text

# Excel writes its TRUE and FALSE in the user's language.
_YES = {"true", "yes", "y", "t", "on", "1", "enabled", "истина", "да", "д", "вкл", "включено"}
_NO = {"false", "no", "n", "f", "off", "0", "disabled", "ложь", "нет", "н", "выкл", "выключено"}
# "1.0" and "1.00" are whole numbers. "1.000" is refused, since in many countries it means a thousand.
_WHOLE = re.compile(r"(?P<digits>[+-]?([0-9]{1,18}|[0-9]{1,3}(\s[0-9]{3}){1,5}))([.,]00?)?")


def exact_text(value: Any) -> str:
    """Raises ValueError where a spreadsheet has turned the text into something that cannot be turned back."""
    if isinstance(value, float) and value.is_integer() and abs(value) < INEXACT_FROM:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(_("%(value)s is not text. In a spreadsheet, format the column as text.") % {"value": value})
    return _storable(str(value))


def whole_number(text: str) -> int | None:
    found = _WHOLE.fullmatch(text.strip())
    return int("".join(found["digits"].split())) if found else None


def _storable(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(_("This holds a character that a database cannot store."))
    return text


def _names(value: Any) -> list[str]:
    """A JSON list, or names with commas between them."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _json(value)
    items = value if isinstance(value, list) else re.split(r"[,;\n]", exact_text(value))
    return [exact_text(item).strip() for item in items if not is_empty(item)]


def _json(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise ValueError(_("This is not valid JSON: %(error)s") % {"error": error}) from None


class Cell(Widget):  # type: ignore[misc]
    """Renders a value that JSON can hold. An empty cell reads as no value, or else as the field's default."""

    def __init__(self, field: Any) -> None:
        super().__init__()
        self.field = field

    def clean(self, value: Any, row: Any = None, **_options: Any) -> Any:
        if is_empty(value):
            return None if self.field.null else self.field.get_default()
        try:
            return self.read(value)
        except ValidationError as error:
            raise ValueError(" ".join(error.messages)) from None

    def read(self, value: Any) -> Any:
        return self.field.to_python(value)

    def render(self, value: Any, obj: Any = None, **_options: Any) -> Any:
        return value if value is None or isinstance(value, str | int | list | dict) else jsontext.plain(value)


class TextCell(Cell):
    def read(self, value: Any) -> str:
        text = exact_text(value).strip().replace("\r\n", "\n")
        if isinstance(value, Converted) and not self.field.model.objects.filter(**{self.field.name: text}).exists():
            raise value.refusal()
        if isinstance(self.field, models.CharField) and re.search(r"[\x00-\x1f\x7f]", text):
            raise ValueError(_("This holds a line break, a tab or another control character."))
        choices = [str(choice) for choice, _label in self.field.flatchoices]
        found = next((choice for choice in choices if choice.casefold() == text.casefold()), None)
        if choices and found is None:
            raise ValueError(_('"%(text)s" is none of: %(choices)s.') % {"text": text, "choices": ", ".join(choices)})
        return found or text


class OwnNameCell(TextCell):
    def read(self, value: Any) -> str:
        return _stored_name(self.field.model, super().read(value))


class SwitchCell(Cell):
    def read(self, value: Any) -> bool:
        word = str(value).strip().casefold().removesuffix(".")
        if word not in _YES | _NO:
            raise ValueError(_('"%(value)s" is neither true nor false.') % {"value": value})
        return word in _YES


class NumberCell(Cell):
    def read(self, value: Any) -> int:
        if (number := whole_number(str(value))) is None:
            raise ValueError(_('"%(value)s" is not a plain whole number. Write digits only.') % {"value": value})
        return number


class JsonCell(Cell):
    def read(self, value: Any) -> Any:
        if self.field.get_default() == []:
            return _names(value)
        value = _json(value) if isinstance(value, str) else value
        if not isinstance(value, dict):
            raise ValueError(_('Write a JSON object, such as {"name": "value"}.'))
        _storable(cell_text(value).replace("\\\\", "").replace("\\u0000", "\0"))
        return value


class SortedCell(JsonCell):
    """A JSON setting of a source. Its keys are sorted, because each database would return them in its own order."""

    def render(self, value: Any, obj: Any = None, **_options: Any) -> Any:
        return json.loads(json.dumps(value, sort_keys=True))


class NameCell(Cell):
    """A foreign key, by the name of its target."""

    def clean(self, value: Any, row: Any = None, **_options: Any) -> Any:
        if not is_empty(value):
            return _named(self.field.related_model, exact_text(value).strip())
        if not self.field.null:
            raise ValueError(self.field.error_messages["blank"])
        return None

    def render(self, value: Any, obj: Any = None, **_options: Any) -> Any:
        return value and value.name


class NamesCell(ManyToManyWidget):  # type: ignore[misc]
    def clean(self, value: Any, row: Any = None, **_options: Any) -> list[models.Model]:
        return [] if is_empty(value) else [_named(self.model, name) for name in dict.fromkeys(_names(value))]

    def render(self, value: Any, obj: Any = None, **_options: Any) -> list[str]:
        return sorted(item.name for item in value.all()) if value else []


def _stored_name(model: Any, name: str) -> str:
    """Returns the stored name that looks like this one.

    A no-break space or a combining accent must not create a second object.
    """
    stored = list(model.objects.values_list("name", flat=True))
    return (
        name if name in stored else next((other for other in stored if _normalized(other) == _normalized(name)), name)
    )


def _normalized(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).split()


def _named(model: Any, name: str) -> models.Model:
    if found := model.objects.filter(name=_stored_name(model, name)).first():
        return found
    text = _('There is no %(kind)s named "%(name)s". Add or import it first.')
    raise ValueError(text % {"kind": model._meta.verbose_name, "name": name})


_CELLS: dict[Any, type[Cell]] = {
    models.ForeignKey: NameCell,
    models.BooleanField: SwitchCell,
    models.IntegerField: NumberCell,
    models.JSONField: JsonCell,
    models.CharField | models.TextField: TextCell,
}


def cell_for(field: Any) -> Widget:
    if field.many_to_many:
        return NamesCell(field.related_model)
    if field.name == "name":
        return OwnNameCell(field)
    if field.model is Source and field.get_default() == {}:
        return SortedCell(field)
    return next((cell for kind, cell in _CELLS.items() if isinstance(field, kind)), Cell)(field)
