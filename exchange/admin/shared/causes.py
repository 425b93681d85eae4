"""Shows a stored cause in the reader's language.

A cause is stored as a finished sentence, with names and numbers filled in. Most are in English. One that a form
can show too is in the site's own language. Either is recognised by matching it against our catalogue.
"""

import gettext
import re
from collections.abc import Mapping
from functools import cache
from itertools import islice
from pathlib import Path

from django.conf import settings
from django.utils import translation

import exchange

_LOCALE = Path(exchange.__file__).parent / "locale"
_PLACEHOLDER = re.compile(r"%\((\w+)\)[sd]")
# A sentence with fewer fixed letters, such as "%(count)s dead", could match somebody else's text.
_FEWEST_LETTERS = 7
_LONGEST_LINE = 2000
_DEEPEST = 3
# The most sentences that one stored text of the catalogue has.
_MOST_SENTENCES = 4


def translated(line: str) -> str:
    """A line that is none of our sentences, such as a broker's or a handler's error, stays as it is."""
    language = translation.get_language() or "en"
    if language != settings.LANGUAGE_CODE:
        line = _into_english(settings.LANGUAGE_CODE).translate(line)
    return _from_english(language).translate(line)


class _Dictionary:
    """Translates sentences of one language into another, whatever values stand in their placeholders."""

    def __init__(self, sentences: Mapping[str, str]) -> None:
        self._sentences = sentences
        templates = [
            original
            for original in sentences
            if (names := _PLACEHOLDER.findall(original))
            and len({*names}) == len(names)
            and _fixed_letters(original) >= _FEWEST_LETTERS
        ]
        # The most specific sentence is tried first.
        templates.sort(key=_fixed_letters, reverse=True)
        self._patterns = [(_pattern(original), sentences[original]) for original in templates]

    def translate(self, line: str, depth: int = _DEEPEST) -> str:
        if not (line and depth) or len(line) > _LONGEST_LINE:
            return line
        # A short value inside a sentence is not looked up: a topic that is named "topic" must keep its name.
        if (depth == _DEEPEST or line.count(" ") > 1) and line in self._sentences:
            return self._sentences[line]
        sentence, values = self._match(line)
        # The line may be several texts in a row. A placeholder would then swallow all but the two outer ends.
        if (not sentence or any(". " in text for text in values.values())) and (end := self._first_text_end(line)):
            return f"{self.translate(line[:end], depth)} {self.translate(line[end + 1 :], depth)}"
        if sentence:
            return _filled(sentence, {name: self.translate(text, depth - 1) for name, text in values.items()})
        # The line may be a prefix such as "shop.Product 7: ", followed by one of our sentences.
        subject, colon, cause = line.partition(": ")
        return subject + colon + self.translate(cause, depth - 1)

    def _match(self, line: str) -> tuple[str, dict[str, str]]:
        """The translation of the sentence that fits the line, and its placeholders' values. Empty if none fits."""
        for pattern, sentence in self._patterns:
            if found := pattern.fullmatch(line):
                return sentence, found.groupdict()
        return "", {}

    def _first_text_end(self, line: str) -> int:
        """The length of the complete text of ours that the line starts with, if more follows it. Otherwise 0."""
        for stop in islice(re.finditer(r"\.(?= )", line), _MOST_SENTENCES):
            start = line[: stop.end()]
            if start in self._sentences or self._match(start)[0].endswith("."):
                return stop.end()
        return 0


@cache
def _from_english(language: str) -> _Dictionary:
    return _Dictionary(_catalogue(language))


@cache
def _into_english(language: str) -> _Dictionary:
    # An English text with a context has that context in front, up to the character \x04.
    return _Dictionary({own: english.rpartition("\x04")[2] for english, own in _catalogue(language).items()})


def _catalogue(language: str) -> dict[str, str]:
    """Our English texts and their translations, without those that have plural forms."""
    catalogue = gettext.translation("django", _LOCALE, [translation.to_locale(language)], fallback=True)
    # gettext has no public way to list a catalogue. Django's JavaScriptCatalog reads the same attribute.
    entries: dict[object, str] = getattr(catalogue, "_catalog", {})
    return {english: own for english, own in entries.items() if english and isinstance(english, str)}


def _fixed_letters(sentence: str) -> int:
    return sum(map(str.isalpha, _PLACEHOLDER.sub("", sentence)))


def _filled(sentence: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), sentence)


def _pattern(sentence: str) -> re.Pattern[str]:
    start, *parts = _PLACEHOLDER.split(sentence)
    steps = [f"(?P<{name}>.*?){re.escape(text)}" for name, text in zip(parts[::2], parts[1::2], strict=True)]
    # Atomic groups keep the time linear: a cause can quote any message.
    return re.compile(re.escape(start) + "".join(f"(?>{step})" for step in steps[:-1]) + steps[-1])
