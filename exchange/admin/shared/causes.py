"""Shows a stored cause in the reader's language. Workers store English, with names and numbers filled in."""

import gettext
import re
from functools import cache
from pathlib import Path

from django.utils import translation

import exchange

_LOCALE = Path(exchange.__file__).parent / "locale"
_PLACEHOLDER = re.compile(r"%\((\w+)\)[sd]")
# A sentence with fewer fixed letters, such as "%(count)s dead", could match somebody else's text.
_FEWEST_LETTERS = 7
_LONGEST_LINE = 2000
_DEEPEST = 3


def translated(line: str, depth: int = _DEEPEST) -> str:
    """A line that is none of our sentences, such as a broker's or a handler's error, stays as it is."""
    if not (line and depth) or len(line) > _LONGEST_LINE:
        return line
    # A short value inside a sentence is not looked up: a topic that is named "topic" must keep its name.
    if (depth == _DEEPEST or line.count(" ") > 1) and (whole := translation.gettext(line)) != line:
        return whole
    for pattern, sentence in _sentences(translation.get_language() or "en"):
        if found := pattern.fullmatch(line):
            return _filled(sentence, {name: translated(text, depth - 1) for name, text in found.groupdict().items()})
    # The line may be a prefix such as "shop.Product 7: ", followed by one of our sentences.
    subject, colon, cause = line.partition(": ")
    return subject + colon + translated(cause, depth - 1)


def _filled(sentence: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), sentence)


@cache
def _sentences(language: str) -> list[tuple[re.Pattern[str], str]]:
    """A pattern and a translation for each of our sentences that has placeholders, the most specific first."""
    catalogue = gettext.translation("django", _LOCALE, [translation.to_locale(language)], fallback=True)
    # gettext has no public way to list a catalogue. Django's JavaScriptCatalog reads the same attribute.
    entries: dict[object, str] = getattr(catalogue, "_catalog", {})
    found = []
    for english, sentence in entries.items():
        if isinstance(english, str) and (names := _PLACEHOLDER.findall(english)) and len({*names}) == len(names):
            letters = sum(map(str.isalpha, _PLACEHOLDER.sub("", english)))
            if letters >= _FEWEST_LETTERS:
                found.append((letters, _pattern(english), sentence))
    return [(pattern, sentence) for _letters, pattern, sentence in sorted(found, key=lambda one: -one[0])]


def _pattern(english: str) -> re.Pattern[str]:
    start, *parts = _PLACEHOLDER.split(english)
    steps = [f"(?P<{name}>.*?){re.escape(text)}" for name, text in zip(parts[::2], parts[1::2], strict=True)]
    # Atomic groups keep the time linear: a cause can quote any message.
    return re.compile(re.escape(start) + "".join(f"(?>{step})" for step in steps[:-1]) + steps[-1])
