"""The form that gives a failed message another key or value."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from exchange.admin.shared import display
from exchange.admin.shared.widgets import json_input
from exchange.errors import ExchangeError, SchemaError
from exchange.formats import jsontext, kinds, serdes
from exchange.formats.schemas.serdes import SchemaSerde
from exchange.incoming.decoded import decode
from exchange.incoming.decoding import MAX_BYTES, Decoder
from exchange.kafka.registry import serde_of
from exchange.models import IncomingMessage

# In bytes. Even in hexadecimal, a value and a key of these sizes fit Django's default limit on a request.
_LONGEST_EDITED = 500_000
_LONGEST_KEY = 10_000


class CorrectionForm(forms.Form):
    key = forms.CharField(
        label=_("Key"),
        required=False,
        strip=False,
        widget=forms.TextInput({"class": "vLargeTextField"}),
        help_text=_("Empty: the key stays as it is."),
    )
    key_hexadecimal = forms.BooleanField(label=_("Hexadecimal key"), required=False)
    value = forms.CharField(label=_("Value"), required=False, strip=False, widget=json_input(rows=14))
    hexadecimal = forms.BooleanField(label=_("In hexadecimal"), required=False)
    file = forms.FileField(label=_("Or a file"), required=False, help_text=_("Its bytes are used instead of the text."))

    #: Set once the form is valid. None means that the key, or the value, stays as it is.
    new_key: bytes | None = None
    new_value: bytes | None = None

    def __init__(self, message: IncomingMessage, request: HttpRequest) -> None:
        super().__init__(*((request.POST, request.FILES) if request.method == "POST" else ()))
        self._subscription = message.subscription
        self._key = _current(message.corrected_key, message.raw_key)
        self._value = _current(message.corrected_value, message.raw_value)
        codec = serdes.registry.classes.get(self._subscription.key_serde)
        self._numbers = codec() if codec and issubclass(codec, serdes.Integer) else None
        if self._needs_registry("value"):
            self.fields["value"].help_text = gettext(
                "Write the value as JSON, in the form that the handler should get."
            )
        self.initial = self._shown_key(self._key or b"") | self._shown_value(self._value or b"")

    def clean(self) -> dict[str, Any]:
        try:
            if not self.errors:
                self._correct(**self.cleaned_data)
        except SchemaError as error:
            raise forms.ValidationError(str(error)) from None
        return self.cleaned_data

    def _correct(self, key: str, key_hexadecimal: bool, **body: Any) -> None:
        if key and (typed := self._key_bytes(key, key_hexadecimal)) != self._key:
            self.new_key = typed
        value = self._value_bytes(**body)
        if value is None and self.new_key is None:
            raise forms.ValidationError({"value": gettext("Write the corrected value, or upload it.")})
        if value != self._value or self.new_key is None:
            self.new_value = value
        try:
            decoder = Decoder(self._subscription)
        except ExchangeError as error:
            raise forms.ValidationError(str(error)) from None
        self._check("key", decoder.key, self._key if self.new_key is None else self.new_key)
        self._check("value", decoder.value, self._value if value is None else value)

    def _check(self, name: str, decode: Callable[[bytes | None], Any], data: bytes | None) -> None:
        try:
            decode(data)
        except ExchangeError as error:
            self.add_error(name, str(error))

    def _shown_key(self, key: bytes) -> dict[str, Any]:
        if not key or len(key) > _LONGEST_KEY:
            return {}
        if text := self._as_json("key", key):
            return {"key": text}
        if self._numbers and len(key) == self._numbers.layout.size:
            return {"key": str(self._numbers.deserialize(key))}
        if (text := _editable(key)) is None or "\n" in text:
            return {"key": key.hex(" "), "key_hexadecimal": True}
        return {"key": text}

    def _shown_value(self, value: bytes) -> dict[str, Any]:
        if len(value) > _LONGEST_EDITED:
            self.fields["value"].help_text = gettext("The value is too large to edit here. Upload the corrected one.")
            return {}
        if (text := self._as_json("value", value) or _editable(value)) is None:
            return {"value": value.hex(" "), "hexadecimal": True}
        return {"value": text}

    def _needs_registry(self, part: str) -> bool:
        return kinds.needs_registry(getattr(self._subscription, f"{part}_serde"))

    def _as_json(self, part: str, data: bytes) -> str | None:
        if self._needs_registry(part):
            with suppress(ExchangeError):
                return jsontext.dumps(decode(self._subscription, part, data)).decode()
        return None

    def _from_json(self, part: str, text: str, current: bytes | None) -> bytes:
        """Encodes the typed JSON with the subscription's serde, without registering a schema."""
        try:
            value = jsontext.loads(text)
            written = jsontext.dumps(value)
        except (ValueError, TypeError, RecursionError) as error:
            raise forms.ValidationError(
                {part: gettext("This is not valid JSON: %(cause)s") % {"cause": error}}
            ) from None
        if current and written.decode() == self._as_json(part, current):
            return current
        serde = serde_of(getattr(self._subscription, f"{part}_serde"), self._subscription.cluster)
        assert isinstance(serde, SchemaSerde)
        # A key is encoded as its producer did it, so that it stays in order with its object's other messages.
        return (current and part == "key" and serde.like(current, value)) or serde.untyped(value)

    def _key_bytes(self, key: str, hexadecimal: bool) -> bytes:
        if hexadecimal:
            return _from_hexadecimal("key", key)
        if self._needs_registry("key"):
            return self._from_json("key", key, self._key)
        try:
            return self._numbers.serialize(int(key)) if self._numbers else key.encode()
        except ValueError:
            text = gettext('Write a whole number that the serde "%(serde)s" can hold.')
            raise forms.ValidationError({"key": text % {"serde": self._subscription.key_serde}}) from None

    def _value_bytes(self, value: str, hexadecimal: bool, file: Any) -> bytes | None:
        if file and file.size > MAX_BYTES:
            text = gettext("A value may have at most %(size)s bytes.") % {"size": display.number(MAX_BYTES)}
            raise forms.ValidationError({"file": text})
        if file:
            return file.read()
        if not value:
            return None
        if hexadecimal:
            return _from_hexadecimal("value", value)
        if self._needs_registry("value"):
            return self._from_json("value", value, self._value)
        # A browser ends every line with CR LF, whatever it was given.
        return (value if b"\r\n" in (self._value or b"") else value.replace("\r\n", "\n")).encode()


def _current(corrected: Any, raw: Any) -> bytes | None:
    data = raw if corrected is None else corrected
    return None if data is None else bytes(data)


def _from_hexadecimal(name: str, digits: str) -> bytes:
    try:
        return bytes.fromhex(digits)
    except ValueError:
        text = gettext('Write pairs of hexadecimal digits, such as "7b 7d", or clear the box below.')
        raise forms.ValidationError({name: text}) from None


def _editable(data: bytes) -> str | None:
    """The bytes as text, or None if editing them in a text area would change them."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text or "\r" in text.replace("\r\n", "") else text
