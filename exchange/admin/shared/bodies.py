"""Keys, values and headers as text: escaped, and cut where they are long."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from exchange.admin.shared import display
from exchange.errors import ExchangeError
from exchange.formats import jsontext, kinds
from exchange.incoming.decoded import decode
from exchange.models import Bus, Subscription

LONGEST_BODY = 20_000
_LONGEST_BINARY = 1024
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+')
_DEEPEST_INDENT = 20


def body(data: bytes | memoryview | None) -> str:
    """A message's value as HTML. The caller must check `Viewer.sees_bodies` first."""
    if data is None:
        return display.badge(_("Null (tombstone)"))
    if not (data := bytes(data)):
        return display.badge(_("Empty"))
    text = _text(data)
    shown = _LONGEST_BINARY if text is None else LONGEST_BODY
    notes = [_("Bytes: %(size)s.") % {"size": display.number(len(data))}]
    if text is None:
        text = data[:shown].hex(" ")
        notes.append(_("Not text, so shown in hexadecimal."))
    elif len(data) > shown:
        text = data[:shown].decode(errors="ignore")
    elif (indented := _indented(text)) != text:
        text = indented
        notes.append(_("Indented for reading."))
    if len(data) > shown:
        notes.append(_("Only the first %(size)s are shown.") % {"size": display.number(shown)})
    return format_html(
        '<div class="exchange-body"><pre class="exchange-log">{}</pre><p>{}</p></div>', text, " ".join(notes)
    )


def value_of(flow: Bus | Subscription | None, data: bytes | memoryview | None) -> str:
    """Like `body`, but a value in a schema registry's format is decoded and shown as JSON."""
    if not (data and flow and kinds.needs_registry(flow.value_serde)):
        return body(data)
    names = {"serde": flow.value_serde}
    try:
        data, note = _as_json(flow, "value", data), _('Decoded by the serde "%(serde)s", and shown as JSON.') % names
    except ExchangeError as error:
        note = _('The serde "%(serde)s" cannot decode these bytes: %(cause)s') % (names | {"cause": str(error)})
    return format_html('<div>{}<p class="exchange-quiet">{}</p></div>', body(data), note)


def key_of(flow: Bus | Subscription | None, data: bytes | memoryview | None) -> str:
    if data and flow and kinds.needs_registry(flow.key_serde):
        with suppress(ExchangeError):
            return inline(_as_json(flow, "key", data))
    return inline(data)


def _as_json(flow: Bus | Subscription, part: str, data: bytes | memoryview) -> bytes:
    return jsontext.dumps(decode(flow, part, bytes(data)))


def inline(data: bytes | memoryview | str | None) -> str:
    """A key, or a header's value."""
    if data is None:
        return display.badge(_("Null"))
    raw = data.encode(errors="backslashreplace") if isinstance(data, str) else bytes(data)
    text = _text(raw)
    return display.code(f"0x{raw[:500].hex()}" if text is None else text[:1000], 500)


def headers(pairs: Iterable[tuple[str, bytes | str | None]]) -> str:
    rows = [(inline(name), inline(value)) for name, value in pairs]
    if not rows:
        return "—"
    shown = format_html_join("", "<dt>{}</dt><dd>{}</dd>", rows[:100])
    more = SafeString("<dt>…</dt><dd></dd>") if len(rows) > 100 else ""
    return format_html('<dl class="exchange-headers">{}{}</dl>', shown, more)


def _text(data: bytes) -> str | None:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return None if _CONTROL.search(text) else text


def _indented(text: str) -> str:
    """Indents JSON by changing only white space. Parsing and dumping it would round numbers and drop repeated names."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    parts, depth = [], 0
    for token in _JSON_TOKEN.findall(text):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line = "\n" + "  " * min(depth, _DEEPEST_INDENT)
        if token in ("{", "[", ","):
            parts.append(token + line)
        elif token in ("}", "]"):
            parts.append(line + token)
        else:
            parts.append(": " if token == ":" else token)
    return "".join(parts)
