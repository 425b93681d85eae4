"""Kafka's rules for topic names, and the `prefix*` form."""

import re

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange.errors import MessageError
from exchange.mapping.tolerance import TOLERATED

LONGEST = 249
#: Begins the label of a table that has no Django model.
TABLE_PREFIX = "table:"
_NAME = re.compile(rf"(?!\.{{1,2}}\Z)[a-zA-Z0-9._-]{{1,{LONGEST}}}")


def validate_topic(topic: str) -> None:
    is_name = _NAME.fullmatch(topic.removesuffix("*"))
    # The * counts, since a suffix has at least one character.
    if len(topic) > LONGEST or not is_name:
        raise ValidationError(
            _("A topic name has 1 to 249 Latin letters, digits, dots, hyphens or underscores, and may end in *."),
            code=TOLERATED if is_name else "invalid",
        )


def default_suffix(label: str) -> str:
    """What the built-in handler puts in place of * for this model."""
    if label.startswith(TABLE_PREFIX):
        return re.sub("[^a-z0-9._-]", "_", label.partition(".")[2].lower())
    return label.rpartition(".")[2].lower()


def with_suffix(pattern: str, suffix: object) -> str:
    if not isinstance(suffix, str) or not suffix:
        raise MessageError(
            gettext_noop('The topic "%(topic)s" needs a suffix: a string that is not empty, not %(suffix)s')
            % {"topic": pattern, "suffix": repr(suffix)}
        )
    topic = pattern.removesuffix("*") + suffix
    if not _NAME.fullmatch(topic):
        raise MessageError(
            gettext_noop("The suffix %(suffix)s gives %(topic)s, which Kafka does not allow as a topic name")
            % {"suffix": repr(suffix), "topic": repr(topic)}
        )
    return topic


def overlap(first: str, second: str) -> bool:
    """Whether some topic is covered by both of these names or prefixes."""
    return covers(first, second) or covers(second, first)


def covers(pattern: str, topic: str) -> bool:
    return topic.startswith(pattern[:-1]) if pattern.endswith("*") else topic == pattern
